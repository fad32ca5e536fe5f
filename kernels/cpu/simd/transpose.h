// Transposes in registers: first within each 16-byte lane, then the lanes themselves.
#pragma once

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

// Transposes the square of units in each span of the vectors.
template <size_t kUnit, size_t kCount, class V>
INTEROP_INLINE void transpose_units(V (&block)[kCount]) {
  constexpr std::make_index_sequence<sizeof(V) / sizeof block[0][0]> kIndices;
  if constexpr (kCount > 1) {
#pragma GCC unroll 4
    for (size_t round = 1; round < kCount; round *= 2) {
      V next[kCount];
#pragma GCC unroll 8
      for (size_t i = 0; i < kCount / 2; ++i) {
        next[2 * i] = zip<kCount * kUnit, kUnit, false>(block[i], block[i + kCount / 2], kIndices);
        next[2 * i + 1] =
            zip<kCount * kUnit, kUnit, true>(block[i], block[i + kCount / 2], kIndices);
      }
#pragma GCC unroll 16
      for (size_t i = 0; i < kCount; ++i) block[i] = next[i];
    }
  }
}

// Loads a vector from as many columns as fill a lane. Lane `l` of `out[i]` is then part of row
// `l * kCount + i`.
template <class T, int kBytes, int kCount>
INTEROP_INLINE void load_lanes(Vector<kBytes, u64> (&out)[kCount], const char* src, uintptr_t ahead,
                               const int64_t* columns) {
  Vector<kBytes, T> block[kCount];
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) {
    block[i] = load<Vector<kBytes, T>>(src + columns[i]);
    __builtin_prefetch(reinterpret_cast<const char*>(ahead + columns[i]), 0, 2);
  }
  transpose_units<1>(block);
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) out[i] = Vector<kBytes, u64>(block[i]);
}

template <int kLane = 0, int kCount, class V>
INTEROP_INLINE void store_lanes(char* out, const int64_t* slots, const V (&block)[kCount]) {
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) {
    store(out + slots[kLane * kCount + i],
          __builtin_shufflevector(block[i], block[i], 2 * kLane, 2 * kLane + 1));
  }
  if constexpr (kLane + 1 < sizeof(V) / 16) store_lanes<kLane + 1>(out, slots, block);
}

// The rows whose pieces lie in the `bytes` at each column. Piece `k` of those goes to the row at
// `out + slots[k]`.
struct StripTranspose {
  char* out;
  const int64_t* slots;
  const char* src;
  uintptr_t ahead;  // The same columns from here are prefetched.
  int64_t bytes;
  int64_t row_count;
  const int64_t* columns;
  int64_t column_count;
};

template <int kFirst, class V, size_t... kIndex>
INTEROP_INLINE auto part_of_vector(V whole, std::index_sequence<kIndex...>) {
  return __builtin_shufflevector(whole, whole, kFirst + kIndex...);
}

// The second half of a transpose: lane `l` of each vector makes up the row at `slots[l * kCount]`.
template <int kCount, class V, int kGroups>
INTEROP_INLINE void store_rows(char* out, const int64_t* slots, V (&lanes)[kGroups]) {
  constexpr int kLanes = sizeof(V) / 16;
  transpose_units<2>(lanes);
  for (int l = 0; l < kGroups; ++l) {
    if constexpr (kGroups == kLanes) {
      store(out + slots[l * kCount], lanes[l]);
    } else {
      constexpr std::make_index_sequence<kLanes> kHalf;
      store(out + slots[l * kCount], part_of_vector<0>(lanes[l], kHalf));
      store(out + slots[(l + kGroups) * kCount], part_of_vector<kLanes>(lanes[l], kHalf));
    }
  }
}

