// Makes rows of columns that lie in separate arrays.
#pragma once

#include "cpu/simd/stream.h"
#include "cpu/simd/transpose.h"

namespace interop::cpu {
namespace {

constexpr int64_t kColumnLeadBytes = 512;  // How far a prefetch runs ahead in each column.

// The compiler turns this into shuffles, for too few columns to fill a lane.
template <class T, int kCount>
void interleave_few(char* __restrict out, const char* const* columns, int64_t rows) {
  const char* from[kCount];
  for (int k = 0; k < kCount; ++k) from[k] = columns[k];
  for (int64_t row = 0; row < rows; ++row) {
    for (int k = 0; k < kCount; ++k) {
      store(out + (row * kCount + k) * sizeof(T), load<T>(from[k] + row * sizeof(T)));
    }
  }
}

// As many columns as fill a lane, and as many rows as fill a vector.
template <class T, size_t... kLane>
INTEROP_INLINE void interleave_tile(char* out, int64_t pitch, const char* const* columns,
                                    int64_t offset, std::index_sequence<kLane...>) {
  constexpr int kCount = 16 / sizeof(T);
  Vector<kVectorBytes, T> tile[kCount];
#pragma GCC unroll 16
  for (int k = 0; k < kCount; ++k) {
    __builtin_prefetch(columns[k] + offset + kColumnLeadBytes);
    tile[k] = load<Vector<kVectorBytes, T>>(columns[k] + offset);
  }
  transpose_units<1>(tile);
#pragma GCC unroll 16
  for (int k = 0; k < kCount; ++k) {
    const auto lanes = Vector<kVectorBytes, u64>(tile[k]);
    (store(out + (kLane * kCount + k) * pitch,
           __builtin_shufflevector(lanes, lanes, 2 * kLane, 2 * kLane + 1)),
     ...);
  }
}

// Returns how many rows it has made.
template <class T>
int64_t interleave_vectors(char* out, int64_t pitch, const char* const* columns, int count,
                           int64_t rows) {
  constexpr int kCount = 16 / sizeof(T), kRows = kVectorBytes / sizeof(T);
  if (count < kCount) {
    if (count > 4 || pitch != count * int64_t{sizeof(T)}) return 0;
    if (count == 2) interleave_few<T, 2>(out, columns, rows);
    if (count == 3) interleave_few<T, 3>(out, columns, rows);
    if (count == 4) interleave_few<T, 4>(out, columns, rows);
    return rows;
  }
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) {
    for (int done = 0; done < count; done += kCount) {
      const int64_t first = smaller(done, count - kCount);  // The last tile may step back.
      interleave_tile<T>(out + row * pitch + first * sizeof(T), pitch, columns + first,
                         row * sizeof(T), std::make_index_sequence<kVectorBytes / 16>());
    }
  }
  return row;
}

void interleave(char* out, int64_t pitch, const char* const* columns, int count, int64_t rows,
                int64_t size) {
  const int64_t done = size == 1   ? interleave_vectors<u8>(out, pitch, columns, count, rows)
                       : size == 2 ? interleave_vectors<u16>(out, pitch, columns, count, rows)
                       : size == 4 ? interleave_vectors<u32>(out, pitch, columns, count, rows)
                       : size == 8 ? interleave_vectors<u64>(out, pitch, columns, count, rows)
                                   : 0;
  if (done == rows) return;
  with_mover(size, [=](auto mover) {
    for (int k = 0; k < count; ++k) {
      const char* const column = columns[k];
      for (int64_t row = done; row < rows; ++row) {
        mover(out + row * pitch + k * size, column + row * size);
      }
    }
  });
}

void stream_block(char* dst, const char* src, int64_t bytes) {
  int64_t done = smaller(bytes_to_line(dst), bytes);
  copy_short(dst, src, done);
  for (; done + kLineBytes <= bytes; done += kLineBytes) {
    for (int k = 0; k < kLineBytes; k += kVectorBytes) {
      stream_vector(dst + done + k, load<Vector<>>(src + done + k));
    }
  }
  copy_short(dst + done, src + done, bytes - done);
}

}  // namespace
}  // namespace interop::cpu
