// Loads stored values as vectors of floats, for the decoders.
#pragma once

#include "cpu/simd/rows.h"

namespace interop::cpu {
namespace {

constexpr int kLanes = kVectorBytes / sizeof(float);
using Floats = Vector<kVectorBytes, float>;
using Words = Vector<kVectorBytes, u32>;
using Ints = Vector<kVectorBytes, i32>;
using Halves = Vector<kVectorBytes, u16>;
static_assert(kLanes <= kShortestDecodedRow);

INTEROP_INLINE Floats broadcast(const char* from) { return Floats(Words{} + load<u32>(from)); }

// Each channel's row prefetches its own part of the pixels that come next. This is where it starts.
INTEROP_INLINE int64_t share_of_pixels(const Decoding& d, const char* row) {
  return reinterpret_cast<uintptr_t>(row) % d.pixel_bytes * d.rows.length;
}

// A reader gives kLanes values of a row, from the i-th on, and touches no byte before the first or
// after the last. A value takes up kBits of what must be prefetched. With kLongNans, a NaN may
// have more bits than a bfloat16 holds.
struct ReadFloat32 {
  static constexpr bool kLongNans = true;
  static constexpr int kBits = 32;
  INTEROP_INLINE explicit ReadFloat32(const Decoding&) {}
  INTEROP_INLINE Floats operator()(const char* row, int64_t i) const {
    return load<Floats>(row + 4 * i);
  }
};

#if defined(__AVX2__)
#if defined(__AVX512F__)
#define INTEROP_WIDE(name) _mm512_##name
#define INTEROP_HALF_WIDE(name) _mm256_##name
using HalfVector = __m256i;
INTEROP_INLINE __m128i load_bytes(const char* from) { return load<__m128i>(from); }
#else
#define INTEROP_WIDE(name) _mm256_##name
#define INTEROP_HALF_WIDE(name) _mm_##name
using HalfVector = __m128i;
INTEROP_INLINE __m128i load_bytes(const char* from) { return _mm_cvtsi64_si128(load<i64>(from)); }
#endif

INTEROP_INLINE Ints lane_numbers() {
  static constexpr i32 kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kNumbers);
}

template <Scalar kType>
struct ReadIntegers {
  static constexpr bool kLongNans = false;
  static constexpr int kBits = 8 * size_of(kType);
  INTEROP_INLINE explicit ReadIntegers(const Decoding&) {}
  INTEROP_INLINE Floats operator()(const char* row, int64_t i) const {
    if constexpr (kType == Scalar::Int16) {
      return INTEROP_WIDE(cvtepi32_ps)(INTEROP_WIDE(cvtepi16_epi32)(load<HalfVector>(row + 2 * i)));
    } else if constexpr (kType == Scalar::Int8) {
      return INTEROP_WIDE(cvtepi32_ps)(INTEROP_WIDE(cvtepi8_epi32)(load_bytes(row + i)));
    } else {
      return INTEROP_WIDE(cvtepi32_ps)(INTEROP_WIDE(cvtepu8_epi32)(load_bytes(row + i)));
    }
  }
};

struct ReadFloat16 {
  static constexpr bool kLongNans = true;
  static constexpr int kBits = 16;
  INTEROP_INLINE explicit ReadFloat16(const Decoding&) {}
  INTEROP_INLINE Floats operator()(const char* row, int64_t i) const {
    return INTEROP_WIDE(cvtph_ps)(load<HalfVector>(row + 2 * i));
  }
};

struct ReadBFloat16 {
  static constexpr bool kLongNans = false;
  static constexpr int kBits = 16;
  INTEROP_INLINE explicit ReadBFloat16(const Decoding&) {}
  INTEROP_INLINE Floats operator()(const char* row, int64_t i) const {
    return Floats(Words(INTEROP_WIDE(cvtepu16_epi32)(load<HalfVector>(row + 2 * i))) << 16);
  }
};

// Its bits, put in a float16's places, mean 1/256 of its value.
struct ReadFloat8 {
  static constexpr bool kLongNans = false;
  static constexpr int kBits = 8;
  INTEROP_INLINE explicit ReadFloat8(const Decoding&) {}
  INTEROP_INLINE Floats operator()(const char* row, int64_t i) const {
    using Half = Vector<kVectorBytes / 2, u16>;
    const Half bits = Half(INTEROP_HALF_WIDE(cvtepi8_epi16)(load_bytes(row + i))) << 7 & 0xbf80;
    const Half half = (bits & 0x3f80) == 0x3f80 ? bits ^ (0x3f80 ^ 0x7e00) : bits;
    return Floats(INTEROP_WIDE(cvtph_ps)(HalfVector(half))) * 256;
  }
};

struct ReadNibbles {
  static constexpr bool kLongNans = false;
  static constexpr int kBits = 4;
  Floats table[16 / kLanes];
  INTEROP_INLINE explicit ReadNibbles(const Decoding& d) {
    std::memcpy(table, d.table, sizeof table);
  }
  // The look-ups ignore the bits above a code.
  INTEROP_INLINE Floats operator()(const char* row, int64_t i) const {
#if defined(__AVX512F__)
    const __m512i codes = _mm512_multishift_epi64_epi8(
        __m512i(lane_numbers() * 4), _mm512_set1_epi64(load<i64>(row + (i >> 1))));
    return _mm512_permutexvar_ps(codes, table[0]);
#else
    const Words codes = (Words{} + load<u32>(row + (i >> 1))) >> Words(lane_numbers() * 4);
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(table[0], __m256i(codes)),
                            _mm256_permutevar8x32_ps(table[1], __m256i(codes)),
                            __m256(codes << 28));
#endif
  }
};

struct ReadPixels {
  static constexpr bool kLongNans = false;
  static constexpr int kBits = 8;  // See `share_of_pixels`.
  int64_t step, span;
  Ints order;
  INTEROP_INLINE explicit ReadPixels(const Decoding& d)
      : step(d.pixel_bytes), span((kLanes - 1) * step + 1), order(lane_numbers() * d.pixel_bytes) {
#if !defined(__AVX512F__)
    // The upper half is loaded so that it ends at the last value. A set top bit gives a zero.
    order = (order - ((lane_numbers() >= 4) & i32(span - 16))) | i32(0x80808000);
#endif
  }
  INTEROP_INLINE Floats operator()(const char* row, int64_t i) const {
    const char* const from = row + i * step;
#if defined(__AVX512F__)
    const __m512i bytes = _mm512_maskz_loadu_epi8((u64{1} << span) - 1, from);
    return _mm512_cvtepi32_ps(
        _mm512_maskz_permutexvar_epi8(0x1111111111111111, __m512i(order), bytes));
#else
    const __m256i bytes = _mm256_set_m128i(load<__m128i>(from + span - 16), load<__m128i>(from));
    return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, __m256i(order)));
#endif
  }
};
#endif

}  // namespace
}  // namespace interop::cpu
