#pragma once

#include "cpu/schedule.h"
#include "cpu/simd/vector.h"

namespace interop::cpu {
namespace {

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
    for (credit += work * rate; credit >= 0; credit -= int64_t{kPrefetchGroup} << kFraction) {
      const uintptr_t base = *band;
      for (int i = 0; i < kPrefetchGroup; ++i) {
        __builtin_prefetch(reinterpret_cast<const char*>(base + *line++), 0, 2);
      }
      if (line != end) continue;
      line -= line_count;
      if (band++ == last_band) rate = credit = 0;
    }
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
