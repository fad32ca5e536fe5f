#include "cuda/access.h"

namespace interop::cuda {

__global__ void __launch_bounds__(kThreads) zero(const ZeroArguments a) {
  const u64 lead = reinterpret_cast<u64>(a.dst) % kVectorBytes;
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    // It wraps in the first chunk.
    const u64 begin = piece(this_warp<u64>(), k) * kVectorBytes - lead;
    if (begin < a.bytes && begin + kVectorBytes <= a.bytes) {
      store(a.dst + begin, uint4{0, 0, 0, 0});
    } else {
#pragma unroll 1
      for (u64 i = begin; i != begin + kVectorBytes; ++i) {
        if (i < a.bytes) a.dst[i] = 0;
      }
    }
  }
}

}  // namespace interop::cuda
