// A tiling turned into tables, which all threads of a copy share. Offsets count bytes from the
// first piece of a tile. Tiles at an edge use a leading part of the same tables.
#pragma once

#include <vector>

#include "cpu/engine.h"
#include "cpu/lines.h"
#include "cpu/shares.h"
#include "cpu/tiling.h"

namespace interop::cpu {

// What is written to the destination between one part of a gather and the next.
constexpr int64_t kStepBytes = 512;

// One axis of the grid of tiles. Its last tile may have fewer columns or rows.
struct GridAxis {
  int64_t size, dst_stride, src_stride;
  int64_t last_columns, last_rows;
};

struct Row {
  int64_t dst;
  int adjacent;  // Rows, from this one on, that lie end to end in the destination.
  int carry;     // Rows that continue one another share an unfinished cache line.
};

// Rows that are gathered together.
struct Strip {
  int first, count;
  int64_t src;  // Its rows' pieces lie in the `bytes` from here.
  int64_t bytes;
  bool repeats;   // For Transpose: they lie there as those of the strip before do.
  bool is_even;   // For Move: they lie there end to end, in order or in reverse.
  int alike = 1;  // Strips, from this one on, that each repeat the one before `step` further on.
  int64_t step = 0;
};

struct Span {
  int64_t begin, end;
};

// A view of TileLines.
struct LineTable {
  const int64_t* bands;
  const int64_t* lines;
  int64_t band_count, line_count;
};

// Plain data, since code for every instruction set reads it.
struct Schedule {
  char* dst;
  const char* src;
  Span readable;       // From `src`.
  int64_t tail_shift;  // From the last line's length of that to a padded copy of it.
  Cast cast;           // What the writer does.
  Gather gather;
  int64_t values, src_width, dst_width;
  int64_t delivered_width;  // Of the pieces that the writer is given.

  GridAxis grid[kMaxAxes];  // Innermost first.
  int grid_ndim;
  int64_t tile_count, least_batch;
  bool looks_ahead;  // To the tile that is `lookahead` on, to prefetch or to stage it.
  int64_t lookahead;

  int64_t column_count, row_count;
  const int64_t* src_columns;  // For Shuffle, only those of one period.
  const int64_t* src_rows;
  const Row* rows;
  const Strip* strips;  // With an empty one after the last.
  int64_t strip_count;
  // If not zero, a Transpose prefetches the columns of so much later a strip.
  int64_t strips_ahead;
  Span row_reads;  // What the loads of one row, or of one period, may touch.

  // Where each column, and its first row within that, lies in a staged tile.
  int64_t stage_pitch, stage_origin;

  int64_t period, period_step;
  int64_t step_pieces, step_stride;  // A period may start at any multiple of these.
  int vector_count, window_count, most_windows;
  bool shuffles_lines;
  const int* window_counts;
  const int64_t* window_starts;
  const unsigned char* window_indices;

  // A row with gaps in the destination is written as runs; otherwise `dst_runs` is null.
  const int64_t* dst_runs;
  int64_t run_pieces;
  bool is_cached, streams;
  bool skips_strip;      // A Transpose or a Move writes straight to the destination.
  bool overlaps_writes;  // With the gather of the next strip.
  bool
      writes_runs;  // In steps of `step_values`, whatever the rows. Otherwise, `step_rows` at once.
  int64_t step_values, step_rows;
  int carry_count;

  // The cache lines that a tile reads, and those that it writes unless it streams.
  LineTable src_lines, dst_lines;
  bool gather_prefetches;  // The source's lines. Otherwise the writer does.

  // A RowStep makes so many rows at once, in so many bytes. Zero if there is none.
  int64_t stepped_rows, stepped_bytes;

  // Each thread's scratch holds two staged tiles, two gathered strips, two results of a RowStep, a
  // cast batch of their rows, patched columns, the bands to prefetch, and the carries.
  int64_t batch_rows, stage_bytes, strip_bytes, batch_bytes, patch_bytes, band_bytes, scratch_bytes;
};

class OwnedSchedule : public Schedule {
 public:
  OwnedSchedule(const CopyPlan& plan, const Cast& cast, const Tiling& tiling, Traffic traffic,
                bool has_step);
  OwnedSchedule(const OwnedSchedule&) = delete;

 private:
  void locate_source(const CopyPlan& plan);
  void lay_out_grid();
  void lay_out_columns();
  void lay_out_rows();
  void lay_out_strips(Traffic traffic);
  void lay_out_stage();
  void lay_out_step();
  void lay_out_writes(Traffic traffic);

  const Tiling& tiling_;
  std::vector<char> padded_source_;
  char padded_tail_[2 * kLineBytes] = {};
  std::vector<int64_t> src_columns_, src_rows_, dst_runs_;
  TileLines src_lines_, dst_lines_;
  std::vector<Row> rows_;
  std::vector<Strip> strips_;
};

struct Tile {
  int64_t dst, src, columns, rows;
};

// Takes the place of a cast, for results that depend on where each value lies.
class RowStep {
 public:
  virtual void start_tile(int64_t number, const Tile& tile) = 0;
  // The tile's rows from `first` on lie end to end on both sides. It may run two lines past them.
  virtual void run(char* out, const char* in, int64_t first, int64_t count) = 0;

 protected:
  ~RowStep() = default;
};

// One thread's part in a copy: it claims ranges of tiles until it gets an empty one.
struct Worker {
  char* scratch;
  ItemRange (*claim)(void* context);
  void* context;
  RowStep* step;  // Or null.
};

}  // namespace interop::cpu
