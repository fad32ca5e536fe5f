// Copies runs of bytes with 16-byte accesses, however the two sides are aligned.
//
// A row is cut into chunks at the destination's 16-byte boundaries. A chunk's source lies in one
// aligned vector or across two. Only where those would pass an end of the row do bytes move singly.
#include "cuda/access.h"

namespace interop::cuda {

// The 16 bytes that start `skew` bytes into `low` and run on into `high`.
__device__ __forceinline__ uint4 realign(uint4 low, uint4 high, unsigned skew) {
  u32 word[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) word[i] = skew & 8 ? word[i + 2] : word[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) word[i] = skew & 4 ? word[i + 1] : word[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) word[i] = __funnelshift_r(word[i], word[i + 1], 8 * skew);
  return {word[0], word[1], word[2], word[3]};
}

template <class Index>
__device__ __forceinline__ unsigned misalignment(const char* base, Index offset) {
  return (static_cast<u32>(reinterpret_cast<u64>(base)) + static_cast<u32>(offset)) % kVectorBytes;
}

// Copies those bytes of a chunk that lie in its row, which the chunk meets at `begin`.
template <class Index>
__device__ __forceinline__ void copy_edge(char* dst, const char* src, Index begin,
                                          Index row_bytes) {
  constexpr int kBatch = 8;  // More loads in flight would cost every thread registers.
#pragma unroll 1
  for (int first = 0; first < kVectorBytes; first += kBatch) {
    char bytes[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) bytes[i] = begin + first + i < row_bytes ? src[first + i] : 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (begin + first + i < row_bytes) dst[first + i] = bytes[i];
    }
  }
}

template <class Index>
__device__ __forceinline__ void bulk_warp(const BulkArguments<Index>& __restrict__ a, Index warp) {
  Index row[kInFlight], begin[kInFlight];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    row[k] = piece(warp, k);
    begin[k] = divide(row[k], a.chunks) * kVectorBytes;
  }
  Offsets<Index> at[kInFlight];
  locate(a.rows, row, at);

  uint4 low[kInFlight] = {}, high[kInFlight] = {};
  bool inside[kInFlight];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    // Places before the start of the row wrap, and so compare as past its end.
    begin[k] -= misalignment(a.rows.dst, at[k][kDst]);
    at[k] = at[k] + Offsets<Index>{begin[k], begin[k]};
    const unsigned skew = misalignment(a.rows.src, at[k][kSrc]);
    const Index first = begin[k] - skew;
    inside[k] = piece(warp, k) < a.count && first < a.row_bytes &&
                first + (skew ? 2 : 1) * kVectorBytes <= a.row_bytes;
    const char* aligned = advance(a.rows.src, at[k][kSrc] - skew);
    if (inside[k]) low[k] = load<uint4>(aligned);
    if (inside[k] && skew) high[k] = load<uint4>(aligned + kVectorBytes);
  }
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    if (inside[k]) {
      const unsigned skew = misalignment(a.rows.src, at[k][kSrc]);
      store(advance(a.rows.dst, at[k][kDst]), realign(low[k], high[k], skew));
    } else if (piece(warp, k) < a.count) {
      copy_edge(advance(a.rows.dst, at[k][kDst]), advance(a.rows.src, at[k][kSrc]), begin[k],
                a.row_bytes);
    }
  }
}

template <class Index>
__global__ void __launch_bounds__(kThreads) bulk(const BulkArguments<Index> a) {
  bulk_warp(a, this_warp<Index>());
}

}  // namespace interop::cuda
