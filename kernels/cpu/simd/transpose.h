// Transposes in registers: first within each 16-byte lane, then the lanes themselves.
//
// Beyond the cache, reads and writes must never pause. So for each line that a kernel reads, it
// prefetches one that it will read later, and writes out one of the strip before.
#pragma once

#include <type_traits>
#include <utility>

#include "cpu/simd/writer.h"

namespace interop::cpu {
namespace {

// Interleaves the low or the high halves of each kSpan elements of two vectors, kUnit at a time.
template <size_t kSpan, size_t kUnit, bool kHigh, class V, size_t... kIndex>
INTEROP_INLINE V zip(V a, V b, std::index_sequence<kIndex...>) {
  return __builtin_shufflevector(
      a, b,
      (kIndex / kSpan * kSpan + kHigh * kSpan / 2 + kIndex % kSpan / (2 * kUnit) * kUnit +
       kIndex % kUnit + kIndex / kUnit % 2 * sizeof...(kIndex))...);
}

// Transposes the square of units in each span of the vectors. With fewer vectors than a span has
// units, it does only the first rounds of that.
template <size_t kUnit, size_t kSpanUnits = 0, size_t kCount, class V>
INTEROP_INLINE void transpose_units(V (&block)[kCount]) {
  constexpr size_t kSpan = (kSpanUnits ? kSpanUnits : kCount) * kUnit;
  constexpr std::make_index_sequence<sizeof(V) / sizeof block[0][0]> kIndices;
  if constexpr (kCount > 1) {
#pragma GCC unroll 4
    for (size_t round = 1; round < kCount; round *= 2) {
      V next[kCount];
#pragma GCC unroll 8
      for (size_t i = 0; i < kCount / 2; ++i) {
        next[2 * i] = zip<kSpan, kUnit, false>(block[i], block[i + kCount / 2], kIndices);
        next[2 * i + 1] = zip<kSpan, kUnit, true>(block[i], block[i + kCount / 2], kIndices);
      }
#pragma GCC unroll 16
      for (size_t i = 0; i < kCount; ++i) block[i] = next[i];
    }
  }
}

using Lanes = Vector<kVectorBytes, u64>;
constexpr int kLaneCount = kVectorBytes / 16, kVectorsPerLine = kLineBytes / kVectorBytes;

// A line of each column, and two lines to prefetch for each.
struct Columns {
  const char* src;
  const int64_t* offsets;
  uintptr_t next;  // The same columns from here are brought into the L1 cache,
  LineList later;  // and these lines into the L2.

  INTEROP_INLINE Columns from(int64_t first) const {
    return {src, offsets + first, next, {later.base, later.offsets + first}};
  }
};

// The rows whose pieces lie in the `bytes` at each column. Piece `k` of those goes to the row at
// `out + slots[k]`.
struct StripTranspose {
  char* out;
  const int64_t* slots;
  Columns columns;
  int64_t bytes, row_count, column_count;
  // Strips that are alike are done in one call. Each lies this much further on than the last.
  int64_t repeats, out_step, src_step, later_step, later_offsets_step;

  INTEROP_INLINE bool step() {
    if (--repeats == 0) return false;
    out += out_step, columns.src += src_step, columns.next += src_step;
    columns.later.base += later_step, columns.later.offsets += later_offsets_step;
    return true;
  }
};

// A kernel reports its progress to a Pace: a Writer, a RowStreamer, or this.
struct Unpaced {
  INTEROP_INLINE void advance(int64_t) {}
};

// Loads one vector of the line of as many columns as fill a lane, or half of one. With a whole
// lane, lane `l` of `out[i]` is then part of row `l * kCount + i`.
template <class T, class Pace, int kCount>
INTEROP_INLINE void load_lanes(Lanes (&out)[kCount], Columns columns, int vector) {
  Vector<kVectorBytes, T> block[kCount];
  const char* const src = columns.src + vector * kVectorBytes;
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) {
    block[i] = load<Vector<kVectorBytes, T>>(src + columns.offsets[i]);
    if (vector > 0 || std::is_same_v<Pace, Unpaced>) continue;
    prefetch<Level::L1>(columns.next, columns.offsets[i]);
    prefetch<Level::L2>(columns.later.base, columns.later.offsets[i]);
  }
  transpose_units<1, 16 / sizeof(T)>(block);
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) out[i] = Lanes(block[i]);
}

template <int kLane>
INTEROP_INLINE void store_lane(char* out, Lanes lanes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // GCC would permute first, which is slow on Zen.
  if constexpr (kLane == 1) return store(out, _mm256_extracti128_si256(__m256i(lanes), 1));
#endif
  store(out, __builtin_shufflevector(lanes, lanes, 2 * kLane, 2 * kLane + 1));
}

