// Chooses the shape of the tiles that a large copy is cut into.
//
// A tile is a table of pieces: single elements, or short runs that are dense on both sides. Along
// a row, its columns follow the destination's innermost axes. Its rows follow the axes that the
// source stores closest together. So a tile reads whole cache lines and writes whole cache lines,
// however short any one axis is.
#pragma once

#include <vector>

#include "cpu/engine.h"
#include "cpu/kernels.h"
#include "cpu/tuning.h"
#include "plan/plan.h"

namespace interop::cpu {

constexpr int kLineBytes = 64;

// The windows of one vector, at most, that a Shuffle keeps in registers from line to line.
constexpr int kMostHeldWindows = 6;

// How the rows of a tile are brought into destination order.
enum class Gather {
  Direct,     // Each is dense in the source already.
  Transpose,  // In registers, a source line from each column at a time.
  Shuffle,    // By byte look-ups that repeat along the row: channels, steps, flips, broadcasts.
  Move,       // Piece by piece.
};

// The axes that make up a tile's columns or rows, innermost first. A tile holds `chunk` steps of
// the last and all of the others.
struct Group {
  int axes[kMaxAxes];
  int count = 0;
  int64_t inner = 1;  // Pieces in one step of the last axis.
  int64_t chunk = 1;

  int64_t pieces() const { return inner * chunk; }
};

// One period of a Shuffle row. Each output vector is merged from a few source vectors, its windows.
struct ShuffleProgram {
  int64_t pieces = 0;
  int64_t src_step = 0;
  int vector_bytes = 0, most_windows = 0;
  std::vector<int> window_counts;      // For each output vector.
  std::vector<int64_t> window_starts;  // For each window.
  std::vector<unsigned char> indices;  // For each byte of each window; 0x80 takes nothing.
};

// For the pieces that lie at `offsets`. Fails if they need too many windows.
bool compile_shuffle(const std::vector<int64_t>& offsets, int64_t width, int vector_bytes,
                     int64_t most_windows, ShuffleProgram& program);

class Tiling {
 public:
  Tiling(const CopyPlan& plan, const Cast& cast, int shuffle_bytes, Traffic traffic);

  // The position along `axis` that one tile spans.
  int64_t extent(int axis) const;
  bool is_cut(int axis) const { return extent(axis) < axes[axis].size; }
  // How much of the source a column's first rows span with no whole line between them.
  int64_t source_run_bytes() const;
  bool needs_prefetches() const;
  // Roughly how long the copy takes, in the units of `walk_cost`.
  int64_t cost() const;
  // Where the first `count` pieces of a group lie, on one side.
  std::vector<int64_t> offsets(const Group& group, int64_t Axis::* stride, int64_t count) const;
  // The same for any operand, given its stride along each axis.
  std::vector<int64_t> offsets(const Group& group, const int64_t* strides, int64_t count) const;

  const Tuning& tuned = tuning();
  const Axis* axes;
  int ndim;
  int source_order[kMaxAxes];  // Tightest first, and broadcast axes last.
  int64_t values = 1;          // Elements in a piece.
  int64_t src_width, dst_width;
  Gather gather;
  Group columns, rows;
  ShuffleProgram shuffle;
  bool shuffles_lines = false;  // Straight to the destination, with no strip between.
  bool stages = false;  // Its columns would collide in the cache, so a tile is first copied.

 private:
  void group_for_rows(int64_t row_bytes);
  void group_for_blocks(bool transposes);
  bool group_for_shuffle(int vector_bytes);
  bool fills_lanes() const { return 8 % src_width == 0; }  // With whole pieces.
  int64_t wanted_columns() const;
  int64_t wanted_rows() const;
  int64_t cache_places() const;
  bool columns_collide() const;
  int64_t strip_bytes() const;

  void reset();
  void add(Group& group, int axis);
  void cut(Group& group, int64_t pieces, int64_t multiple);
  void grow_columns(int64_t pieces);
  void grow_rows(int64_t pieces);

  const char* const src_;
  const int64_t count_;
  const bool is_cached_, casts_;
  const Group* owners_[kMaxAxes];
  int64_t reach_;  // Source bytes that reading one piece brings into the cache.
};

}  // namespace interop::cpu
