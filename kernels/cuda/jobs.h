// For kernels whose blocks look their work up in a table.
#pragma once

#include "cuda/arguments.h"

// Without it, each thread would copy the argument before taking its address.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define INTEROP_IN_PLACE
#else
#define INTEROP_IN_PLACE __grid_constant__
#endif

namespace interop::cuda {

// The last job that starts at or before this block.
__device__ __forceinline__ Job find_job(const Job* jobs, u32 count) {
  while (count > 1) {
    const u32 half = count / 2;
    if (jobs[half].first_block <= blockIdx.x) jobs += half;
    count -= half;
  }
  return *jobs;
}

}  // namespace interop::cuda