// Lane `l` of `block[i]` goes to the row at `slots[l * kLaneRows + i]`.
template <int kLaneRows, int kLane = 0, int kCount>
INTEROP_INLINE void store_lanes(char* out, const int64_t* slots, const Lanes (&block)[kCount]) {
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) store_lane<kLane>(out + slots[kLane * kLaneRows + i], block[i]);
  if constexpr (kLane + 1 < kLaneCount) store_lanes<kLaneRows, kLane + 1>(out, slots, block);
}

template <int kFirst, class V, size_t... kIndex>
INTEROP_INLINE auto part_of_vector(V whole, std::index_sequence<kIndex...>) {
  return __builtin_shufflevector(whole, whole, kFirst + kIndex...);
}

// The second half of a transpose: lane `l` of each vector makes up the row at `slots[l * kCount]`.
template <int kCount, int kGroups>
INTEROP_INLINE void store_rows(char* out, const int64_t* slots, Lanes (&lanes)[kGroups]) {
  transpose_units<2>(lanes);
  for (int l = 0; l < kGroups; ++l) {
    if constexpr (kGroups == kLaneCount) {
      store(out + slots[l * kCount], lanes[l]);
    } else {
      constexpr std::make_index_sequence<kLaneCount> kHalf;
      store(out + slots[l * kCount], part_of_vector<0>(lanes[l], kHalf));
      store(out + slots[(l + kGroups) * kCount], part_of_vector<kLaneCount>(lanes[l], kHalf));
    }
  }
}

// Sixteen columns of bytes, eight at a time.
template <int kVectors, class Pace>
INTEROP_INLINE void transpose_bytes(char* out, const int64_t* slots, Columns columns, int64_t work,
                                    Pace& pace) {
  Lanes halves[2][kVectors][8];
#pragma GCC unroll 1
  for (int half = 0; half < 2; ++half) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      load_lanes<u8, Pace>(halves[half][v], columns.from(8 * half), v);
      asm volatile("" : : "r"(halves) : "memory");  // Or GCC loads them all first, and spills.
    }
    pace.advance(work / 4);
  }
#pragma GCC unroll 1
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      Lanes pair[2] = {halves[0][v][i], halves[1][v][i]};
      transpose_units<1>(pair);
      store_lanes<16>(out, slots + v * kVectorBytes + 2 * i, pair);
    }
    pace.advance(work / (2 * kVectors));
  }
}

// As many columns as fill kGroups lanes, by the rows that kVectors vectors from each hold.
template <class T, int kVectors, int kGroups, class Pace>
INTEROP_INLINE void transpose_block(char* out, const int64_t* slots, Columns columns, int64_t work,
                                    Pace& pace) {
  constexpr int kCount = 16 / sizeof(T), kRows = kVectorBytes / sizeof(T);
  // Or GCC works out the address of each entry beforehand, and keeps them all on the stack.
  asm volatile("" : "+r"(slots), "+r"(columns.offsets), "+r"(out));
  Lanes groups[kGroups][kCount];
  const auto store_part = [&](int i) __attribute__((always_inline)) {
    Lanes lanes[kGroups];
    for (int g = 0; g < kGroups; ++g) lanes[g] = groups[g][i];
    store_rows<kCount>(out, slots + i, lanes);
  };
  if constexpr (kGroups == 1 && kCount == 16 && kVectors > 1) {
    transpose_bytes<kVectors>(out, slots, columns, work, pace);
  } else if constexpr (kGroups == 1) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v, slots += kRows) {
      load_lanes<T, Pace>(groups[0], columns, v);
      store_lanes<kCount>(out, slots, groups[0]);
      if (kCount == 8 && kVectors == 2) pace.advance(work / 2);
    }
    if (kCount != 8 || kVectors != 2) pace.advance(work);
  } else if constexpr (kGroups * kCount <= kVectorBytes / 4) {  // It fits the registers.
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v, slots += kRows) {
#pragma GCC unroll 4
      for (int g = 0; g < kGroups; ++g) load_lanes<T, Pace>(groups[g], columns.from(g * kCount), v);
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) store_part(i);
    }
    pace.advance(work);
  } else {
    work /= kVectors;
    const int64_t share = work * 3 / (4 * kGroups), rest = (work - kGroups * share + 1) / 2;
#pragma GCC unroll 1
    for (int v = 0; v < kVectors; ++v, slots += kRows) {
#pragma GCC unroll 1
      for (int g = 0; g < kGroups; ++g) {
        load_lanes<T, Pace>(groups[g], columns.from(g * kCount), v);
        pace.advance(share);
      }
#pragma GCC unroll 1
      for (int first = 0; first < kCount; first += kCount / 2) {
#pragma GCC unroll 8
        for (int i = 0; i < kCount / 2; ++i) store_part(first + i);
        pace.advance(rest);
      }
    }
  }
}

