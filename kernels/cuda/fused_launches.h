// Turns fused plans into kernel launches. This is host code, and it calls no CUDA function.
//
// Whatever is not noexcept here may throw std::bad_alloc.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/batch_launches.h"
#include "plan/fused.h"

namespace interop::cuda {

// One launch for each kernel that the plans need. Plain copies all need the same, unless they
// permute. The device reaches both sides of each. Indices, and factors on the host, are read now.
void plan_fused(const FusedBatch& batch, BatchLaunches& launches);

// The most that a plan adds to a table.
int64_t table_bytes_of(const FusedPlan& plan);

}  // namespace interop::cuda
