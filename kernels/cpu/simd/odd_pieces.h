// Transposes pieces of 3, 5, 6 or 7 bytes, such as pixels. Each is padded to a power of two as it
// is loaded, and the padding is dropped again before the store.
#pragma once

#include "cpu/simd/transpose.h"

namespace interop::cpu {
namespace {

#if defined(__AVX2__) || defined(__aarch64__)
#if defined(__AVX2__)
constexpr int kOddLanes = 2;
INTEROP_INLINE Vector<32> load_odd_lanes(const char* low, const char* high) {
  return Vector<32>(_mm256_set_m128i(load<__m128i>(high), load<__m128i>(low)));
}
INTEROP_INLINE Vector<32> look_up(Vector<32> bytes, Vector<32> indices) {
  return Vector<32>(_mm256_shuffle_epi8(__m256i(bytes), __m256i(indices)));
}
#else
constexpr int kOddLanes = 1;
INTEROP_INLINE Vector<16> load_odd_lanes(const char* low, const char*) {
  return load<Vector<16> >(low);
}
INTEROP_INLINE Vector<16> look_up(Vector<16> bytes, Vector<16> indices) {
  return Vector<16>(vqtbl1q_u8(uint8x16_t(bytes), uint8x16_t(indices)));
}
#endif

template <int kWidth>
struct OddPieces {
  using Padded = Unsigned<kWidth == 3 ? 4 : 8>;
  using V = Vector<16 * kOddLanes>;
  static constexpr int kCount = 16 / sizeof(Padded), kLaneBytes = kCount * kWidth;
  static constexpr int kSide = kCount * kOddLanes;

  struct Indices {
    // `exact` has the first eight bytes of a lane's pieces, and then the last eight.
    u8 pad[sizeof(V)], loose[sizeof(V)], exact[sizeof(V)];
  };
  static constexpr Indices kIndices = [] {
    Indices table{};
    constexpr int kPadded = sizeof(Padded);
    for (int i = 0; i < int{sizeof(V)}; ++i) {
      const int at = i % 16, from_end = at < 8 ? at : at - 16 + kLaneBytes;
      table.pad[i] = at / kPadded * kWidth + at % kPadded;
      table.loose[i] = at / kWidth * kPadded + at % kWidth;
      table.exact[i] = from_end / kWidth * kPadded + from_end % kWidth;
    }
    return table;
  }();

  // Unless it is exact, each store runs over into the next columns.
  template <bool kExact>
  static INTEROP_INLINE void store_row(char* out, V padded) {
    const auto halves =
        Vector<sizeof(V), u64>(look_up(padded, load<V>(kExact ? kIndices.exact : kIndices.loose)));
    if constexpr (kExact) {
      for (int l = 0; l < kOddLanes; ++l) {
        store(out + l * kLaneBytes, halves[2 * l]);
        store(out + (l + 1) * kLaneBytes - 8, halves[2 * l + 1]);
      }
#if defined(__AVX2__)
    } else if constexpr (kLaneBytes == 12) {
      store(out, _mm256_permutevar8x32_epi32(__m256i(halves),
                                             _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 7, 7)));
    } else {
      store(out, _mm256_castsi256_si128(__m256i(halves)));
      store(out + kLaneBytes, _mm256_extracti128_si256(__m256i(halves), 1));
#else
    } else {
      store(out, halves);
#endif
    }
  }

  template <bool kExact>
  static INTEROP_INLINE void transpose(char* out, int64_t pitch, const char* src, int64_t row_count,
                                       const int64_t* columns) {
    int64_t at[kSide];
    for (int i = 0; i < kSide; ++i) at[i] = columns[i];
    const V pad = load<V>(kIndices.pad);
    for (int64_t next = 0; next < row_count; next += kCount) {
      const int64_t row = smaller(next, row_count - kCount);
      const char* const from = src + row * kWidth;
      Vector<sizeof(V), Padded> block[kCount];
      for (int i = 0; i < kCount; ++i) {
        block[i] = Vector<sizeof(V), Padded>(
            look_up(load_odd_lanes(from + at[i], from + at[kSide - kCount + i]), pad));
      }
      transpose_units<1>(block);
      for (int i = 0; i < kCount; ++i) store_row<kExact>(out + (row + i) * pitch, V(block[i]));
    }
  }

  static bool transpose_strip(char* out, const char* src, const int64_t* rows, int64_t row_count,
                              const int64_t* columns, int64_t count, Writer& writer) {
    if (row_count < kCount || count < kSide) return false;
    int64_t pitch = count * kWidth;
    const bool runs_back = rows[1] < rows[0];
    src += rows[runs_back ? row_count - 1 : 0];
    if (runs_back) out += (row_count - 1) * pitch, pitch = -pitch;
    for (int64_t done = 0; done < count; done += kSide) {
      if ((count - done - kSide) * kWidth >= 8) {
        transpose<false>(out + done * kWidth, pitch, src, row_count, columns + done);
      } else {
        const int64_t first = smaller(done, count - kSide);
        transpose<true>(out + first * kWidth, pitch, src, row_count, columns + first);
      }
      writer.advance(kSide * kWidth * row_count);
    }
    return true;
  }
};

// For rows that lie end to end in the source, in either order. It reads a lane's length from each
// piece. False, with nothing done, for another width or too small a strip.
INTEROP_INLINE bool transpose_odd_pieces(char* out, const char* src, int64_t width,
                                         const int64_t* rows, int64_t row_count,
                                         const int64_t* columns, int64_t count, Writer& writer) {
  static constexpr decltype(&OddPieces<3>::transpose_strip) kKernels[] = {
      OddPieces<3>::transpose_strip, nullptr, OddPieces<5>::transpose_strip,
      OddPieces<6>::transpose_strip, OddPieces<7>::transpose_strip};
  return width < 8 && kKernels[width - 3](out, src, rows, row_count, columns, count, writer);
}
#else
INTEROP_INLINE bool transpose_odd_pieces(char*, const char*, int64_t, const int64_t*, int64_t,
                                         const int64_t*, int64_t, Writer&) {
  return false;
}
#endif

}  // namespace
}  // namespace interop::cpu
