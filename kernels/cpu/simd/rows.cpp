// Moves and casts rows that may lie anywhere.
#include "cpu/simd/rows.h"

namespace interop::cpu {
namespace {

constexpr int64_t kCastBytes = 512;  // Of the source, between two bursts of prefetches.

// Calls `before_line(offset)` for each whole line that it writes.
template <class BeforeLine>
INTEROP_INLINE void stream_bytes(char* dst, const char* src, int64_t bytes,
                                 BeforeLine before_line) {
  using Part = Vector<kLeastStreamedBytes>;
  int64_t done = smaller(bytes_to_line(dst) % kLeastStreamedBytes, bytes);
  if (done > 0) std::memcpy(dst, src, done);
  for (; phase_of(dst + done) != 0 && done + kLeastStreamedBytes <= bytes; done += sizeof(Part)) {
    stream_vector(dst + done, load<Part>(src + done));
  }
  for (int64_t line = 0; done + kLineBytes <= bytes; done += kLineBytes, line += kLineBytes) {
    before_line(line);
    for (int i = 0; i < kLineBytes; i += kVectorBytes) {
      stream_vector(dst + done + i, load<Vector<>>(src + done + i));
    }
  }
  for (; done + kLeastStreamedBytes <= bytes; done += sizeof(Part)) {
    stream_vector(dst + done, load<Part>(src + done));
  }
  if (done < bytes) std::memcpy(dst + done, src + done, bytes - done);
}

template <class Move>
__attribute__((noinline)) void move_short_rows(Move mover, const Rows rows) {
  for (int64_t i = 0; i < rows.count; ++i) {
    if (rows.lead > 0) {
      __builtin_prefetch(rows.src + rows.src_at[i + rows.lead], 0, 2);
      __builtin_prefetch(rows.dst + rows.dst_at[i + rows.lead], 1, 2);
    }
    mover(rows.dst + rows.dst_at[i], rows.src + rows.src_at[i]);
  }
}

void move_rows(const Rows& shared) {
  const Rows rows = shared;
  const int64_t bytes = rows.length;
  if (bytes < kLineBytes) {
    return with_mover(bytes, [&](auto mover) { move_short_rows(mover, rows); });
  }
  for (int64_t i = 0; i < rows.count; ++i) {
    char* const dst = rows.dst + rows.dst_at[i];
    const char* const src = rows.src + rows.src_at[i];
    const Lookahead ahead(rows, i);
    if (rows.streamed) {
      stream_bytes(dst, src, bytes, [&](int64_t at) { ahead.fetch(at); });
      ahead.fetch(bytes - kLineBytes);
    } else {
      for (int64_t at = 0; at + kLineBytes < bytes; at += kLineBytes) {
        ahead.fetch(at);
        copy_fixed<kLineBytes>(dst + at, src + at);
      }
      ahead.fetch(bytes - kLineBytes);
      copy_fixed<kLineBytes>(dst + bytes - kLineBytes, src + bytes - kLineBytes);
    }
    ahead.fetch(bytes - 1);
  }
}

template <int kWidth>
__attribute__((flatten)) void list_picks_of(int32_t* __restrict offsets, Index index, int64_t first,
                                            int64_t count, int32_t stride) {
  index.width = kWidth;  // So that the loop has no choices left to make.
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<int32_t>(index[first + i]) * stride;
}

void list_picks(int32_t* offsets, Index index, int64_t first, int64_t count, int32_t stride) {
  (index.width == 8 ? list_picks_of<8> : list_picks_of<4>)(offsets, index, first, count, stride);
}

template <int kWidth>
void pick_rows(const Picking& picking) {
  constexpr int kAtOnce = 8;
  const Rows rows = picking.rows;
  const int32_t* const offsets = picking.offsets;
  const int64_t share = rows.row_bytes * kAtOnce / rows.length + (rows.row_bytes > 0);
  for (int64_t row = 0; row < rows.count; ++row) {
    char* const dst = rows.dst + rows.dst_at[row];
    const char* const src = rows.src + rows.src_at[row];
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(src) + rows.shift;
    int64_t i = 0;
    for (int64_t fetched = 0, due = 0; i + kAtOnce <= rows.length; i += kAtOnce) {
      for (due += share; fetched < due; fetched += kLineBytes) prefetch<Level::L2>(ahead, fetched);
#pragma GCC unroll 8
      for (int k = 0; k < kAtOnce; ++k)
        copy_fixed<kWidth>(dst + (i + k) * kWidth, src + offsets[i + k]);
    }
    for (; i < rows.length; ++i) copy_fixed<kWidth>(dst + i * kWidth, src + offsets[i]);
  }
}

void pick(const Picking& picking) {
  static constexpr decltype(&pick) kByWidth[] = {pick_rows<1>, pick_rows<2>, pick_rows<4>,
                                                 pick_rows<8>, pick_rows<16>};
  kByWidth[__builtin_ctz(picking.width)](picking);
}

void cast_rows(const Rows& shared, const Cast& cast) {
  const Rows rows = shared;
  const int64_t src_size = cast.src_size, dst_size = cast.dst_size, step = kCastBytes / src_size;
  alignas(64) char converted[kCastBytes * 16];
  for (int64_t i = 0; i < rows.count; ++i) {
    const Lookahead ahead(rows, i);
    for (int64_t done = 0; done < rows.length; done += step) {
      const int64_t count = smaller(step, rows.length - done);
      char* const dst = rows.dst + rows.dst_at[i] + done * dst_size;
      for (int64_t at = 0; at < count * src_size; at += kLineBytes) {
        ahead.fetch(done * src_size + at);
      }
      run_cast(cast, rows.streamed ? converted : dst, rows.src + rows.src_at[i] + done * src_size,
               count);
      if (rows.streamed) stream_bytes(dst, converted, count * dst_size, [](int64_t) {});
    }
    ahead.fetch(rows.length * src_size - 1);
  }
}

void fence() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace

const RowKernels INTEROP_SET::row_kernels = {move_rows, list_picks,   pick,
                                             cast_rows, find_decoder, fence};

}  // namespace interop::cpu
