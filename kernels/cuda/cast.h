// A Conversion as a type, so that a kernel holds only the steps that it needs.
#pragma once

#include "cuda/access.h"
#include "cuda/ptx.h"
#include "element/cast.h"

namespace interop::cuda {

// A cast in which the GPU's conversions widen the source, or narrow to the destination, or both.
template <Scalar kFrom, Scalar kTo, bool kSaturate>
struct HardwareCast {
  static constexpr bool kFromFloat = format_of(kFrom).family == Family::Float;
  static constexpr bool kHasNan = format_of(kFrom).specials != Specials::None;
  // It holds every source value exactly, so that nothing is rounded twice.
  static constexpr Scalar kWide =
      size_of(kFrom) <= (kFromFloat ? 4 : 2) ? Scalar::Float32 : Scalar::Float64;
  static constexpr bool kNarrows = ptx::kNarrows<kWide, kTo>;
  static constexpr bool kExists = kFrom != kTo && !is_complex(kFrom) && !is_complex(kTo) &&
                                  (kFromFloat || size_of(kFrom) < 8) &&
                                  (ptx::kWidens<kFrom> || kNarrows);
  using Wide = typename FloatBits<kWide>::Native;

  // Whether the instructions give the bits of element/cast.h for this value.
  static __device__ __forceinline__ bool agrees(Wide value) {
    if constexpr (kNarrows && kSaturate != ptx::kSaturates<kTo>) {
      const Wide largest = bit_cast<Wide>(element::widen<kTo, kWide>(FloatBits<kTo>::kLargest));
      return fabs(value) <= largest;
    } else {
      return !kHasNan || format_of(kTo).family != Family::Float || value == value;
    }
  }

  // False if the results must be made again in software.
  static __device__ __forceinline__ bool convert_pair(const Bits<kFrom>* from, Bits<kTo>* to) {
    Wide wide[2];
    if constexpr (ptx::kWidens<kFrom>) {
      ptx::widen<kFrom>(from, wide);
    } else {
      for (int i = 0; i < 2; ++i) wide[i] = bit_cast<Wide>(cast<kFrom, kWide>(from[i], false));
    }
    if constexpr (kNarrows) {
      ptx::narrow<kTo>(wide, to);
    } else {
      for (int i = 0; i < 2; ++i) {
        to[i] = element::from_native<kWide, kTo>(bit_cast<Bits<kWide>>(wide[i]), kSaturate);
      }
    }
    return agrees(wide[0]) & agrees(wide[1]);
  }
};

template <Scalar kFrom, Scalar kTo, unsigned kAllSteps>
struct Cast {
  static constexpr Scalar kSource = kFrom, kResult = kTo;
  static constexpr unsigned kSteps = kAllSteps;
  static constexpr bool kClamps = (kSteps & kSaturate) != 0;
  using Source = Bits<kFrom>;
  using Result = Bits<kTo>;

  static __device__ __forceinline__ Source adjusted(Source value) {
    return adjust<kFrom>(value, kSteps & kSwapBytes, kSteps & kConjugate, kSteps & kNegate);
  }

  static __device__ __forceinline__ Result in_software(Source value) {
    return cast<kFrom, kTo>(adjusted(value), kClamps);
  }

  // By the quickest way. False if a NaN or an overflow needs `in_software`.
  template <int kLanes>
  static __device__ __forceinline__ bool attempt(const Vector<Source, kLanes>& source,
                                                 Vector<Result, kLanes>& result) {
    using Hardware = HardwareCast<kFrom, kTo, kClamps>;
    bool agrees = true;
    if constexpr (Hardware::kExists) {
#pragma unroll
      for (int i = 0; i < kLanes; i += 2) {
        const Source from[] = {adjusted(source.lane[i]), adjusted(source.lane[i + (kLanes > 1)])};
        Result to[2];
        agrees &= Hardware::convert_pair(from, to);
        result.lane[i + (kLanes > 1)] = to[1];
        result.lane[i] = to[0];
      }
    } else {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) result.lane[i] = in_software(source.lane[i]);
    }
    return agrees;
  }

  template <int kLanes>
  static __device__ __forceinline__ Vector<Result, kLanes> apply(Vector<Source, kLanes> source) {
    Vector<Result, kLanes> result;
    if (__builtin_expect(attempt(source, result), true)) return result;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) result.lane[i] = in_software(source.lane[i]);
    return result;
  }
};

}  // namespace interop::cuda
