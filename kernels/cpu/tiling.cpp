#include "cpu/tiling.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "cpu/caches.h"

namespace interop::cpu {
namespace {

// Memory runs at full speed when reads come in runs of a page and writes in runs of a few lines.
constexpr int64_t kReadRunBytes = 4096;
constexpr int64_t kFollowedRunBytes = 1024;
constexpr int64_t kShortRunBytes = 128;
constexpr int64_t kWriteRunBytes = 256;
constexpr int64_t kRepeatedRows = 16;
constexpr int64_t kMostRows = 2048;
constexpr int64_t kMostColumns = 512;
constexpr int64_t kMostAliasedColumns = 128;
// Cutting a shorter run of the destination leaves too many of its lines partly written.
constexpr int64_t kWholeRunBytes = 1024;
// Within the cache, a square tile has the smallest tables.
constexpr int64_t kCachedRunBytes = 512;
// A smaller tile cannot prefetch the next far enough ahead, or repay its own book-keeping.
constexpr int64_t kTileBytes = 16 << 10;
// What passes through the L1 cache at once.
constexpr int64_t kRowBytes = 2048;
constexpr int64_t kStripBytes = 8192;
constexpr int64_t kWidestPiece = 512;
constexpr int64_t kLongestPeriod = 512;
constexpr int64_t kShuffledRowBytes = 4096;
// Of the source, for a row that needs no strip.
constexpr int64_t kShuffledLinesBytes = 24 << 10;
// With more look-ups for each vector, even a transpose with empty lanes is faster.
constexpr size_t kMostWindowsBesideTranspose = 5;
// With fewer bytes than these, most lanes of a transpose would be empty.
constexpr int64_t kLeastTransposedRow = 32;
constexpr int64_t kLeastTransposedStrip = 32;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The fewest steps of `bytes` that make whole lines.
int64_t steps_to_align(int64_t bytes) { return kLineBytes / std::gcd<int64_t>(kLineBytes, bytes); }

// The count of steps, each of `bytes`, that wastes the least of the vectors that they fill.
int64_t fullest_period(int64_t bytes, int64_t most_steps, int vector_bytes) {
  int64_t best = 1;
  const auto vectors = [=](int64_t steps) { return divide_up(steps * bytes, vector_bytes); };
  for (int64_t steps = 2; steps <= most_steps && best * bytes % vector_bytes != 0; ++steps) {
    if (steps * vectors(best) > best * vectors(steps)) best = steps;
  }
  return best;
}

}  // namespace

Tiling::Tiling(const CopyPlan& plan, const Cast& cast, int shuffle_bytes, Traffic traffic)
    : axes(plan.axes),
      ndim(plan.ndim),
      src_(plan.src),
      count_(plan.count),
      is_cached_(traffic == Traffic::Cached),
      casts_(cast.stage_count > 0) {
  const Axis& last = axes[ndim - 1];
  const bool dense = plan.kind == CopyKind::Linear || plan.kind == CopyKind::Rows;
  const bool folds = plan.kind == CopyKind::Rows &&
                     last.size * std::max(cast.src_size, cast.dst_size) < kWidestPiece;
  if (folds) values = axes[--ndim].size;
  src_width = values * cast.src_size;
  dst_width = values * cast.dst_size;

  const auto distance = [&](int i) {
    return static_cast<uint64_t>(std::abs(axes[i].src_stride)) - 1;
  };
  std::iota(source_order, source_order + ndim, 0);
  std::sort(source_order, source_order + ndim, [&](int a, int b) {
    return distance(a) != distance(b) ? distance(a) < distance(b) : a > b;
  });
  const int64_t tightest = std::abs(axes[source_order[0]].src_stride);
  reach_ = std::max(src_width, std::min<int64_t>(tightest, kLineBytes));

  if (dense && !folds) {
    gather = Gather::Direct;
    group_for_rows(is_cached_ ? kTileBytes : tuned.dense_tile_bytes);
    return;
  }
  const bool transposes = source_order[0] != ndim - 1 && axes[ndim - 1].src_stride != 0;
  group_for_blocks(transposes);
  const bool fits_lanes = transposes && fills_lanes() && tightest % src_width == 0;
  const int64_t row_bytes = fits_lanes ? columns.pieces() * src_width : 0;
  const int64_t strip = strip_bytes();
  // A shuffle fills wider vectors, but takes too long to compile for a copy within the cache.
  const int64_t least_row = std::max<int64_t>(kLeastTransposedRow, is_cached_ ? 0 : shuffle_bytes);
  const bool can_transpose = row_bytes >= 16 && strip >= 4 * src_width;
  // Within the cache, wide pieces are quicker moved one by one than in vectors that are part empty.
  if (is_cached_ && src_width >= 8 && (row_bytes < 2 * kLineBytes || strip < kLineBytes)) {
    gather = Gather::Move;
  } else if (row_bytes >= least_row && strip >= kLeastTransposedStrip) {
    gather = Gather::Transpose;
  } else if (src_width * 2 < shuffle_bytes && group_for_shuffle(shuffle_bytes) &&
             (!can_transpose || shuffle.window_starts.size() <=
                                    kMostWindowsBesideTranspose * shuffle.window_counts.size())) {
    gather = Gather::Shuffle;
  } else {
    shuffles_lines = false;
    group_for_blocks(transposes);
    gather = can_transpose ? Gather::Transpose : Gather::Move;
  }
}

// Fitted to random copies within the cache. The tables come first, and then each piece.
int64_t Tiling::cost() const {
  const int64_t pieces = count_ / values, windows = shuffle.window_starts.size();
  const int64_t tables = 2000 + 16 * rows.pieces();
  switch (gather) {
    case Gather::Shuffle:
      return tables + pieces * src_width / 16 + pieces * windows / shuffle.pieces;
    case Gather::Transpose:
      return tables + pieces * src_width / 10 + pieces * 8 / columns.pieces();
    default:
      return tables + pieces * (casts_ ? 2 : 1) + pieces * 8 / columns.pieces();
  }
}

// Long rows along the innermost axis.
void Tiling::group_for_rows(int64_t row_bytes) {
  reset();
  add(columns, ndim - 1);
  cut(columns, row_bytes / std::max(src_width, dst_width), steps_to_align(dst_width));
  // A row that is repeated is read once for many writes.
  for (int axis = ndim - 2; axis >= 0 && rows.count == 0; --axis) {
    if (axes[axis].src_stride != 0) continue;
    add(rows, axis);
    cut(rows, std::max(kTileBytes / (columns.pieces() * reach_), kRepeatedRows), 1);
    if (is_cut(axis)) return;
  }
  grow_rows(kTileBytes / (columns.pieces() * reach_));
}

// The two groups take turns, so that neither claims an axis that the other needs more.
void Tiling::group_for_blocks(bool transposes) {
  reset();
  add(columns, ndim - 1);
  if (transposes) {
    // A few channels just outside a short run are worth more as a longer run than as full lanes.
    const Axis& tightest = axes[source_order[0]];
    if (tightest.size <= 4 && tightest.size * tightest.dst_stride < kShortRunBytes &&
        source_order[1] < source_order[0]) {
      grow_columns(divide_up(kShortRunBytes, dst_width));
    }
    // Rows of under a line, which are far apart, cost more to write than empty lanes do to gather.
    if (!is_cached_ && source_order[1] > source_order[0] && tightest.size * src_width >= 4 &&
        axes[ndim - 1].size * dst_width < kLineBytes && !owners_[source_order[0]]) {
      add(rows, source_order[0]);
      grow_columns(divide_up(kWriteRunBytes, dst_width));
    }
    grow_rows(divide_up(16, reach_));
    grow_columns(divide_up(kLineBytes, src_width));
    grow_rows(divide_up(kLineBytes, reach_));
    grow_columns(std::max<int64_t>({wanted_columns(), 16 / src_width, 4}));
    stages = !is_cached_ && columns_collide();
    grow_rows(wanted_rows());
  }
  const int64_t strip_rows =
      transposes ? std::min(rows.pieces(), divide_up(kLineBytes, reach_)) : 1;
  grow_columns(std::min({kTileBytes / (rows.pieces() * reach_), kRowBytes / dst_width,
                         kStripBytes / (strip_rows * reach_), kMostColumns}));
  grow_rows(std::min<int64_t>(kTileBytes / (columns.pieces() * reach_), 1024));
}

int64_t Tiling::wanted_rows() const {
  if (is_cached_) return kCachedRunBytes / reach_;
  // Rows that are cut short lie on pages of their own, and the TLB must hold them all.
  if (!stages && fills_lanes() && is_cut(columns.axes[columns.count - 1]))
    return std::min(tuned.transposed_run_bytes / reach_, tuned.transposed_rows);
  const int64_t staged = stages ? tuned.stage_bytes / columns.pieces() : kReadRunBytes;
  return std::min(std::min(staged, kReadRunBytes) / reach_, kMostRows);
}

// How many columns the cache can hold a line of.
int64_t Tiling::cache_places() const {
  if (tuned.stage_bytes == 0 && fills_lanes()) return INT64_MAX;
  const int64_t apart = axes[columns.axes[columns.count - 1]].src_stride;
  return tuned.cache_ways * tuned.cache_way_bytes / std::gcd(tuned.cache_way_bytes, apart);
}

// The cache goes by physical addresses, so a stride tells only half: on small pages, the columns
// may be spread out after all.
bool Tiling::columns_collide() const {
  return tuned.stage_bytes > 0 && cache_places() < columns.pieces() &&
         lines_collide(src_, offsets(columns, &Axis::src_stride, columns.pieces()));
}

// Longer writes are faster, but each column is one more stream of reads.
int64_t Tiling::wanted_columns() const {
  if (is_cached_) return kCachedRunBytes / dst_width;
  const int64_t places = cache_places();
  int64_t whole = 1;
  for (int axis = ndim - 1; axis >= 0 && owners_[axis] != &rows; --axis) {
    // The rows will want an axis that makes their reads longer.
    const int64_t step = std::abs(axes[axis].src_stride);
    if (whole * dst_width >= kShortRunBytes && step > 0 && 2 * step <= kReadRunBytes) break;
    whole *= axes[axis].size;
  }
  if (whole * dst_width <= kWholeRunBytes && whole <= std::min(places, kMostColumns)) return whole;
  const bool is_aliased =
      rows.count > 0 && axes[rows.axes[0]].dst_stride % tuned.aliased_row_bytes == 0;
  if (is_aliased && tuned.aliased_write_run_bytes > 0) {
    const int64_t longer = std::min(tuned.aliased_write_run_bytes / dst_width, kMostAliasedColumns);
    return std::max(longer, kWriteRunBytes / dst_width);
  }
  const int64_t least = kShortRunBytes / dst_width;
  if (is_aliased && least > tuned.read_streams && least <= places) return least;
  return std::min(tuned.read_streams, std::clamp(places, least, kWriteRunBytes / dst_width));
}

bool Tiling::group_for_shuffle(int vector_bytes) {
  reset();
  int axis = ndim - 1;
  add(columns, axis);
  while (axis > 0 && columns.inner * axes[axis].size * src_width <= kLongestPeriod) {
    add(columns, --axis);
  }
  const int64_t step_bytes = columns.inner * src_width;
  const int64_t period = fullest_period(
      step_bytes, std::min(axes[axis].size, kLongestPeriod / step_bytes), vector_bytes);
  shuffle.pieces = period * columns.inner;
  shuffle.src_step = period * axes[axis].src_stride;
  columns.chunk = period;
  // A look-up costs about as much as moving a piece, and compiling it as much as moving hundreds.
  const int64_t most_windows = std::min(shuffle.pieces, 16 + count_ / values / 1024);
  if (!compile_shuffle(offsets(columns, &Axis::src_stride, shuffle.pieces), src_width, vector_bytes,
                       most_windows, shuffle)) {
    return false;
  }
  const int64_t bytes = shuffle.pieces * src_width;
  shuffles_lines = !casts_ && axes[axis].dst_stride == step_bytes &&
                   (bytes == vector_bytes || bytes == 3 * vector_bytes) &&
                   shuffle.most_windows <= kMostHeldWindows;
  // Nearly a look-up for each piece pays only if look-ups are narrow or need no strip, and the row
  // skips no source line. One that skips lines is a transpose, which needs blocks.
  const int64_t apart = std::abs(axes[axis].src_stride) / columns.inner;
  const bool is_cheap = apart <= kLineBytes && (shuffles_lines || vector_bytes == 16);
  const int64_t windows = shuffle.window_starts.size();
  if (!is_cheap && 3 * windows > 2 * shuffle.pieces) return false;
  if (shuffles_lines) {
    const int64_t spanned = std::max(src_width, std::min<int64_t>(apart, kLineBytes));
    cut(columns, kShuffledLinesBytes / spanned, period * kLineBytes / vector_bytes);
  } else {
    cut(columns, std::max(shuffle.pieces, kShuffledRowBytes / std::max(reach_, dst_width)), period);
  }
  grow_rows(std::max<int64_t>(kTileBytes / (columns.pieces() * reach_), 16));
  return true;
}

// How much of a source line the rows of a tile use.
int64_t Tiling::strip_bytes() const {
  int64_t pieces = 1;
  for (int i = 0; i < rows.count; ++i) {
    const Axis& axis = axes[rows.axes[i]];
    if (axis.src_stride == 0) break;
    pieces *= std::clamp<int64_t>(kLineBytes / std::abs(axis.src_stride), 1, extent(rows.axes[i]));
  }
  return pieces * src_width;
}

int64_t Tiling::source_run_bytes() const {
  int64_t bytes = src_width;
  for (int i = 0; i < ndim; ++i) {
    const int64_t step = std::abs(axes[source_order[i]].src_stride);
    if (step > bytes + kLineBytes) break;
    bytes += (extent(source_order[i]) - 1) * step;
  }
  return bytes;
}

// Prefetches cost instructions and slots, and pay only where the processor's own would fall behind.
// That follows a few long runs, each read in order, unless they are read as fast as a plain copy's.
bool Tiling::needs_prefetches() const {
  const int64_t run = source_run_bytes(), bytes = columns.pieces() * rows.pieces() * reach_;
  if (gather == Gather::Direct && run >= tuned.followed_row_bytes) return false;
  if (run < kFollowedRunBytes || bytes > tuned.followed_streams * run || reach_ > dst_width)
    return true;
  switch (gather) {
    case Gather::Direct:
      return src_width >= dst_width;
    case Gather::Shuffle:
      return shuffles_lines || (src_width >= dst_width && run >= bytes);
    case Gather::Move:
      return rows.pieces() > 1 && run > rows.pieces() * reach_;
    default:
      return false;
  }
}

void Tiling::reset() {
  for (Group* group : {&columns, &rows}) {
    group->count = 0;
    group->inner = group->chunk = 1;
  }
  std::fill_n(owners_, ndim, nullptr);
}

void Tiling::add(Group& group, int axis) {
  if (group.count > 0) group.inner *= axes[group.axes[group.count - 1]].size;
  group.axes[group.count++] = axis;
  group.chunk = 1;
  owners_[axis] = &group;
}

// Grows the last axis's chunk to give about `pieces`, in equal chunks that are a multiple of
// `multiple` if they can be. An axis that is only a little too long stays whole.
void Tiling::cut(Group& group, int64_t pieces, int64_t multiple) {
  const int64_t size = axes[group.axes[group.count - 1]].size;
  const int64_t wanted = divide_up(std::max<int64_t>(pieces, 1), group.inner);
  if (wanted <= group.chunk) return;
  int64_t chunk = divide_up(size, std::max<int64_t>(1, (size + wanted / 2) / wanted));
  if (multiple <= wanted) {
    const int64_t rounded = divide_up(chunk, multiple) * multiple;
    chunk = size / wanted >= 8 ? wanted / multiple * multiple : rounded;
  }
  group.chunk = std::clamp(4 * size <= 5 * chunk ? size : chunk, group.chunk, size);
}

// Stops at an axis that the rows hold, and at a gap after a run that is long enough by itself.
void Tiling::grow_columns(int64_t pieces) {
  for (int axis = columns.axes[columns.count - 1];; add(columns, --axis)) {
    cut(columns, pieces, steps_to_align(columns.inner * dst_width));
    if (is_cut(axis) || columns.pieces() * 4 >= pieces * 3 || axis == 0 || owners_[axis - 1])
      return;
    const int64_t bytes = columns.pieces() * dst_width;
    const bool gapless = axes[axis].size * axes[axis].dst_stride == bytes;
    if (gapless && bytes >= 2 * kLineBytes && axes[axis - 1].dst_stride != bytes) return;
  }
}

// Stops at a cut axis, past which the source is not contiguous.
void Tiling::grow_rows(int64_t pieces) {
  for (int i = 0; i < ndim; ++i) {
    const int axis = source_order[i];
    if (!owners_[axis]) {
      if (rows.pieces() * 4 >= pieces * 3) return;
      add(rows, axis);
    }
    if (rows.count > 0 && rows.axes[rows.count - 1] == axis) {
      cut(rows, pieces, steps_to_align(rows.inner * src_width));
    }
    if (is_cut(axis)) return;
  }
}

int64_t Tiling::extent(int axis) const {
  const Group* group = owners_[axis];
  if (!group) return 1;
  return group->axes[group->count - 1] == axis ? group->chunk : axes[axis].size;
}

std::vector<int64_t> Tiling::offsets(const Group& group, int64_t Axis::* stride,
                                     int64_t count) const {
  int64_t strides[kMaxAxes];
  for (int i = 0; i < ndim; ++i) strides[i] = axes[i].*stride;
  return offsets(group, strides, count);
}

std::vector<int64_t> Tiling::offsets(const Group& group, const int64_t* strides,
                                     int64_t count) const {
  std::vector<int64_t> table(count);
  int64_t filled = 1;
  for (int i = 0; i < group.count; ++i) {
    const int64_t step = strides[group.axes[i]];
    const int64_t end = std::min(count, filled * extent(group.axes[i]));
    if (filled == 1) {
      for (int64_t k = 1, offset = step; k < end; ++k, offset += step) table[k] = offset;
    } else {
      for (int64_t k = filled; k < end; ++k) table[k] = table[k - filled] + step;
    }
    filled = end;
  }
  return table;
}

}  // namespace interop::cpu
