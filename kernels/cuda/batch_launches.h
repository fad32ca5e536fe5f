// Turns a batch into kernel launches. This is host code, and it calls no CUDA function.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/launches.h"
#include "plan/batch.h"

namespace interop::cuda {

// To be queued in order.
struct BatchLaunches {
  std::vector<Launch> items;
  // Unless it is empty, the launches from `first_with_table` on need a copy of it on the device,
  // aligned to 16 bytes.
  std::vector<char> table;
  size_t first_with_table = 0;

  void set_table_address(const char* address) noexcept;
};

// One launch, and one more for each item so large that a kernel of its own repays that. With
// `by_value` there is never a table to upload, and a long batch takes several launches instead. The
// batch has no conflicts. Throws std::bad_alloc.
void plan_batch(const Batch& batch, bool by_value, BatchLaunches& launches);

}  // namespace interop::cuda
