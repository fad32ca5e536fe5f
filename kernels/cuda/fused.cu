// Copies that look rows up in an index, read packed values, or apply a scale and an offset. Those
// are steps of the ordinary families, so this only finds each warp's job, as `batch` does.
#include "cuda/channels.cu"
#include "cuda/jobs.h"
#include "cuda/strided.cu"
#include "cuda/transpose.cu"

namespace interop::cuda {

template <class Op, int kLanes, unsigned kGather, class Index>
struct Strided {
  static __device__ __forceinline__ void run(const void* record, Index warp) {
    const auto& a = *static_cast<const StridedArguments<Index, true>*>(record);
    strided_warp<Op, kLanes, kGather>(a, warp);
  }
};

template <class Op, int kLanes, class Index>
struct Transpose {
  static __device__ __forceinline__ void run(const void* record, Index warp) {
    __shared__ Tile<Op, kLanes> tile;
    const auto& a = *static_cast<const TransposeArguments<Index, true>*>(record);
    transpose_block(a, warp / kWarps, tile);
  }
};

template <class Op, int kLanes, int kChannels, unsigned kPixels, class Index>
struct Channels {
  static __device__ __forceinline__ void run(const void* record, Index warp) {
    const auto& a = *static_cast<const ChannelsArguments<Index, true>*>(record);
    channels_block<Op, kLanes, kChannels, kPixels>(a, warp / kWarps);
  }
};

template <class Family>
__global__ void __launch_bounds__(kThreads) fused(const INTEROP_IN_PLACE BatchArguments a) {
  const Assignment job = find_job(a);
  Family::run(job.record, job.warp);
}

}  // namespace interop::cuda
