// The GPU's own float conversions. They round to nearest even and keep subnormals, as
// element/cast.h does. They differ from it in that a NaN loses its sign and payload, and that
// float8 always saturates while the wider types never do.
#pragma once

#include "element/format.h"

namespace interop::cuda::ptx {

// CUDA 12.0 has the float8 conversions only from sm_90 on.
constexpr bool kHasFloat8 =
    __CUDA_ARCH__ >= (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 ? 900 : 890);

// Whether `widen` takes the type.
template <Scalar kFrom>
constexpr bool kWidens =
    kFrom == Scalar::Float16 || kFrom == Scalar::Float8E5M2 || kFrom == Scalar::Float4E2M1FN ||
    (kFrom == Scalar::Float8E4M3FN && kHasFloat8);

// Whether `narrow` makes the type from Float32 or Float64.
template <Scalar kFrom, Scalar kTo>
constexpr bool kNarrows =
    kFrom == Scalar::Float64
        ? kTo == Scalar::Float16 || (kTo == Scalar::BFloat16 && __CUDA_ARCH__ >= 900)
    : kTo == Scalar::Float16 || kTo == Scalar::BFloat16
        ? __CUDA_ARCH__ >= 800
        : (kTo == Scalar::Float8E4M3FN || kTo == Scalar::Float8E5M2) && kHasFloat8;

template <Scalar kTo>
constexpr bool kSaturates = size_of(kTo) == 1;

template <Scalar kFrom>
__device__ __forceinline__ void widen(const Bits<kFrom>* from, float* to) {
  if constexpr (kFrom == Scalar::Float4E2M1FN) {
    // Its sign, exponent and mantissa in a float32's places are its value times 2^-126.
    for (int i = 0; i < 2; ++i) {
      to[i] = bit_cast<float>(static_cast<i32>(u32{from[i]} << 28) >> 6 & 0x81c00000) * 0x1p126f;
    }
    return;
  }
  u16 halves[2];
  if constexpr (kFrom == Scalar::Float8E4M3FN) {
    const u16 bytes = from[0] | from[1] << 8;
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
    halves[0] = pair, halves[1] = pair >> 16;
  } else {
    constexpr int kShift = kFrom == Scalar::Float8E5M2 ? 8 : 0;  // It is a float16's upper byte.
    halves[0] = from[0] << kShift, halves[1] = from[1] << kShift;
  }
  asm("cvt.f32.f16 %0, %1;" : "=f"(to[0]) : "h"(halves[0]));
  asm("cvt.f32.f16 %0, %1;" : "=f"(to[1]) : "h"(halves[1]));
}

// These, like `widen`, convert two values. An instruction's first operand goes to the upper half.
template <Scalar kTo>
__device__ __forceinline__ void narrow(const float* from, Bits<kTo>* to) {
  Unsigned<2 * size_of(kTo)> pair;
  if constexpr (kTo == Scalar::Float16) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(from[0]), "f"(from[1]));
  } else if constexpr (kTo == Scalar::BFloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(from[0]), "f"(from[1]));
  } else if constexpr (kTo == Scalar::Float8E4M3FN) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(from[0]), "f"(from[1]));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(from[0]), "f"(from[1]));
  }
  memcpy(to, &pair, sizeof pair);
}

template <Scalar kTo>
__device__ __forceinline__ void narrow(const double* from, u16* to) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if constexpr (kTo == Scalar::Float16) {
      asm("cvt.rn.f16.f64 %0, %1;" : "=h"(to[i]) : "d"(from[i]));
    } else {
      asm("cvt.rn.bf16.f64 %0, %1;" : "=h"(to[i]) : "d"(from[i]));
    }
  }
}

}  // namespace interop::cuda::ptx
