// Transposes between pixels of 2 to 4 interleaved channels and a plane for each channel.
//
// A thread regroups kLanes pixels in registers. The interleaved side passes through shared memory,
// so that neighbouring threads access neighbouring vectors there too.
#include "cuda/cast.h"

namespace interop::cuda {

template <class Op, int kLanes, int kChannels, bool kToPlanes, class Index>
__global__ void __launch_bounds__(kThreads) channels(const ChannelsArguments<Index> a) {
  using Source = Vector<typename Op::Source, kLanes>;
  using Result = Vector<typename Op::Result, kLanes>;
  using Staged = Either<kToPlanes, Source, Result>;
  using Planar = Either<kToPlanes, Result, Source>;
  __shared__ Cell<Staged> staged[kThreads * kChannels];
  // A stride of three cells meets every bank by itself; two and four need a swizzle.
  const auto cell = [&](unsigned i) {
    return &staged[kChannels == 3 ? i : i ^ i / kCellsPerPass<Staged> % kChannels];
  };

  Index block = blockIdx.x;
  const Index first = divide(block, a.blocks) * kThreads;
  const Offsets<Index> image = locate(a.images, block);
  const unsigned active = a.vectors - first < kThreads ? a.vectors - first : kThreads;
  const auto in_pixels = [&](unsigned i) -> Index {
    return (first * kChannels + i) * sizeof(Staged);
  };
  const auto in_plane = [&](int channel) -> Index {
    return (first + threadIdx.x) * sizeof(Planar) + channel * a.plane_stride;
  };

  Source from[kChannels], to[kChannels];
  if constexpr (kToPlanes) {
    Word<sizeof(Source)> loaded[kChannels] = {};
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const unsigned i = threadIdx.x + c * kThreads;
      if (i >= active * kChannels) continue;
      loaded[c] = load<Word<sizeof(Source)>>(advance(a.images.src, image.src + in_pixels(i)));
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) store(cell(threadIdx.x + c * kThreads), loaded[c]);
    __syncthreads();
  }
  if (threadIdx.x < active) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      from[c] = kToPlanes ? load<Source>(cell(threadIdx.x * kChannels + c))
                          : load<Source>(advance(a.images.src, image.src + in_plane(c)));
    }
#pragma unroll
    for (int i = 0; i < kLanes * kChannels; ++i) {
      const int channel = i % kChannels, pixel = i / kChannels;
      if constexpr (kToPlanes) {
        to[channel].lane[pixel] = from[i / kLanes].lane[i % kLanes];
      } else {
        to[i / kLanes].lane[i % kLanes] = from[channel].lane[pixel];
      }
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const Result result = Op::apply(to[c]);
      kToPlanes ? store(advance(a.images.dst, image.dst + in_plane(c)), result)
                : store(cell(threadIdx.x * kChannels + c), result);
    }
  }
  if constexpr (!kToPlanes) {
    __syncthreads();
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const unsigned i = threadIdx.x + c * kThreads;
      if (i >= active * kChannels) continue;
      store(advance(a.images.dst, image.dst + in_pixels(i)), load<Word<sizeof(Result)>>(cell(i)));
    }
  }
}

}  // namespace interop::cuda
