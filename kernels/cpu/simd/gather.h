// Kernels that bring rows of a tile into a dense buffer, in destination order. Each reports the
// bytes of those rows to the writer.
#pragma once

#include "cpu/simd/writer.h"

namespace interop::cpu {
namespace {

INTEROP_INLINE bool can_read(const Schedule& s, int64_t begin, int64_t end) {
  return begin >= s.readable.begin && end <= s.readable.end;
}

INTEROP_INLINE bool can_load_row(const Schedule& s, int64_t at) {
  return can_read(s, at + s.row_reads.begin, at + s.row_reads.end);
}

template <class Move>
INTEROP_INLINE void move_row(Move mover, char* out, const char* src, const int64_t* columns,
                             int64_t count) {
  for (; count >= 4; count -= 4, columns += 4, out += 4 * mover.bytes()) {
    for (int k = 0; k < 4; ++k) mover(out + k * mover.bytes(), src + columns[k]);
  }
  for (; count > 0; --count, out += mover.bytes()) mover(out, src + *columns++);
}

// A whole tile that is in the cache, straight to the destination.
__attribute__((noinline)) void move_tile(const Schedule& s, Tile tile) {
  char* const dst = s.dst + tile.dst;
  const char* const src = s.src + tile.src;
  const Row* const rows = s.rows;
  const int64_t *const src_rows = s.src_rows, *const columns = s.src_columns;
  with_mover(s.src_width, [=](auto mover) __attribute__((always_inline)) {
    for (int64_t j = 0; j < tile.rows; ++j)
      move_row(mover, dst + rows[j].dst, src + src_rows[j], columns, tile.columns);
  });
}

// Apart from move_strip, since what a lambda captures is loaded again after each store of bytes.
// It reads a few columns at a time, which uses up each source line.
template <class Move>
__attribute__((noinline)) void move_pieces(Move mover, int64_t width, char* out, int64_t pitch,
                                           const char* src, const int64_t* rows, int64_t row_count,
                                           const int64_t* columns, int64_t count, Writer& writer) {
  int64_t i = 0;
  if (row_count == 1) {
    const char* const from = src + rows[0];
    for (; i + 8 <= count; i += 8) {
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k) mover(out + (i + k) * width, from + columns[i + k]);
      writer.advance(8 * width);
    }
  }
  for (; i + 4 <= count; i += 4) {
    const int64_t a = columns[i], b = columns[i + 1], c = columns[i + 2], d = columns[i + 3];
    for (int64_t j = 0; j < row_count; ++j) {
      char* to = out + j * pitch + i * width;
      const char* from = src + rows[j];
      mover(to, from + a);
      mover(to + width, from + b);
      mover(to + 2 * width, from + c);
      mover(to + 3 * width, from + d);
    }
    writer.advance(4 * width * row_count);
  }
  for (; i < count; ++i) {
    const char* from = src + columns[i];
    for (int64_t j = 0; j < row_count; ++j) mover(out + j * pitch + i * width, from + rows[j]);
    writer.advance(width * row_count);
  }
}

// Moves exactly the pieces asked for.
void move_strip(char* out, int64_t pitch, const char* src, int64_t width, const int64_t* rows,
                int64_t row_count, const int64_t* columns, int64_t count, Writer& writer) {
  with_mover(width, [&](auto mover) {
    move_pieces(mover, width, out, pitch, src, rows, row_count, columns, count, writer);
  });
}

// One move for each piece of under a line, which reads and writes past it. The next column mends
// that.
template <int kBytes = 4>
INTEROP_INLINE void move_strip_loosely(char* out, const char* src, int64_t width,
                                       const int64_t* rows, int64_t row_count,
                                       const int64_t* columns, int64_t count, Writer& writer) {
  if constexpr (kBytes < kLineBytes) {
    if (width > kBytes)
      return move_strip_loosely<2 * kBytes>(out, src, width, rows, row_count, columns, count,
                                            writer);
  }
  const int64_t pitch = count * width, loose = (count - 1) / 4 * 4;
  move_pieces(Mover<kBytes, true>{}, width, out, pitch, src, rows, row_count, columns, loose,
              writer);
  move_strip(out + loose * width, pitch, src, width, rows, row_count, columns + loose,
             count - loose, writer);
}

}  // namespace
}  // namespace interop::cpu
