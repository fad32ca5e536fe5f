// Columns that lie a large power of two apart compete for a few places in the cache, and push each
// other out before they are used. Such a tile is first copied to memory in which they do not, a few
// columns at a time, while the tile before is transposed.
#pragma once

#include "cpu/simd/stream.h"

namespace interop::cpu {
namespace {

class Stage {
 public:
  // The scratch holds two tiles.
  Stage(const Schedule& schedule, char* scratch)
      : s_(schedule), filling_(scratch), full_(scratch + schedule.stage_bytes / 2) {}

  void begin(const Tile& tile) {
    if (tile.rows != rows_) {
      rows_ = tile.rows;
      int64_t high = low_ = 0;
      for (int64_t j = 0; j < rows_; ++j) {
        if (s_.src_rows[j] < low_) low_ = s_.src_rows[j];
        if (s_.src_rows[j] > high) high = s_.src_rows[j];
      }
      bytes_ = high - low_ + s_.src_width;
    }
    src_ = s_.src + tile.src + low_;
    count_ = tile.columns, fetched_ = 0;
  }

  // Until the share `done` of `whole` is copied.
  void advance(int64_t done, int64_t whole) {
    if (count_ == 0) return;
    const int64_t bytes = bytes_, end = (count_ + kColumnsAhead) * done / whole;
    for (; fetched_ < end; ++fetched_) {
      const char* const ahead = src_ + s_.src_columns[smaller(fetched_, count_ - 1)];
      const int64_t column = fetched_ - kColumnsAhead;
      __builtin_prefetch(ahead + bytes - 1, 0, 2);
      if (column < 0) {
        for (int64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(ahead + at, 0, 2);
        continue;
      }
      const char* const from = src_ + s_.src_columns[column];
      char* const to = filling_ + s_.stage_origin + low_ + column * s_.stage_pitch;
      if (bytes < kLineBytes) {
        copy_short(to, from, bytes);
        continue;
      }
      for (int64_t at = 0; at < bytes - kLineBytes; at += kLineBytes) {
        __builtin_prefetch(ahead + at, 0, 2);
        copy_fixed<kLineBytes>(to + at, from + at);
      }
      __builtin_prefetch(ahead + bytes - kLineBytes, 0, 2);
      copy_fixed<kLineBytes>(to + bytes - kLineBytes, from + bytes - kLineBytes);
    }
  }

  // Leaves in `columns` the offsets of the copied columns from the tile's source.
  void finish(int64_t* columns) {
    advance(1, 1);
    char* const filled = filling_;
    filling_ = full_, full_ = filled;
    const auto first = reinterpret_cast<intptr_t>(filled + s_.stage_origin + low_) -
                       reinterpret_cast<intptr_t>(src_);
    for (int64_t i = 0; i < count_; ++i) columns[i] = first + i * s_.stage_pitch;
    count_ = 0;
  }

 private:
  static constexpr int64_t kColumnsAhead = 6;  // With those in use, no more than a cache has ways.

  const Schedule& s_;
  char *filling_, *full_;
  const char* src_ = nullptr;
  int64_t rows_ = 0, low_ = 0, bytes_ = 0;  // What so many rows span of each column.
  int64_t count_ = 0, fetched_ = 0;
};

}  // namespace
}  // namespace interop::cpu