// As many columns as fill kGroups lanes, by the rows that one vector from each holds.
template <class T, int kBytes, int kGroups>
INTEROP_INLINE void transpose_block(char* out, const int64_t* slots, const char* src,
                                    uintptr_t ahead, const int64_t* columns, int64_t work,
                                    Writer& writer) {
  using V = Vector<kBytes, u64>;
  constexpr int kCount = 16 / sizeof(T);
  // Or GCC works out the address of each entry beforehand, and keeps them all on the stack.
  asm volatile("" : "+r"(slots), "+r"(columns), "+r"(out));
  V groups[kGroups][kCount];
  const auto store_part = [&](int i) __attribute__((always_inline)) {
    V lanes[kGroups];
    for (int g = 0; g < kGroups; ++g) lanes[g] = groups[g][i];
    store_rows<kCount>(out, slots + i, lanes);
  };
  if constexpr (kGroups == 1) {
    load_lanes<T, kBytes>(groups[0], src, ahead, columns);
    store_lanes(out, slots, groups[0]);
    writer.advance(work);
  } else if constexpr (kGroups * kCount <= kVectorBytes / 4) {  // It fits the registers.
#pragma GCC unroll 4
    for (int g = 0; g < kGroups; ++g)
      load_lanes<T, kBytes>(groups[g], src, ahead, columns + g * kCount);
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) store_part(i);
    writer.advance(work);
  } else {
    const int64_t share = work * 3 / (4 * kGroups), rest = (work - kGroups * share + 1) / 2;
#pragma GCC unroll 1
    for (int g = 0; g < kGroups; ++g) {
      load_lanes<T, kBytes>(groups[g], src, ahead, columns + g * kCount);
      writer.advance(share);
    }
#pragma GCC unroll 1
    for (int first = 0; first < kCount; first += kCount / 2) {
#pragma GCC unroll 8
      for (int i = 0; i < kCount / 2; ++i) store_part(first + i);
      writer.advance(rest);
    }
  }
}

// The columns from `done` on, in blocks that are as wide as they can be. The last steps back over
// some that are done, if that is less work than narrower blocks would be.
template <class T, int kBytes, int kGroups = kBytes / 16>
INTEROP_INLINE void transpose_columns(const StripTranspose& strip, int64_t done, Writer& writer) {
  constexpr int kSide = kGroups * 16 / sizeof(T);
  const auto [out, slots, src, ahead, bytes, row_count, columns, count] = strip;
  for (; count >= kSide && count - done > (kGroups > 1 ? kSide / 2 : 0); done += kSide) {
    const int64_t first = smaller(done, count - kSide);
    const int64_t work = (first + kSide - done) * sizeof(T) * row_count >> (bytes > kBytes);
    for (int at = 0; at < bytes; at += kBytes) {
      transpose_block<T, kBytes, kGroups>(out + first * sizeof(T), slots + at / sizeof(T), src + at,
                                          ahead + at, columns + first, work >> (bytes > 2 * kBytes),
                                          writer);
    }
  }
  if constexpr (kGroups > 1) {
    if (done < count) transpose_columns<T, kBytes, kGroups / 2>(strip, done, writer);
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
template <class T, int kLanes = kVectorBytes / 16>
INTEROP_INLINE void transpose_few_rows(const StripTranspose& strip, Writer& writer) {
  constexpr int kCount = 16 / sizeof(T), kSide = kCount * kLanes;
  const auto [out, slots, src, ahead, bytes, row_count, columns, count] = strip;
  if constexpr (kLanes > 1) {
    if (count < kSide) return transpose_few_rows<T, kLanes / 2>(strip, writer);
  }
  for (int64_t done = 0; done < count; done += kSide) {
    const int64_t first = smaller(done, count - kSide);
    for (int64_t at = 0; at < bytes; at += 16) {
      const int64_t *from = columns + first, *to = slots + at / sizeof(T);
      asm volatile("" : "+r"(from), "+r"(to));  // As in transpose_block.
      Vector<16 * kLanes, T> block[kCount];
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i)
        block[i] = Vector<16 * kLanes, T>(load_across<kLanes, kCount>(src + at, from + i));
      transpose_units<1>(block);
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) store(out + first * sizeof(T) + to[i], block[i]);
    }
    writer.advance((first + kSide - done) * sizeof(T) * row_count);
  }
}

// Reads whole vectors, and needs enough columns to fill a lane.
template <class T>
void transpose_strip(const StripTranspose& strip, Writer& writer) {
  if constexpr (kVectorBytes > 16) {
    if (strip.bytes <= kVectorBytes / 2) return transpose_few_rows<T>(strip, writer);
  }
  transpose_columns<T, kVectorBytes>(strip, 0, writer);
}

}  // namespace
}  // namespace interop::cpu
