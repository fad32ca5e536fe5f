// Decoders that look a 16-bit result up, in registers, where values can take few forms.
#pragma once

#include "cpu/simd/narrowing.h"

namespace interop::cpu {
namespace {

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

// Works out the 256 results that a long row of pixels can have, and looks them up, 64 at a time.
template <Scalar kTo>
class LookUpPixels {
 public:
  static constexpr int64_t kPixels = 64, kShortestRow = 1024;

  static void decode(const Decoding& d) {
    const Rows rows = d.rows;
    LookUpPixels method(d.pixel_bytes);
    for (int64_t row = 0; row < rows.count; ++row) {
      char* const dst = rows.dst + rows.dst_at[row];
      const char* const src = rows.src + rows.src_at[row];
      const Lookahead ahead(rows, row, share_of_pixels(d, src));
      method.set_factors(d.scale + row * d.scale_step, d.offset + row * d.offset_step);
      for (int64_t i = 0; i + kPixels <= rows.length; i += kPixels) {
        ahead.fetch(i);
        method.write(dst, src, i, rows.streamed);
      }
      if (rows.length % kPixels) method.write(dst, src, rows.length - kPixels, false);
    }
  }

 private:
  // Pixels are gathered in the order that interleaving the results' two bytes undoes.
  INTEROP_INLINE explicit LookUpPixels(int step) : step_(step) {
    Vector<> order;
    for (int i = 0; i < kPixels; ++i) order[i] = ((i & 8) * 4 + i / 16 * 8 + i % 8) * step;
    order_ = __m512i(order);
    for (int k = 1; k < 4; ++k) {
      in_line_[k] = _mm512_cmpge_epu8_mask(order_, _mm512_set1_epi8(static_cast<char>(64 * k)));
    }
  }

  INTEROP_INLINE void set_factors(const char* scale, const char* offset) {
    const auto results = [&](int first) {
      const auto at = [&](int i) {
        const Floats values = __builtin_convertvector(lane_numbers() + i, Floats);
        return values * broadcast(scale) + broadcast(offset);
      };
      return __m512i(narrow<kTo, false>(at(first), at(first + 16)));
    };
    const auto even = __m512i(lane_numbers() * 0x08080808 + 0x06040200);
    for (int k = 0; k < 4; ++k) {
      const __m512i first = results(64 * k), second = results(64 * k + 32);
      low_[k] = _mm512_permutex2var_epi8(first, even, second);
      high_[k] = _mm512_permutex2var_epi8(first, __m512i(Vector<>(even) + 1), second);
    }
  }

  INTEROP_INLINE void write(char* dst, const char* src, int64_t i, bool streamed) const {
    src += i * step_;
    const auto pick = [&](__m512i picked, int k, __m512i line) {
      return _mm512_mask_permutexvar_epi8(picked, in_line_[k], order_, line);
    };
    __m512i bytes = _mm512_permutexvar_epi8(order_, load<__m512i>(src));
    bytes = pick(bytes, 1, load<__m512i>(src + 64));
    if (step_ == 3) {
      bytes = pick(bytes, 2, _mm512_maskz_loadu_epi8(~u64{0} >> 2, src + 128));
    } else {
      bytes = pick(bytes, 2, load<__m512i>(src + 128));
      bytes = pick(bytes, 3, _mm512_maskz_loadu_epi8(~u64{0} >> 3, src + 192));
    }
    const __mmask64 from_128 = _mm512_movepi8_mask(bytes);
    const __mmask64 odd_quarter = _mm512_movepi8_mask(_mm512_add_epi8(bytes, bytes));
    const __mmask64 from_192 = _kand_mask64(from_128, odd_quarter);
    const auto look_up = [&](const __m512i* table) {
      __m512i found = _mm512_permutexvar_epi8(bytes, table[0]);
      found = _mm512_mask_permutexvar_epi8(found, odd_quarter, bytes, table[1]);
      found = _mm512_mask_permutexvar_epi8(found, from_128, bytes, table[2]);
      return _mm512_mask_permutexvar_epi8(found, from_192, bytes, table[3]);
    };
    const __m512i low = look_up(low_), high = look_up(high_);
    put(dst + 2 * i, Halves(_mm512_unpacklo_epi8(low, high)), streamed);
    put(dst + 2 * i + 64, Halves(_mm512_unpackhi_epi8(low, high)), streamed);
  }

  int64_t step_;
  __m512i order_, low_[4], high_[4];
  __mmask64 in_line_[4];  // The pixels that lie in each line of the source, or after it.
};
#endif

}  // namespace
}  // namespace interop::cpu
