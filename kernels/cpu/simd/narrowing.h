// Rounds vectors of floats to a 16-bit type, for the decoders.
#pragma once

#include "cpu/simd/readers.h"

namespace interop::cpu {
namespace {

// The bfloat16 of each value, in its upper half. Arithmetic has made any NaN quiet. A NaN is tame
// if its lower half is zero, and then needs no care.
template <bool kTame>
INTEROP_INLINE Words round_to_bfloat16(Floats values) {
  const auto bits = Words(values), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return kTame ? rounded : values == values ? rounded : bits;
}

// A factor that gives the same bfloat16 results, and only tame NaNs.
INTEROP_INLINE Floats tamed(Floats factor) {
  return factor == factor ? factor : Floats((Words(factor) & 0xffff0000) | 0x400000);
}

// Two vectors of values, as one of a 16-bit type.
template <Scalar kTo, bool kTame>
INTEROP_INLINE Halves narrow(Floats a, Floats b) {
  if constexpr (kTo == Scalar::BFloat16) {
    const Words low = round_to_bfloat16<kTame>(a), high = round_to_bfloat16<kTame>(b);
#if defined(__AVX512F__)
    const auto odd_halves = __m512i(lane_numbers() * 0x40004 + 0x30001);
    return Halves(_mm512_permutex2var_epi16(__m512i(low), odd_halves, __m512i(high)));
#elif defined(__AVX2__)
    const __m256i packed = _mm256_packus_epi32(__m256i(low >> 16), __m256i(high >> 16));
    return Halves(_mm256_permute4x64_epi64(packed, 0xd8));
#else
    return __builtin_shufflevector(Halves(low), Halves(high), 1, 3, 5, 7, 9, 11, 13, 15);
#endif
  } else {
#if defined(__AVX512F__)
    return Halves(_mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtps_ph(a, 0)),
                                     _mm512_cvtps_ph(b, 0), 1));
#elif defined(__AVX2__)
    return Halves(_mm256_set_m128i(_mm256_cvtps_ph(b, 0), _mm256_cvtps_ph(a, 0)));
#endif
  }
}

INTEROP_INLINE Vector<kVectorBytes / 2> lower_half(Halves both) {
  return load<Vector<kVectorBytes / 2>>(&both);
}

}  // namespace
}  // namespace interop::cpu
