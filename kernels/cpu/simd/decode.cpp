// Widens, scales and narrows values in registers. The build forbids a fused multiply-add here.
#include "cpu/simd/rows.h"

namespace interop::cpu {
namespace {

constexpr int kLanes = kVectorBytes / sizeof(float);
using Floats = Vector<kVectorBytes, float>;
using Words = Vector<kVectorBytes, u32>;
using Ints = Vector<kVectorBytes, i32>;
using Halves = Vector<kVectorBytes, u16>;
static_assert(kLanes <= kShortestDecodedRow);

// A reader gives kLanes values of a row, from the i-th on, and touches no byte before the first or
// after the last. A value takes up kBits of what must be prefetched.
struct ReadFloat32 {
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

// Its bits, put in a float16's places, mean 1/256 of its value.
struct ReadFloat8 {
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
  static constexpr int kBits = 8;  // Each channel's row prefetches its share of the next pixels.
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

// The bfloat16 of each value, in its upper half. Arithmetic has made any NaN quiet.
INTEROP_INLINE Words round_to_bfloat16(Floats values) {
  const auto bits = Words(values);
  return values == values ? bits + 0x7fff + (bits >> 16 & 1) : bits;
}

// Two vectors of values, as one of a 16-bit type.
template <Scalar kTo>
INTEROP_INLINE Halves narrow(Floats a, Floats b) {
  if constexpr (kTo == Scalar::BFloat16) {
    const Words low = round_to_bfloat16(a), high = round_to_bfloat16(b);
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

template <Scalar kTo>
INTEROP_INLINE void write_one(char* row, int64_t i, Floats values, bool streamed) {
  if constexpr (kTo == Scalar::Float32) {
    put(row + 4 * i, values, streamed);
  } else {
    const Halves both = narrow<kTo>(values, values);
    put(row + 2 * i, load<Vector<kVectorBytes / 2>>(&both), streamed);
  }
}

template <Scalar kTo>
INTEROP_INLINE void write_two(char* row, int64_t i, Floats a, Floats b, bool streamed) {
  if constexpr (kTo == Scalar::Float32) {
    write_one<kTo>(row, i, a, streamed);
    write_one<kTo>(row, i + kLanes, b, streamed);
  } else {
    put(row + 2 * i, narrow<kTo>(a, b), streamed);
  }
}

INTEROP_INLINE Floats broadcast(const char* from) { return Floats(Words{} + load<u32>(from)); }

template <class Read, Scalar kTo, bool kPerElement>
void decode(const Decoding& shared) {
  const Decoding d = shared;
  const Rows& rows = d.rows;
  const Read read(d);
  for (int64_t row = 0; row < rows.count; ++row) {
    char* const dst = rows.dst + rows.dst_at[row];
    const char* const src = rows.src + rows.src_at[row];
    const Lookahead ahead(rows, row, d.pixel_bytes ? row * rows.length : 0);
    const Floats scale = broadcast(d.scale + row * d.scale_step);
    const Floats offset = broadcast(d.offset + row * d.offset_step);
    const auto values_at = [&](int64_t i) __attribute__((always_inline)) {
      if constexpr (kPerElement) {
        return read(src, i) * load<Floats>(d.scale + 4 * i) + load<Floats>(d.offset + 4 * i);
      } else {
        return read(src, i) * scale + offset;
      }
    };
    int64_t i = 0;
    for (; i + 2 * kLanes <= rows.length; i += 2 * kLanes) {
      ahead.fetch(i * Read::kBits >> 3);
      if (kLanes * Read::kBits >= 8 * kLineBytes) ahead.fetch((i + kLanes) * Read::kBits >> 3);
      write_two<kTo>(dst, i, values_at(i), values_at(i + kLanes), rows.streamed);
    }
    if (i == rows.length) continue;
    ahead.fetch(i * Read::kBits >> 3);
    if (i + kLanes <= rows.length) {
      write_one<kTo>(dst, i, values_at(i), rows.streamed);
      i += kLanes;
    }
    if (i < rows.length) {
      write_one<kTo>(dst, rows.length - kLanes, values_at(rows.length - kLanes), false);
    }
  }
}

template <class Read, bool kPerElement>
Decoder decoder_to(Scalar destination) {
  if (destination == Scalar::Float32) return decode<Read, Scalar::Float32, kPerElement>;
  if (destination == Scalar::BFloat16) return decode<Read, Scalar::BFloat16, kPerElement>;
#if defined(__AVX2__)
  if (destination == Scalar::Float16) return decode<Read, Scalar::Float16, kPerElement>;
#endif
  return nullptr;
}

}  // namespace

Decoder INTEROP_SET::find_decoder(Reader reader, Scalar to, bool per_element) {
  switch (reader) {
    case Reader::Float32:
      return per_element ? decoder_to<ReadFloat32, true>(to) : decoder_to<ReadFloat32, false>(to);
#if defined(__AVX2__)
    case Reader::UInt8:
      return per_element ? decoder_to<ReadIntegers<Scalar::UInt8>, true>(to)
                         : decoder_to<ReadIntegers<Scalar::UInt8>, false>(to);
    case Reader::Int8:
      return per_element ? decoder_to<ReadIntegers<Scalar::Int8>, true>(to)
                         : decoder_to<ReadIntegers<Scalar::Int8>, false>(to);
    case Reader::Int16:
      return per_element ? nullptr : decoder_to<ReadIntegers<Scalar::Int16>, false>(to);
    case Reader::Float8E4M3FN:
      return per_element ? nullptr : decoder_to<ReadFloat8, false>(to);
    case Reader::Nibbles:
      return per_element ? nullptr : decoder_to<ReadNibbles, false>(to);
    case Reader::Pixels:
      return per_element ? nullptr : decoder_to<ReadPixels, false>(to);
#endif
    default:
      return nullptr;
  }
}

}  // namespace interop::cpu
