// The choices on which processors disagree, most of which follow from the sizes of their caches.
// Each gives the same bytes; only the speed differs.
#pragma once

#include <cstdint>

namespace interop::cpu {

struct Tuning {
  const char* name;

  // Thresholds, in bytes read plus bytes written. Scattered writes through the cache each wait for
  // their line, so transposes stream sooner.
  int64_t prefetched_bytes, streamed_bytes, streamed_transpose_bytes;
  int64_t private_bytes;     // What stays in one core's own cache.
  int64_t dense_tile_bytes;  // Of dense rows that are prefetched.

  int64_t read_streams;        // The columns that a tile may read at once.
  int64_t followed_streams;    // The long runs that the processor prefetches well enough by itself.
  int64_t followed_row_bytes;  // Likewise, a dense row of this length.
  int64_t lookahead_lines;     // How far prefetches run ahead of small tiles.
  // Rows of the destination that are a multiple of this apart share a channel of memory.
  int64_t aliased_row_bytes;
  int64_t aliased_write_run_bytes;  // If not zero, the run for such rows.
  // Whether it always pays to write one strip while the next is gathered. It does for a plain
  // transpose.
  bool overlaps_writes;

  // Of the L2 cache: lines that are a way's length apart compete for its ways.
  int64_t cache_ways, cache_way_bytes;
  // The size of a tile that is staged because its columns collide there. Zero if the last level is
  // so near that a transpose does better to let them spill.
  int64_t stage_bytes;
  int64_t transposed_run_bytes, transposed_rows;  // The most that a transpose reads of one column.
  int64_t band_bytes;    // If not zero, how far prefetches run ahead, over all of a tile's columns.
  int64_t runs_at_once;  // Those that are prefetched in turn, a line of each.

  // memcpy crawls when the destination lies a few bytes further into its page than the source, and
  // is a little slow beyond the L2 cache.
  bool string_moves_stall;
};

// That for this processor, unless a test has selected another.
const Tuning& tuning() noexcept;
const char* tuning_name(int index) noexcept;  // Null past the last.
bool select_tuning(const char* name) noexcept;

}  // namespace interop::cpu
