// Copies between pixels of 2 to 4 interleaved channels and a plane for each channel, or from pixels
// to pixels with a scale and an offset for each channel.
//
// A thread regroups kLanes pixels in registers. An interleaved side passes through shared memory,
// so that neighbouring threads access neighbouring vectors there too.
#include "cuda/factors.h"

namespace interop::cuda {

// A block's pixels on one side.
template <class Part, int kChannels>
struct StagedPixels {
  Cell<Part> cells[kThreads * kChannels];

  // A stride of three cells meets every bank by itself; two and four need a swizzle.
  __device__ __forceinline__ void* operator[](unsigned i) {
    return &cells[kChannels == 3 ? i : i ^ i / kCellsPerPass<Part> % kChannels];
  }
};

template <class Op, int kLanes, int kChannels, unsigned kPixels, class Index, bool kFused>
__device__ __forceinline__ void channels_block(
    const ChannelsArguments<Index, kFused>& __restrict__ a, Index block) {
  using Source = Vector<typename Op::Source, kLanes>;
  using Result = Vector<typename Op::Result, kLanes>;
  const Pointers sides = a.images;  // From a table, they would be loaded again after each store.
  const auto channel_stride = a.channel_stride;
  const Index first = divide(block, a.blocks) * kThreads;
  const auto image = locate<kRolesOf<Op>>(a.images, block);
  const unsigned active = a.vectors - first < kThreads ? a.vectors - first : kThreads;
  const auto in_pixels = [&](int role, Index bytes, unsigned i) -> Index {
    return image[role] + (first * kChannels + i) * bytes;
  };
  const auto in_plane = [&](int role, Index bytes, int channel) -> Index {
    return image[role] + (first + threadIdx.x) * bytes + channel * channel_stride[role];
  };

  Word<sizeof(Source)> loaded[kChannels] = {};
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    const unsigned i = threadIdx.x + c * kThreads;
    if (kPixels & kFromPixels ? i >= active * kChannels : threadIdx.x >= active) continue;
    const Index at = kPixels & kFromPixels ? in_pixels(kSrc, sizeof(Source), i)
                                           : in_plane(kSrc, sizeof(Source), c);
    loaded[c] = load<Word<sizeof(Source)>>(advance(sides.src, at));
  }
  Factors<Op, kChannels> factors;
  factors.fetch(a.images, [&](int role, int c) { return in_plane(role, 0, c); });
  if constexpr (kPixels & kFromPixels) {
    __shared__ StagedPixels<Source, kChannels> staged;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) store(staged[threadIdx.x + c * kThreads], loaded[c]);
    __syncthreads();
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      loaded[c] = load<Word<sizeof(Source)>>(staged[threadIdx.x * kChannels + c]);
    }
  }

  Result planes[kChannels];
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    const auto value = [&](int lane) {
      return choose<kLanes>(lane, [&](int pixel) {
        const int i = kPixels & kFromPixels ? pixel * kChannels + c : c * kLanes + pixel;
        return bit_cast<Source>(loaded[i / kLanes]).lane[i % kLanes];
      });
    };
    const auto pick = [c](int, int, const u32* all) { return all[c]; };
    planes[c] = factors.template apply<kLanes>(a.images, value, pick);
    if (kPixels & kToPixels || threadIdx.x >= active) continue;
    store(advance(sides.dst, in_plane(kDst, sizeof(Result), c)), planes[c]);
  }

  if constexpr (kPixels & kToPixels) {
    __shared__ StagedPixels<Result, kChannels> staged;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      Result pixels;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const int i = c * kLanes + lane;
        pixels.lane[lane] = planes[i % kChannels].lane[i / kChannels];
      }
      store(staged[threadIdx.x * kChannels + c], pixels);
    }
    __syncthreads();
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const unsigned i = threadIdx.x + c * kThreads;
      if (i >= active * kChannels) continue;
      store(advance(sides.dst, in_pixels(kDst, sizeof(Result), i)),
            load<Word<sizeof(Result)>>(staged[i]));
    }
  }
}

template <class Op, int kLanes, int kChannels, unsigned kPixels, class Index>
__global__ void __launch_bounds__(kThreads) channels(const ChannelsArguments<Index> a) {
  channels_block<Op, kLanes, kChannels, kPixels>(a, Index{blockIdx.x});
}

}  // namespace interop::cuda
