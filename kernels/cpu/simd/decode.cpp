// Widens, scales and narrows values in registers. The build forbids a fused multiply-add here.
#include <type_traits>

#include "cpu/simd/readers.h"

namespace interop::cpu {
namespace {

INTEROP_INLINE Floats broadcast(const char* from) { return Floats(Words{} + load<u32>(from)); }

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

// A method writes one or two vectors' worth of a row's results, from the i-th on. It is given
// the row's factors first. This one works out each result.
template <class Read, Scalar kTo, bool kPerElement>
class Compute {
 public:
  static constexpr int kBits = Read::kBits, kResultBytes = size_of(kTo);

  INTEROP_INLINE explicit Compute(const Decoding& d) : read_(d) {}

  INTEROP_INLINE void set_factors(const char* scale, const char* offset) {
    scales_ = scale, offsets_ = offset;
    scale_ = kTame ? tamed(broadcast(scale)) : broadcast(scale);
    offset_ = kTame ? tamed(broadcast(offset)) : broadcast(offset);
  }

  INTEROP_INLINE void write_one(char* dst, const char* src, int64_t i, bool streamed) const {
    const Floats values = values_at(src, i);
    if constexpr (kTo == Scalar::Float32) {
      put(dst + 4 * i, values, streamed);
    } else {
      put(dst + 2 * i, lower_half(narrow<kTo, kTame>(values, values)), streamed);
    }
  }

  INTEROP_INLINE void write_two(char* dst, const char* src, int64_t i, bool streamed) const {
    if constexpr (kTo == Scalar::Float32) {
      write_one(dst, src, i, streamed);
      write_one(dst, src, i + kLanes, streamed);
    } else {
      put(dst + 2 * i, narrow<kTo, kTame>(values_at(src, i), values_at(src, i + kLanes)), streamed);
    }
  }

 private:
  static constexpr bool kTame = kTo == Scalar::BFloat16 && !kPerElement && kBits < 32;

  INTEROP_INLINE Floats values_at(const char* src, int64_t i) const {
    if constexpr (kPerElement) {
      return read_(src, i) * load<Floats>(scales_ + 4 * i) + load<Floats>(offsets_ + 4 * i);
    } else {
      return read_(src, i) * scale_ + offset_;
    }
  }

  Read read_;
  const char *scales_, *offsets_;
  Floats scale_, offset_;
};

#if defined(__AVX512F__)
// Sixteen values as a 16-bit type, twice over, so that a look-up ignores the bits above a code.
template <Scalar kTo, bool kTame>
INTEROP_INLINE __m512i table_of(Floats values) {
  if constexpr (kTo == Scalar::BFloat16) {
    const auto odd_halves = __m512i(lane_numbers() * 0x40004 + 0x30001);
    return _mm512_permutexvar_epi16(odd_halves, __m512i(round_to_bfloat16<kTame>(values)));
  } else {
    return __m512i(narrow<kTo, kTame>(values, values));
  }
}

// Works out the sixteen results that a row can have, and looks them up.
template <Scalar kTo>
class LookUpNibbles {
 public:
  static constexpr int kBits = 4, kResultBytes = 2;

  INTEROP_INLINE explicit LookUpNibbles(const Decoding& d) : values_(load<Floats>(d.table)) {}

  INTEROP_INLINE void set_factors(const char* scale, const char* offset) {
    results_ = table_of<kTo, false>(values_ * broadcast(scale) + broadcast(offset));
  }

  INTEROP_INLINE void write_one(char* dst, const char* src, int64_t i, bool streamed) const {
    const __m128i codes = _mm_cvtsi64_si128(load<i64>(src + (i >> 1)));
    put(dst + 2 * i, lower_half(look_up(codes)), streamed);
  }

  INTEROP_INLINE void write_two(char* dst, const char* src, int64_t i, bool streamed) const {
    put(dst + 2 * i, look_up(load<__m128i>(src + (i >> 1))), streamed);
  }