// The columns from `done` on, in blocks that are as wide as they can be. The last steps back over
// some that are done, if that is less work than narrower blocks would be.
template <class T, int kVectors, int kGroups, class Pace>
INTEROP_INLINE void transpose_columns(const StripTranspose& strip, int64_t done, Pace& pace) {
  constexpr int kSide = kGroups * 16 / sizeof(T), kLeftOver = kGroups > 1 ? kSide / 2 : 0;
  const int64_t count = strip.column_count, work = kSide * sizeof(T) * strip.row_count;
  for (; count >= kSide && count - done > kLeftOver; done += kSide) {
    const int64_t first = smaller(done, count - kSide);
    transpose_block<T, kVectors, kGroups>(strip.out + first * sizeof(T), strip.slots,
                                          strip.columns.from(first), work, pace);
  }
  if constexpr (kGroups > 1) {
    if (done < count) transpose_columns<T, kVectors, kGroups / 2>(strip, done, pace);
  }
}

// One lane's length from each of kLanes columns that are kCount apart.
template <int kLanes, int kCount>
INTEROP_INLINE Vector<16 * kLanes, u64> load_across(const char* src, const int64_t* columns) {
  if constexpr (kLanes == 1) {
    return load<Vector<16, u64>>(src + columns[0]);
#if defined(__AVX512F__)
  } else if constexpr (kLanes == 4) {
    auto lanes = _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(src + columns[0]));
    for (int l = 1; l < 4; ++l)
      lanes =
          _mm512_mask_broadcast_i32x4(lanes, 15 << 4 * l, load<__m128i>(src + columns[l * kCount]));
    return Vector<64, u64>(lanes);
#endif
#if defined(__AVX2__)
  } else {
    return Vector<32, u64>(
        _mm256_set_m128i(load<__m128i>(src + columns[kCount]), load<__m128i>(src + columns[0])));
#endif
  }
}

// For a few rows, which would leave whole vectors mostly empty. Each lane has columns of its own.
template <class T, int kLanes = kLaneCount>
INTEROP_INLINE void transpose_few_rows(const StripTranspose& strip, Writer& writer) {
  constexpr int kCount = 16 / sizeof(T), kSide = kCount * kLanes;
  char* const out = strip.out;
  const int64_t count = strip.column_count;
  if constexpr (kLanes > 1) {
    if (count < kSide) return transpose_few_rows<T, kLanes / 2>(strip, writer);
  }
  for (int64_t done = 0; done < count; done += kSide) {
    const int64_t first = smaller(done, count - kSide);
    for (int64_t at = 0; at < strip.bytes; at += 16) {
      const int64_t *from = strip.columns.offsets + first, *to = strip.slots + at / sizeof(T);
      asm volatile("" : "+r"(from), "+r"(to));  // As in transpose_block.
      Vector<16 * kLanes, T> block[kCount];
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) {
        block[i] =
            Vector<16 * kLanes, T>(load_across<kLanes, kCount>(strip.columns.src + at, from + i));
      }
      transpose_units<1>(block);
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) store(out + first * sizeof(T) + to[i], block[i]);
    }
    writer.advance((first + kSide - done) * sizeof(T) * strip.row_count);
  }
}

template <class T, int kVectors, int kGroups, class Pace>
INTEROP_INLINE void transpose_repeats(StripTranspose strip, Pace& pace) {
  do transpose_columns<T, kVectors, kGroups>(strip, 0, pace);
  while (strip.step());
}

// Reads whole vectors, and needs enough columns to fill a lane.
template <class T>
void transpose_strips(const StripTranspose& strip, bool is_cached, Writer& writer) {
  // The L1 cache has only eight places for lines that are a power of two apart. So where a line
  // takes several loads, a block beyond the cache finishes with eight columns before it starts on
  // others.
  constexpr int kGroups = kVectorsPerLine > 1 && sizeof(T) < 4 ? 1 : kLaneCount;
  if (kLaneCount > 1 && strip.bytes <= kVectorBytes / 2) {
    StripTranspose each = strip;
    do transpose_few_rows<T>(each, writer);
    while (each.step());
  } else if (kVectorsPerLine > 1 && strip.bytes <= kLineBytes / 2) {
    transpose_repeats<T, (kVectorsPerLine + 1) / 2, kLaneCount>(strip, writer);
  } else if (is_cached) {
    Unpaced unpaced;
    transpose_repeats<T, kVectorsPerLine, kLaneCount>(strip, unpaced);
  } else if (writer.streams_rows()) {
    RowStreamer rows = writer.row_streamer();
    transpose_repeats<T, kVectorsPerLine, kGroups>(strip, rows);
    writer.resume(rows);
  } else {
    transpose_repeats<T, kVectorsPerLine, kGroups>(strip, writer);
  }
}

}  // namespace
}  // namespace interop::cpu
