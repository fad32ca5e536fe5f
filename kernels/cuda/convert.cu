// Any Conversion at any alignment, chosen at run time: one kernel for copies too small, or too
// oddly placed, to repay compiling their own.
//
// A value widens exactly to one of four types and narrows from there, which rounds as the direct
// cast does and needs code for each type instead of each pair.
#include "cuda/access.h"
#include "element/cast.h"

namespace interop::cuda {

struct Widened {
  Scalar type;
  u64 bits;
};

template <Scalar kType>
constexpr Scalar kWideType = kType == Scalar::Float64 || kType == Scalar::UInt64 ? kType
                             : format_of(kType).family == Family::Float          ? Scalar::Float32
                                                                                 : Scalar::Int64;

template <Scalar kFrom>
__device__ __forceinline__ Widened read_part(u64 bits, const Conversion& c, bool negate) {
  if constexpr (is_complex(kFrom)) {
    return {};
  } else {
    const auto value = adjust<kFrom>(static_cast<Bits<kFrom>>(bits), c.swap_bytes, false, negate);
    if (c.source == c.destination) return {kFrom, value};
    return {kWideType<kFrom>, element::cast_real<kFrom, kWideType<kFrom>>(value, false)};
  }
}

template <Scalar kTo>
__device__ __forceinline__ u64 write_part(Widened value, bool saturate) {
  if constexpr (is_complex(kTo)) {
    return 0;
  } else if (value.type == Scalar::Float32) {
    return element::cast_real<Scalar::Float32, kTo>(static_cast<u32>(value.bits), saturate);
  } else if (value.type == Scalar::Float64) {
    return element::cast_real<Scalar::Float64, kTo>(value.bits, saturate);
  } else if (value.type == Scalar::Int64) {
    return element::cast_real<Scalar::Int64, kTo>(value.bits, saturate);
  } else {
    return element::cast_real<Scalar::UInt64, kTo>(value.bits, saturate);
  }
}

// A real number, or one half of a complex.
__device__ __forceinline__ u64 convert_part(u64 bits, const Conversion& c, bool negate) {
  Widened value{};
  switch (part_of(c.source)) {
#define INTEROP_READ(name, bytes)                     \
  case Scalar::name:                                  \
    value = read_part<Scalar::name>(bits, c, negate); \
    break;
    INTEROP_SCALARS(INTEROP_READ)
#undef INTEROP_READ
  }
  if (c.source == c.destination) return value.bits;
  switch (part_of(c.destination)) {
#define INTEROP_WRITE(name, bytes) \
  case Scalar::name:               \
    return write_part<Scalar::name>(value, c.saturate);
    INTEROP_SCALARS(INTEROP_WRITE)
#undef INTEROP_WRITE
  }
  return 0;
}

template <class Index>
__device__ __forceinline__ void convert_warp(const ConvertArguments<Index>& __restrict__ a,
                                             Index warp) {
  const Index index = warp * kWarpThreads + threadIdx.x % kWarpThreads;
  if (index >= a.count) return;
  const Conversion c = a.conversion;
  const Offsets<Index> at = locate(a.elements, index);
  const char* src = advance(a.elements.src, at[kSrc]);
  char* dst = advance(a.elements.dst, at[kDst]);
  const int src_bytes = size_of(part_of(c.source)), dst_bytes = size_of(part_of(c.destination));
#pragma unroll 1
  for (int part = 0; part <= is_complex(c.destination); ++part) {
    u64 bits = 0;
    if (part <= is_complex(c.source)) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i < src_bytes) bits |= u64{load<u8>(src++)} << 8 * i;
      }
      bits = convert_part(bits, c, c.negate != (part == 1 && c.conjugate));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i < dst_bytes) store(dst++, static_cast<u8>(bits >> 8 * i));
    }
  }
}

template <class Index>
__global__ void __launch_bounds__(kThreads) convert(const ConvertArguments<Index> a) {
  convert_warp(a, this_warp<Index>());
}

}  // namespace interop::cuda