 private:
  INTEROP_INLINE Halves look_up(__m128i codes) const {
    const __m512i spread = _mm512_multishift_epi64_epi8(_mm512_set1_epi64(0x000c000800040000),
                                                        _mm512_cvtepu16_epi64(codes));
    return Halves(_mm512_permutexvar_epi16(spread, results_));
  }

  Floats values_;
  __m512i results_;
};

// Each float8_e4m3fn is one of the sixteen smallest times a power of two. With no offset, and a
// scale that is far from float32's limits, the same holds for its bfloat16 result.
class LookUpFloat8 {
 public:
  static constexpr int kBits = 8, kResultBytes = 2;

  INTEROP_INLINE explicit LookUpFloat8(const Decoding&) {}

  static bool is_exact(const Decoding& d) {
    u32 misfits = d.offset_step != 0 || load<u32>(d.offset) != 0x80000000;
    for (int64_t row = 0; row < (d.scale_step ? d.rows.count : 1); ++row) {
      misfits |= (load<u32>(d.scale + row * sizeof(float)) >> 23 & 0xff) - 27 > 200;
    }
    return misfits == 0;
  }

  INTEROP_INLINE void set_factors(const char* scale, const char*) {
    const Floats smallest = __builtin_convertvector(lane_numbers(), Floats) / 512;
    results_ = table_of<Scalar::BFloat16, true>(smallest * broadcast(scale));
  }

  INTEROP_INLINE void write_one(char* dst, const char* src, int64_t i, bool streamed) const {
    put(dst + 2 * i, lower_half(look_up(_mm256_zextsi128_si256(load<__m128i>(src + i)))), streamed);
  }

  INTEROP_INLINE void write_two(char* dst, const char* src, int64_t i, bool streamed) const {
    put(dst + 2 * i, look_up(load<__m256i>(src + i)), streamed);
  }

 private:
  INTEROP_INLINE Halves look_up(__m256i codes) const {
    const auto bits = Halves(_mm512_cvtepi8_epi16(codes)), magnitude = bits & 0x7f;
    const auto power = Halves(_mm512_subs_epu16(__m512i(magnitude), _mm512_set1_epi16(8))) & 0x78;
    const auto small = Halves(_mm512_permutexvar_epi16(__m512i(bits - power), results_));
    return (magnitude == 0x7f ? Halves{} + 0x7fc0 : small + (power << 4)) ^ (bits & 0x8000);
  }

