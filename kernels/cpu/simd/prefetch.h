#pragma once

#include "cpu/schedule.h"
#include "cpu/simd/vector.h"

namespace interop::cpu {
namespace {

enum class Level { L1, L2 };

// The base is no pointer, since a tile at an edge has lines past the end.
template <Level kLevel>
INTEROP_INLINE void prefetch(uintptr_t base, int64_t offset) {
#if defined(__x86_64__)
  // GCC would spend an instruction on the sum.
  if (kLevel == Level::L1) asm volatile("prefetcht0 (%0,%1)" : : "r"(base), "r"(offset));
  if (kLevel == Level::L2) asm volatile("prefetcht1 (%0,%1)" : : "r"(base), "r"(offset));
#else
  __builtin_prefetch(reinterpret_cast<const char*>(base + offset), 0, kLevel == Level::L1 ? 3 : 2);
#endif
}

struct LineList {
  uintptr_t base;
  const int64_t* offsets;
};

// Fetches lines into the L2 cache evenly over the work that comes before their use. In bursts they
// would fill the core's queues and stall it, and memory would then idle while the core computes.
struct Prefetcher {
  static constexpr int kFraction = 24;

  const int64_t* line;
  const int64_t* end;
  int64_t line_count;
  const uintptr_t* band;  // Not of pointers: a tile at an edge has lines past the end.
  const uintptr_t* last_band;
  int64_t rate;  // Lines for each byte of work, as a fixed-point number.
  int64_t credit = -1;

  INTEROP_INLINE void advance(int64_t work) {
    for (credit += work * rate; credit >= 0; skip(kPrefetchGroup)) {
      for (int i = 0; i < kPrefetchGroup; ++i) prefetch<Level::L2>(*band, line[i]);
    }
  }

  // As `advance`, but leaves the last `count` of the lines that are due for the caller to fetch. If
  // fewer are due, it gets some early, or else some of the padding after the table.
  INTEROP_INLINE LineList delegate(int64_t work, int64_t count) {
    const int64_t share = (count & -kPrefetchGroup) << kFraction;
    credit -= share;
    advance(work);
    if (rate == 0) return {*last_band, end};
    credit += share;
    const LineList list{*band, line};
    if (credit >= 0)
      skip(smaller(((credit >> kFraction) + kPrefetchGroup) & -kPrefetchGroup, end - line));
    return list;
  }

 private:
  INTEROP_INLINE void skip(int64_t count) {
    credit -= count << kFraction;
    if ((line += count) != end) return;
    line -= line_count;
    if (band++ == last_band) rate = 0, credit = -1;
  }
};

// Sets a Prefetcher's course over one side of a tile: its later bands, then the next tile's first.
class Course {
 public:
  Course(const LineTable& table, const char* data, char* scratch)
      : table_(table),
        data_(reinterpret_cast<uintptr_t>(data)),
        bands_(reinterpret_cast<uintptr_t*>(scratch)) {}

  // For tiles that have `rows` of `all_rows`, and report at most `work`.
  void pace(int64_t rows, int64_t all_rows, int64_t work) {
    count_ = (table_.band_count * rows + all_rows - 1) / all_rows;
    rate_ = (count_ * table_.line_count << Prefetcher::kFraction) / work;
  }

  Prefetcher from(int64_t tile, int64_t next) const {
    for (int64_t i = 1; i < count_; ++i) bands_[i - 1] = data_ + tile + table_.bands[i];
    if (count_ > 0) bands_[count_ - 1] = data_ + next + table_.bands[0];
    return {table_.lines,        table_.lines + table_.line_count,
            table_.line_count,   bands_,
            bands_ + count_ - 1, rate_};
  }

 private:
  const LineTable& table_;
  const uintptr_t data_;
  uintptr_t* const bands_;
  int64_t count_ = 0, rate_ = 0;
};

}  // namespace
}  // namespace interop::cpu
