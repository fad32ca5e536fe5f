// For kernels whose warps look their work up in a table.
#pragma once

#include "cuda/access.h"

// Without it, each thread would copy the argument before taking its address.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define INTEROP_IN_PLACE
#else
#define INTEROP_IN_PLACE __grid_constant__
#endif

namespace interop::cuda {

struct Assignment {
  const char* record;
  unsigned routine;
  u32 warp;  // Counted from the job's first.
};

// This warp belongs to the last job that starts at or before it.
__device__ __forceinline__ Assignment find_job(const BatchArguments& a) {
  const char* const table = a.table ? a.table : a.own_table;
  const Job* job = reinterpret_cast<const Job*>(table + a.jobs_offset);
  const u32 warp = this_warp<u32>();
  for (u32 count = a.jobs; count > 1; count -= count / 2) {
    if (job[count / 2].first_warp <= warp) job += count / 2;
  }
  const unsigned routine = job->record % kRoutines;
  return {table + (job->record - routine), routine, warp - job->first_warp};
}

}  // namespace interop::cuda
