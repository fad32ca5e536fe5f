// Gathers a row by byte look-ups that repeat along it.
#pragma once

#include "cpu/simd/gather.h"
#include "cpu/simd/stream.h"

namespace interop::cpu {
namespace {

// One vector whose bytes come from several source vectors.
#if defined(__AVX512VBMI__)
constexpr int kShuffleBytes = 64;
INTEROP_INLINE Vector<64> merge_bytes(Vector<64> merged, Vector<64> window, Vector<64> indices) {
  const __mmask64 taken = ~_mm512_movepi8_mask(__m512i(indices));
  return Vector<64>(
      _mm512_mask_permutexvar_epi8(__m512i(merged), taken, __m512i(indices), __m512i(window)));
}
#elif defined(__SSSE3__)
constexpr int kShuffleBytes = 16;
INTEROP_INLINE Vector<16> merge_bytes(Vector<16> merged, Vector<16> window, Vector<16> indices) {
  return merged | Vector<16>(_mm_shuffle_epi8(__m128i(window), __m128i(indices)));
}
#elif defined(__aarch64__)
constexpr int kShuffleBytes = 16;
INTEROP_INLINE Vector<16> merge_bytes(Vector<16> merged, Vector<16> window, Vector<16> indices) {
  return merged | Vector<16>(vqtbl1q_u8(uint8x16_t(window), uint8x16_t(indices)));
}
#else
constexpr int kShuffleBytes = 0;
#endif

// Writes the same vector of each of `repeats` periods, with kHeld windows' indices in registers.
template <int kHeld, class V>
INTEROP_INLINE void shuffle_vector(char* out, int64_t out_step, const char* src, int64_t src_step,
                                   int64_t repeats, const int64_t* starts,
                                   const unsigned char* indices, int windows) {
  constexpr int kMostHeld = 7;
  if constexpr (kHeld < kMostHeld) {
    if (windows > kHeld) {
      return shuffle_vector<kHeld + 1, V>(out, out_step, src, src_step, repeats, starts, indices,
                                          windows);
    }
  }
  V held[kHeld];
  int64_t held_starts[kHeld];
  for (int k = 0; k < kHeld; ++k) {
    held[k] = load<V>(indices + k * sizeof(V));
    held_starts[k] = starts[k];
  }
#pragma GCC unroll 2
  for (int64_t i = 0; i < repeats; ++i) {
    const char* from = src + i * src_step;
    V merged{};
    for (int k = 0; k < kHeld; ++k)
      merged = merge_bytes(merged, load<V>(from + held_starts[k]), held[k]);
    for (int k = kHeld; kHeld == kMostHeld && k < windows; ++k) {
      merged = merge_bytes(merged, load<V>(from + starts[k]), load<V>(indices + k * sizeof(V)));
    }
    store(out + i * out_step, merged);
  }
}

// Goes through a period's vectors backwards, because the last may spill into the next period.
template <int kBytes = kShuffleBytes>
void shuffle_periods(const Schedule& s, char* out, const char* src, int64_t repeats,
                     Writer& writer) {
  if constexpr (kBytes > 0) {
    using V = Vector<kBytes>;
    const int64_t out_step = s.period * s.src_width, src_step = s.period_step;
    constexpr int64_t kAtOnce = 1024 / kBytes;
    for (int64_t count; repeats > 0;
         repeats -= count, out += count * out_step, src += count * src_step) {
      count = repeats < kAtOnce + kAtOnce / 2 ? repeats : kAtOnce;
      for (int vector = s.vector_count - 1, window = s.window_count; vector >= 0; --vector) {
        const int windows = s.window_counts[vector];
        window -= windows;
        shuffle_vector<1, V>(out + vector * kBytes, out_step, src, src_step, count,
                             s.window_starts + window, s.window_indices + window * kBytes, windows);
        writer.advance(count * smaller(kBytes, out_step - vector * kBytes));
      }
    }
  }
}

// Periods whose vectors would reach outside the source are moved piece by piece.
void shuffle_row(const Schedule& s, char* out, int64_t at, int64_t columns, Writer& writer) {
  const int64_t repeats = (columns + s.period - 1) / s.period;
  const auto is_safe = [&](int64_t i) { return can_load_row(s, at + i * s.period_step); };
  const auto move_period = [&](int64_t i) {
    const int64_t row = at + i * s.period_step;
    move_strip(out + i * s.period * s.src_width, 0, s.src, s.src_width, &row, 1, s.src_columns,
               smaller(s.period, columns - i * s.period), writer);
  };
  int64_t begin = 0, end = repeats;
  for (; begin < end && !is_safe(begin); ++begin) move_period(begin);
  while (begin < end && !is_safe(end - 1)) --end;
  if (begin < end) {
    shuffle_periods(s, out + begin * s.period * s.src_width, s.src + at + begin * s.period_step,
                    end - begin, writer);
  }
  for (; end < repeats; ++end) move_period(end);
}

// This many periods of whole vectors make whole lines.
constexpr int kPeriodsAtOnce = kLineBytes / (kShuffleBytes ? kShuffleBytes : kLineBytes);

// The fewest steps of `bytes` from `address` to the start of a line, or -1 if none lands on one.
INTEROP_INLINE int64_t steps_to_line(const char* address, int64_t bytes) {
  const int twos = __builtin_ctzll(bytes | kLineBytes);
  const int64_t gap = bytes_to_line(address), odd = bytes >> twos;
  if (gap >> twos << twos != gap) return -1;
  const int64_t inverse = odd * (2 - odd * odd);  // Modulo 64, by one step of Newton's method.
  return (gap >> twos) * inverse & ((kLineBytes >> twos) - 1);
}

// Two look-ups side by side, where a vector is twice as wide as one.
#if defined(__AVX2__) && !defined(__AVX512VBMI__)
constexpr int kSideBySide = 2;
INTEROP_INLINE Vector<32> load_sides(const void* const* sides) {
  return Vector<32>(_mm256_set_m128i(load<__m128i>(sides[1]), load<__m128i>(sides[0])));
}
INTEROP_INLINE Vector<32> merge_bytes(Vector<32> merged, Vector<32> window, Vector<32> indices) {
  return merged | Vector<32>(_mm256_shuffle_epi8(__m256i(window), __m256i(indices)));
}
#else
constexpr int kSideBySide = 1;
INTEROP_INLINE Vector<> load_sides(const void* const* sides) { return load<Vector<> >(sides[0]); }
#endif

// Writes periods of kVectors whole vectors to the destination, from the start of a line. With so
// few instructions between one line and the next, this keeps memory as busy as a plain copy does.
// As in Streamer, each line is stored only after the next has been loaded.
template <int kVectors, int kWindows, bool kStreams, class V>
void shuffle_lines(const Schedule& s, char* dst, const char* src, int64_t repeats,
                   Prefetcher& shared_reads, Prefetcher& shared_writes) {
  constexpr int kParts = kLineBytes / sizeof(V);
  int windows[kVectors][kWindows];
  int64_t starts[kVectors][kWindows];
  for (int i = 0, first = 0; i < kVectors; first += s.window_counts[i++]) {
    for (int k = 0; k < kWindows; ++k) {
      windows[i][k] = first + smaller(k, s.window_counts[i] - 1);  // Twice does no harm.
      starts[i][k] = s.window_starts[windows[i][k]];
    }
  }
  V indices[kVectors][kWindows];
  for (int i = 0; i < kVectors; ++i) {
    for (int k = 0; k < kWindows; ++k) {
      const void* sides[kSideBySide];
      for (int side = 0; side < kSideBySide; ++side)
        sides[side] = s.window_indices + windows[(i + side) % kVectors][k] * kShuffleBytes;
      indices[i][k] = load_sides(sides);
    }
  }
  const int64_t src_step = s.period_step;
  Prefetcher reads = shared_reads, writes = shared_writes;
  V line[kParts] = {};
  const auto write_line = [&](char* to) __attribute__((always_inline)) {
    for (int i = 0; i < kParts; ++i)
      kStreams ? stream_vector(to + i * sizeof(V), line[i]) : store(to + i * sizeof(V), line[i]);
  };
  const int64_t bytes = repeats * kVectors * kShuffleBytes;
  for (int64_t done = 0; done < bytes; done += kVectors * kLineBytes) {
    reads.advance(kVectors * kLineBytes);
    if (!kStreams) writes.advance(kVectors * kLineBytes);
#pragma GCC unroll 3
    for (int n = 0; n < kVectors; ++n) {
      V next[kParts] = {};
#pragma GCC unroll 4
      for (int part = 0; part < kParts; ++part) {
        const int first = (n * kParts + part) * kSideBySide % kVectors;
        const char* periods[kSideBySide];
        for (int side = 0; side < kSideBySide; ++side) {
          periods[side] = src;
          if ((first + side) % kVectors == kVectors - 1) src += src_step;
          asm("" : "+r"(src));  // Or GCC keeps an offset for each load, and runs out of registers.
        }
#pragma GCC unroll 8
        for (int k = 0; k < kWindows; ++k) {
          const void* sides[kSideBySide];
          for (int side = 0; side < kSideBySide; ++side)
            sides[side] = periods[side] + starts[(first + side) % kVectors][k];
          next[part] = merge_bytes(next[part], load_sides(sides), indices[first][k]);
        }
      }
      if (n > 0 || done > 0) write_line(dst + done + (n - 1) * kLineBytes);
      for (int part = 0; part < kParts; ++part) line[part] = next[part];
    }
  }
  write_line(dst + bytes - kLineBytes);
  shared_reads = reads;
  if (!kStreams) shared_writes = writes;
}

// Picks the kernel.
template <int kBytes = kShuffleBytes, int kWindows = 1>
INTEROP_INLINE void shuffle_lines(const Schedule& s, char* dst, const char* src, int64_t repeats,
                                  bool streams, Prefetcher& reads, Prefetcher& writes) {
  if constexpr (kBytes > 0 && kWindows <= kMostHeldWindows) {
    if (s.most_windows > kWindows)
      return shuffle_lines<kBytes, kWindows + 1>(s, dst, src, repeats, streams, reads, writes);
    using V = Vector<kBytes * kSideBySide>;
    using Kernel = void (*)(const Schedule&, char*, const char*, int64_t, Prefetcher&, Prefetcher&);
    static constexpr Kernel kKernels[2][2] = {
        {shuffle_lines<1, kWindows, false, V>, shuffle_lines<1, kWindows, true, V>},
        {shuffle_lines<3, kWindows, false, V>, shuffle_lines<3, kWindows, true, V>}};
    kKernels[s.vector_count == 3][streams](s, dst, src, repeats, reads, writes);
  }
}

}  // namespace
}  // namespace interop::cpu
