// Copies any layout in the destination's order, kLanes neighbouring elements to a store.
//
// With kGatherValues the source elements of a store are loaded singly, which serves steps, flips
// and fills; otherwise they are one aligned vector too. With kGatherFactors each has its own scale
// and offset; otherwise they share them.
#include "cuda/factors.h"
#include "cuda/values.h"

namespace interop::cuda {

// Finds a thread's vectors, and returns how many of them exist. The others wrap to real elements.
template <int kUsed, class Index, bool kFused>
__device__ __forceinline__ int locate_vectors(const StridedArguments<Index, kFused>& a, Index warp,
                                              Offsets<Index, kFused> (&at)[kInFlight]) {
  const Index count = a.count;
  if constexpr (kFused) {
    if (a.is_cut) {
      const Index index = warp * kWarpThreads + threadIdx.x % kWarpThreads;
      const auto part_stride = a.part_stride;
      at[0] = locate<kUsed>(a.vectors, index);
#pragma unroll
      for (int k = 1; k < kInFlight; ++k) at[k] = at[k - 1] + part_stride;
      return index < count ? kInFlight : 0;
    }
  }
  if (piece(warp, 0) >= count) return 0;
  Index index[kInFlight];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) index[k] = piece(warp, k);
  locate<kUsed>(a.vectors, index, at);
  const Index after = (count - piece(warp, 0) - 1) / kWarpThreads;
  return after < kInFlight ? after + 1 : kInFlight;
}

template <class Op, int kLanes, unsigned kGather, class Index, bool kFused>
__device__ __forceinline__ void strided_warp(const StridedArguments<Index, kFused>& __restrict__ a,
                                             Index warp) {
  constexpr int kPerLoad = kGather & kGatherValues ? 1 : kLanes, kLoads = kLanes / kPerLoad;
  char* const dst = a.vectors.dst;  // From a table, it would be loaded again after each store.
  Offsets<Index, kFused> at[kInFlight];
  const int count = locate_vectors<kRolesOf<Op>>(a, warp, at);
  if (count == 0) return;

  Stored<Op, kPerLoad> loaded[kInFlight][kLoads];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      loaded[k][i] = read<Op, kPerLoad>(a.vectors, at[k][kSrc] + i * a.lane_stride[kSrc]);
    }
  }
  constexpr bool kPerLane = (kGather & kGatherFactors) != 0;
  Factors<Op, kPerLane ? kLanes : kInFlight> factors;
  if constexpr (!kPerLane) factors.fetch(a.vectors, [&](int role, int k) { return at[k][role]; });

#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    if (k >= count) return;
    if constexpr (kPerLane) {
      factors.fetch(a.vectors, [&](int role, int i) { return (at[k] + a.lane_stride * i)[role]; });
    }
    const auto value = [&](int i) {
      if constexpr (kLoads == 1) return lane_of<Op>(loaded[k][0], i);
      return lane_of<Op>(choose<kLoads>(i, [&](int j) { return loaded[k][j]; }), 0);
    };
    const auto pick = [k](int, int i, const u32* all) { return all[kPerLane ? i : k]; };
    write<Op>(advance(dst, at[k][kDst]), factors.template apply<kLanes>(a.vectors, value, pick));
  }
}

template <class Op, int kLanes, unsigned kGather, class Index>
__global__ void __launch_bounds__(kThreads) strided(const StridedArguments<Index> a) {
  strided_warp<Op, kLanes, kGather>(a, this_warp<Index>());
}

}  // namespace interop::cuda