  __m512i results_;
};
#endif

template <class Method>
void decode_rows(const Decoding& shared) {
  const Decoding d = shared;
  const Rows& rows = d.rows;
  Method method(d);
  for (int64_t row = 0; row < rows.count; ++row) {
    char* const dst = rows.dst + rows.dst_at[row];
    const char* const src = rows.src + rows.src_at[row];
    const Lookahead ahead(rows, row, d.pixel_bytes ? row * rows.length : 0);
    method.set_factors(d.scale + row * d.scale_step, d.offset + row * d.offset_step);
    int64_t i = 0;
    for (; i + 2 * kLanes <= rows.length; i += 2 * kLanes) {
      ahead.fetch(i * Method::kBits >> 3);
      if (kLanes * Method::kBits >= 8 * kLineBytes) ahead.fetch((i + kLanes) * Method::kBits >> 3);
      method.write_two(dst, src, i, rows.streamed);
    }
    if (i == rows.length) continue;
    ahead.fetch(i * Method::kBits >> 3);
    if (i + kLanes <= rows.length) {
      method.write_one(dst, src, i, rows.streamed);
      i += kLanes;
    }
    if (i < rows.length) method.write_one(dst, src, rows.length - kLanes, false);
  }
}

// With kVectors, each block is one vector or two, and needs no loop.
template <class Method, int kVectors>
INTEROP_INLINE void decode_blocks_of(const Decoding d) {
  const int64_t length = kVectors ? kVectors * kLanes : d.rows.length;
  char* dst = d.rows.dst + d.rows.dst_at[0];
  const char* src = d.rows.src + d.rows.src_at[0];
  const char *scale = d.scale, *offset = d.offset;
  Method method(d);
  for (int64_t left = d.rows.count; left > 0; --left) {
    method.set_factors(scale, offset);
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(src) + d.rows.shift;
    int64_t i = 0;
    for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
      __builtin_prefetch(reinterpret_cast<const char*>(ahead + (i * Method::kBits >> 3)), 0, 2);
      method.write_two(dst, src, i, d.rows.streamed);
    }
    if (i < length) {
      __builtin_prefetch(reinterpret_cast<const char*>(ahead), 0, 2);
      method.write_one(dst, src, i, d.rows.streamed);
    }
    dst += length * Method::kResultBytes, src += length * Method::kBits >> 3;
    scale += d.scale_step, offset += d.offset_step;
  }
}

template <class Method>
void decode_blocks(const Decoding& d) {
  if constexpr (Method::kBits == 4 && kLanes == 16) {
    if (d.rows.length == kLanes) return decode_blocks_of<Method, 1>(d);
    if (d.rows.length == 2 * kLanes) return decode_blocks_of<Method, 2>(d);
  }
  decode_blocks_of<Method, 0>(d);
}

template <class Read, Scalar kTo, Factors kFactors>
void decode(const Decoding& d) {
  using Method = Compute<Read, kTo, kFactors == Factors::PerElement>;
  if constexpr (kFactors != Factors::PerBlock) {
    decode_rows<Method>(d);
#if defined(__AVX512F__)
  } else if constexpr (Read::kBits == 4 && kTo != Scalar::Float32) {
    decode_blocks<LookUpNibbles<kTo>>(d);
  } else if constexpr (std::is_same_v<Read, ReadFloat8> && kTo == Scalar::BFloat16) {
    LookUpFloat8::is_exact(d) ? decode_blocks<LookUpFloat8>(d) : decode_blocks<Method>(d);
#endif
  } else {
    decode_blocks<Method>(d);
  }
}

template <class Read, Factors kFactors>
Decoder decoder_to(Scalar destination) {
  if (destination == Scalar::Float32) return decode<Read, Scalar::Float32, kFactors>;
  if (destination == Scalar::BFloat16) return decode<Read, Scalar::BFloat16, kFactors>;
#if defined(__AVX2__)
  if (destination == Scalar::Float16) return decode<Read, Scalar::Float16, kFactors>;
#endif
  return nullptr;
}

// Each decoder costs time to build, so a reader has only those that its type is stored with.
template <class Read, Factors... kBuilt>
Decoder decoder_for(Scalar destination, Factors factors) {
  Decoder found = nullptr;
  ((found = factors == kBuilt ? decoder_to<Read, kBuilt>(destination) : found), ...);
  return found;
}

}  // namespace

Decoder INTEROP_SET::find_decoder(Reader reader, Scalar to, Factors factors) {
  constexpr Factors kRow = Factors::PerRow, kElement = Factors::PerElement;
  [[maybe_unused]] constexpr Factors kBlock = Factors::PerBlock;
  switch (reader) {
    case Reader::Float32:
      return decoder_for<ReadFloat32, kRow, kElement>(to, factors);
#if defined(__AVX2__)
    case Reader::UInt8:
      return decoder_for<ReadIntegers<Scalar::UInt8>, kRow, kElement>(to, factors);
    case Reader::Int8:
      return decoder_for<ReadIntegers<Scalar::Int8>, kRow, kElement>(to, factors);
    case Reader::Int16:
      return decoder_for<ReadIntegers<Scalar::Int16>, kRow>(to, factors);
    case Reader::Float8E4M3FN:
      return decoder_for<ReadFloat8, kRow, kBlock>(to, factors);
    case Reader::Nibbles:
      return decoder_for<ReadNibbles, kRow, kBlock>(to, factors);
    case Reader::Pixels:
      return decoder_for<ReadPixels, kRow>(to, factors);
#endif
    default:
      return nullptr;
  }
}

}  // namespace interop::cpu
