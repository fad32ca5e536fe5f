// Writes that bypass the cache. They pay only for whole lines, so the unfinished line at the end of
// a run is carried until the run that continues it arrives.
#pragma once

#include "cpu/simd/prefetch.h"

namespace interop::cpu {
namespace {

template <class V>
INTEROP_INLINE void stream_vector(char* dst, V value) {
#if defined(__x86_64__)
  if constexpr (sizeof(V) == 16) _mm_stream_si128(reinterpret_cast<__m128i*>(dst), __m128i(value));
  if constexpr (sizeof(V) == 32)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(dst), __m256i(value));
  if constexpr (sizeof(V) == 64)
    _mm512_stream_si512(reinterpret_cast<__m512i*>(dst), __m512i(value));
#else
  store(dst, value);  // Arm cores notice whole-line writes and stop caching them by themselves.
#endif
}

template <int kLines>
INTEROP_INLINE void stream_lines(char* dst, const char* data) {
#pragma GCC unroll 16
  for (int i = 0; i < kLines * kLineBytes; i += kVectorBytes)
    stream_vector(dst + i, load<Vector<>>(data + i));
}

INTEROP_INLINE int64_t phase_of(const char* address) {
  return reinterpret_cast<uintptr_t>(address) % kLineBytes;
}

// Zero at the start of a line.
INTEROP_INLINE int64_t bytes_to_line(const char* address) {
  return -phase_of(address) & (kLineBytes - 1);
}

// Exactly `bytes`, from none to a line.
INTEROP_INLINE void copy_short(char* dst, const char* src, int64_t bytes) {
#if defined(__AVX512BW__)
  const __mmask64 mask = _bzhi_u64(~u64{0}, bytes);
  _mm512_mask_storeu_epi8(dst, mask, _mm512_maskz_loadu_epi8(mask, src));
#else
  if (bytes > 0) with_mover(bytes, [=](auto mover) { mover(dst, src); });
#endif
}

// Of the line at `data`, all from `phase` on; before that, `line`'s bytes.
INTEROP_INLINE Vector<> splice(const char* line, const char* data, int64_t phase, int at) {
#if defined(__AVX512BW__)
  return Vector<>(
      _mm512_mask_blend_epi8(~u64{0} << phase, load<__m512i>(line + at), load<__m512i>(data + at)));
#else
  constexpr u64 kSet = ~u64{0};
  static constexpr u64 kEdge[16] = {kSet, kSet, kSet, kSet, kSet, kSet, kSet, kSet};
  const auto kept = load<Vector<>>(reinterpret_cast<const char*>(kEdge) + kLineBytes - phase + at);
  return (load<Vector<>>(line + at) & kept) | (load<Vector<>>(data + at) & ~kept);
#endif
}

class Streamer {
 public:
  Streamer(char* scratch, int count)
      : lines_(scratch),
        ends_(reinterpret_cast<uintptr_t*>(scratch + count * kLineBytes)),
        count_(count) {
    for (int i = 0; i < count; ++i) set_end(i, nullptr);
  }

  // A run that continues none starts with a partial line, and leaves one behind. Plain stores to
  // those would wait for memory one at a time, and hold up all later stores.
  // Carries are numbered as their first rows come; takes and returns how many have come so far.
  INTEROP_INLINE int fetch_edges(const char* dst, const Row* row, int64_t count, int seen) const {
    for (const Row* end = row + count; row < end && seen < count_; row += row->adjacent) {
      if (row->carry != seen) continue;
      const char *start = dst + row->dst, *unfinished = end_of(seen++);
      if (start == unfinished) continue;
      if (phase_of(start) != 0) __builtin_prefetch(start, 1, 2);
      if (phase_of(unfinished) != 0) __builtin_prefetch(unfinished, 1, 2);
    }
    return seen;
  }

  void finish() const {
    for (int i = 0; i < count_; ++i) flush(i);
#if defined(__x86_64__)
    if (count_ > 0) _mm_sfence();
#endif
  }

