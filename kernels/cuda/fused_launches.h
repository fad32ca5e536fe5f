// Turns fused plans into kernel launches. This is host code, and it calls no CUDA function.
//
// Whatever is not noexcept here may throw std::bad_alloc.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cuda/launches.h"
#include "plan/fused.h"

namespace interop::cuda {

// These may run in any order.
struct FusedLaunches {
  std::vector<Launch> items;
  // Unless it is empty, they need a copy of it on the device, aligned to 16 bytes.
  std::vector<char> table;

  void set_table_address(const char* address) noexcept;
};

// One launch for each kernel that the plans need, and plain copies all need the same. The device
// reaches both sides of each. Indices, and factors that are on the host, are read now.
void plan_fused(const FusedBatch& batch, FusedLaunches& launches);

// The lanes that a fused kernel may have, besides one.
constexpr int fused_lanes(Conversion c) {
  return kVectorBytes / larger(size_of(c.source), size_of(c.destination));
}

// Boxes that cross the link together. In their chunk, their values are followed by their table.
struct FusedLoad {
  std::vector<FusedPlan> boxes;
  int64_t value_bytes = 0;
  bool uploading = false;

  // The copies on each side of the link, given the chunk's place there. Either batch may be null.
  void halve(char* on_host, char* on_device, FusedBatch* host, FusedBatch* device) const;
};

// Cuts a batch between pageable memory and a device into loads that each fit in `capacity` bytes.
// Scaled values go up as they are stored, and any others cross in their narrower type.
class FusedCrossing {
 public:
  void start(const FusedBatch& batch, bool uploading, int64_t capacity) noexcept;
  // False once all have been given.
  bool next(FusedLoad& load);

 private:
  void cut(const FusedPlan& plan) noexcept;

  const FusedBatch* batch_ = nullptr;
  bool uploading_ = false;
  int64_t capacity_ = 0;
  size_t plan_ = 0;
  std::optional<Boxes> boxes_;  // Of that plan.
  int64_t box_ = 0;
};

}  // namespace interop::cuda