  // Reads up to a line's length on either side of the data.
  INTEROP_INLINE void write_run(int64_t carry, char* dst, const char* data, int64_t bytes) const {
    if ((phase_of(dst) | bytes % kLineBytes) == 0) {
      for (int64_t i = 0; i < bytes; i += kLineBytes) stream_lines<1>(dst + i, data + i);
      return;
    }
    char* const carried = lines_ + carry * kLineBytes;
    char* const end = dst + bytes;
    int64_t phase = phase_of(dst);
    if (__builtin_expect(end_of(carry) != dst, false)) {
      flush(carry);
      if (phase != 0) {
        const int64_t head = kLineBytes - phase;
        copy_short(dst, data, smaller(head, bytes));
        set_end(carry, nullptr);
        if (bytes < head) return;
        dst += head, data += head, phase = 0;
      }
    }
    set_end(carry, end);
    dst -= phase, data -= phase;
    Vector<> line[kVectors];
    for (int i = 0; i < kVectors; ++i) line[i] = splice(carried, data, phase, i * kVectorBytes);
    for (const char* const last = end - kLineBytes; dst <= last; dst += kLineBytes) {
      data += kLineBytes;
      for (int i = 0; i < kVectors; ++i) {
        stream_vector(dst + i * kVectorBytes, line[i]);
        line[i] = load<Vector<>>(data + i * kVectorBytes);
      }
    }
    for (int i = 0; i < kVectors; ++i) store(carried + i * kVectorBytes, line[i]);
  }

  // write_run for at least a line's length, in the fewest instructions.
  INTEROP_INLINE void write_row(int64_t carry, char* dst, const char* data, int64_t bytes) const {
    char* const end = dst + bytes;
    if ((phase_of(dst) | phase_of(end)) != 0) {
      if (__builtin_expect(end_of(carry) != dst, false))
        return start_run(*this, carry, dst, data, bytes);
      set_end(carry, end);
      char* const carried = lines_ + carry * kLineBytes;
      __builtin_prefetch(carried + 8 * kLineBytes);
      const int64_t phase = phase_of(dst);
      dst -= phase, data -= phase;
      bytes = (bytes + phase) & -kLineBytes;
      for (int i = 0; i < kLineBytes; i += kVectorBytes)
        stream_vector(dst + i, splice(carried, data, phase, i));
      copy_fixed<kLineBytes>(carried, data + bytes);
    } else {
      stream_lines<1>(dst, data);
    }
#pragma GCC unroll 1
    for (int64_t i = kLineBytes; i < bytes; i += kLineBytes) stream_lines<1>(dst + i, data + i);
  }

  // Loads keep ahead of stores. One that follows a streamed store to the same place in another page
  // is taken to depend on it, and waits.
  INTEROP_INLINE void write_long_run(int64_t carry, char* dst, const char* data, int64_t bytes,
                                     Prefetcher& prefetcher) const {
    constexpr int kBlockBytes = 2 * kLineBytes, kCount = kBlockBytes / kVectorBytes;
    if (bytes > kShortRunBytes) {
      const int64_t head = bytes_to_line(dst);
      if (head > 0) write_run(carry, dst, data, head);
      dst += head, data += head, bytes -= head;
      Vector<> block[kCount];
      for (int i = 0; i < kCount; ++i) block[i] = load<Vector<>>(data + i * kVectorBytes);
      for (; bytes >= 2 * kBlockBytes; dst += kBlockBytes, bytes -= kBlockBytes) {
        prefetcher.advance(kBlockBytes);
        data += kBlockBytes;
        for (int i = 0; i < kCount; ++i) {
          const auto next = load<Vector<>>(data + i * kVectorBytes);
          stream_vector(dst + i * kVectorBytes, block[i]);
          block[i] = next;
        }
      }
      prefetcher.advance(head);
    }
    prefetcher.advance(bytes);
    write_run(carry, dst, data, bytes);
  }

 private:
  static constexpr int64_t kShortRunBytes = 8 * kLineBytes;
  static constexpr int kVectors = kLineBytes / kVectorBytes;

  // Takes a copy, so that the caller's can stay in registers.
  static __attribute__((noinline)) void start_run(const Streamer self, int64_t carry, char* dst,
                                                  const char* data, int64_t bytes) {
    self.write_run(carry, dst, data, bytes);
  }

  // They are kept inverted. Some processors prefetch whatever looks like a table of pointers, and a
  // line that is streamed to must then be read from memory and thrown out again.
  INTEROP_INLINE char* end_of(int64_t carry) const {
    return reinterpret_cast<char*>(~ends_[carry]);
  }
  INTEROP_INLINE void set_end(int64_t carry, char* end) const {
    ends_[carry] = ~reinterpret_cast<uintptr_t>(end);
  }

  INTEROP_INLINE void flush(int64_t carry) const {
    char* const end = end_of(carry);
    if (const int64_t phase = phase_of(end))
      copy_short(end - phase, lines_ + carry * kLineBytes, phase);
  }

  // For each carry: where its last run ended, or null, and the bytes of that line before there.
  char* lines_;
  uintptr_t* ends_;
  int count_;
};

}  // namespace
}  // namespace interop::cpu
