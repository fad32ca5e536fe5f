#include "cpu/schedule.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace interop::cpu {
namespace {

constexpr int64_t kBatchBytes = 2048;
constexpr int64_t kSteppedBytes = 8192;
constexpr int64_t kCachedStepBytes = 4096;
constexpr int64_t kLeastStreamedRun = 512;
constexpr int64_t kPrefetchedLines = 128;
constexpr int64_t kLongRunBytes = 512;
constexpr int64_t kLeastClaimBytes = 64 << 10;
constexpr int64_t kPaddedSourceBytes = 1024;

int64_t whole_lines(int64_t bytes) { return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes; }

Span span_of(const std::vector<int64_t>& offsets, int64_t width) {
  const auto [lowest, highest] = std::minmax_element(offsets.begin(), offsets.end());
  return {*lowest, *highest + width};
}

LineTable view_of(const TileLines& table) {
  return {table.bands.data(), table.lines.data(), static_cast<int64_t>(table.bands.size()),
          static_cast<int64_t>(table.lines.size())};
}

}  // namespace

OwnedSchedule::OwnedSchedule(const CopyPlan& plan, const Cast& conversion, const Tiling& tiling,
                             Traffic traffic, bool has_step)
    : tiling_(tiling) {
  dst = plan.dst;
  cast = conversion;
  gather = tiling_.gather;
  is_cached = traffic == Traffic::Cached;
  values = tiling_.values;
  src_width = tiling_.src_width;
  dst_width = tiling_.dst_width;
  column_count = tiling_.columns.pieces();
  row_count = tiling_.rows.pieces();
  batch_rows = std::max<int64_t>(1, kBatchBytes / (column_count * std::max(src_width, dst_width)));
  locate_source(plan);
  lay_out_grid();
  lay_out_columns();
  lay_out_rows();
  lay_out_strips(traffic);
  lay_out_stage();
  delivered_width = src_width, stepped_rows = stepped_bytes = 0;
  if (has_step) lay_out_step();
  lay_out_writes(traffic);
  shuffles_lines = tiling_.shuffles_lines;
  if (traffic != Traffic::Cached) {
    if (stage_bytes == 0 && strips_ahead == 0 && tiling_.needs_prefetches())
      src_lines_ = source_lines(tiling_);
    if (!streams) dst_lines_ = destination_lines(tiling_);
  }
  src_lines = view_of(src_lines_);
  dst_lines = view_of(dst_lines_);
  gather_prefetches =
      gather == Gather::Transpose && strips[0].bytes > kLineBytes / 2 && src_lines.line_count > 0;
  if (gather_prefetches) {
    src_lines_.lines.resize(src_lines.line_count + batch_rows * column_count,
                            src_lines_.lines.back());
    src_lines.lines = src_lines_.lines.data();
  }
  const int64_t bands = std::max(src_lines.band_count, dst_lines.band_count);
  const int64_t lines = std::max<int64_t>({src_lines.line_count, dst_lines.line_count, 1});
  looks_ahead = bands > 0 || strips_ahead > 0 || stage_bytes > 0;
  lookahead = bands > 1 || strips_ahead > 0 || stage_bytes > 0
                  ? 1
                  : 1 + tiling_.tuned.lookahead_lines / lines;

  patch_bytes = whole_lines(src_columns_.size() * sizeof(int64_t));
  band_bytes = whole_lines(bands * sizeof(uintptr_t));
  // With room to align the start, and to load a line that overhangs either end.
  scratch_bytes = stage_bytes + 2 * (strip_bytes + stepped_bytes) + batch_bytes + patch_bytes +
                  2 * band_bytes + carry_count * (kLineBytes + sizeof(char*)) + 4 * kLineBytes;
}

// The writer gets finished rows.
void OwnedSchedule::lay_out_step() {
  cast.stage_count = 0;
  cast.src_size = cast.dst_size;
  delivered_width = dst_width;
  stepped_rows = std::max<int64_t>(1, kSteppedBytes / (column_count * dst_width));
  stepped_bytes = whole_lines(stepped_rows * column_count * dst_width + 2 * kLineBytes);
}

void OwnedSchedule::lay_out_writes(Traffic traffic) {
  // Only whole lines stream, and a run with gaps around it begins and ends in a partial one.
  int64_t gapless = dst_width;
  for (int i = tiling_.ndim - 1; i >= 0; --i) {
    if (tiling_.axes[i].dst_stride == gapless) gapless *= tiling_.axes[i].size;
  }
  streams = traffic == Traffic::Streamed && !dst_runs && gapless >= kLeastStreamedRun;
  if (!streams) carry_count = 0;
  const bool casts = cast.stage_count > 0;
  // Pieces of 3 to 7 bytes have a transpose of their own, which needs the strip. So do columns that
  // push each other out of the L1 cache, since it reads only a few at a time.
  const bool is_moved =
      gather == Gather::Move && (src_width >= 8 || 4 % src_width == 0) &&
      std::none_of(tiling_.columns.axes, tiling_.columns.axes + tiling_.columns.count,
                   [&](int axis) {
                     return tiling_.extent(axis) > 8 && tiling_.axes[axis].src_stride % 2048 == 0;
                   });
  skips_strip = is_cached && !dst_runs && !casts && stepped_rows == 0 &&
                (gather == Gather::Transpose || is_moved);

  const int64_t step =
      is_cached ? kCachedStepBytes
                : kStepBytes * (casts && dst_width > src_width && gather != Gather::Direct ? 2 : 1);
  const int64_t row_bytes = column_count * dst_width;
  writes_runs =
      !dst_runs && (rows[0].adjacent > 1 || row_bytes > kStepBytes || gather == Gather::Direct);
  // Rows of odd lengths take too many instructions to gain from it. So do narrow pieces whose rows
  // each start at another place in a line.
  const bool is_even = row_bytes % kLineBytes == 0;
  const bool is_plain_transpose = gather == Gather::Transpose && !casts && src_width == dst_width &&
                                  is_even && row_count > 1 &&
                                  (src_width >= 4 || rows[1].dst % kLineBytes == 0);
  overlaps_writes =
      !is_cached && (tiling_.tuned.overlaps_writes ? writes_runs || is_even : is_plain_transpose);
  step_values = std::max<int64_t>(step / std::max(cast.dst_size, cast.src_size / 2),
                                  2 * kLineBytes / cast.dst_size);
  step_rows =
      std::max<int64_t>(1, step / (column_count * std::max(dst_width, delivered_width / 2)));
  if (!overlaps_writes) step_rows *= 2;
  batch_bytes =
      !casts ? 0
             : whole_lines(writes_runs ? 2 * step_values * cast.dst_size : step_rows * row_bytes);
}

// Vector loads need room, so a tiny source, such as one that is broadcast, gets a padded copy.
void OwnedSchedule::locate_source(const CopyPlan& plan) {
  src = plan.src;
  readable = {0, cast.src_size};
  for (int i = 0; i < plan.ndim; ++i) {
    const int64_t reach = (plan.axes[i].size - 1) * plan.axes[i].src_stride;
    (reach < 0 ? readable.begin : readable.end) += reach;
  }
  const int64_t bytes = readable.end - readable.begin;
  if (bytes > kPaddedSourceBytes) {
    const char* tail = src + readable.end - kLineBytes;
    std::memcpy(padded_tail_, tail, kLineBytes);
    tail_shift = reinterpret_cast<intptr_t>(padded_tail_) - reinterpret_cast<intptr_t>(tail);
    return;
  }
  padded_source_.resize(bytes + kLineBytes);
  std::memcpy(padded_source_.data(), src + readable.begin, bytes);
  src = padded_source_.data() - readable.begin;
  readable.end += kLineBytes;
}

void OwnedSchedule::lay_out_grid() {
  const Group& across = tiling_.columns;
  const Group& down = tiling_.rows;
  grid_ndim = 0;
  tile_count = 1;
  for (int i = tiling_.ndim - 1; i >= 0; --i) {
    if (!tiling_.is_cut(i)) continue;
    const Axis& axis = tiling_.axes[i];
    const int64_t extent = tiling_.extent(i), size = (axis.size + extent - 1) / extent;
    const int64_t last = axis.size - (size - 1) * extent;
    const auto pieces_at_edge = [=](const Group& group) {
      return group.count > 0 && group.axes[group.count - 1] == i ? group.inner * last
                                                                 : group.pieces();
    };
    grid[grid_ndim++] = {size, extent * axis.dst_stride, extent * axis.src_stride,
                         pieces_at_edge(across), pieces_at_edge(down)};
    tile_count *= size;
  }
  least_batch = 1 + kLeastClaimBytes / (column_count * row_count * (src_width + dst_width));
}

void OwnedSchedule::lay_out_columns() {
  const Group& group = tiling_.columns;
  const ShuffleProgram& shuffle = tiling_.shuffle;
  period = shuffle.pieces;
  period_step = shuffle.src_step;
  vector_count = static_cast<int>(shuffle.window_counts.size());
  window_count = static_cast<int>(shuffle.window_starts.size());
  window_counts = shuffle.window_counts.data();
  window_starts = shuffle.window_starts.data();
  window_indices = shuffle.indices.data();
  if (gather == Gather::Shuffle) {
    src_columns_ = tiling_.offsets(group, &Axis::src_stride, period);
    step_pieces = group.inner;
    step_stride = period_step / (period / step_pieces);
    most_windows = shuffle.most_windows;
    row_reads = span_of(shuffle.window_starts, shuffle.vector_bytes);
  } else if (gather != Gather::Direct) {
    src_columns_ = tiling_.offsets(group, &Axis::src_stride, column_count);
    row_reads = span_of(src_columns_, std::max<int64_t>(src_width, kLineBytes));
  }
  src_columns = src_columns_.data();

  run_pieces = 1;
  for (int i = 0; i < group.count; ++i) {
    if (tiling_.axes[group.axes[i]].dst_stride != run_pieces * dst_width) break;
    run_pieces *= tiling_.extent(group.axes[i]);
  }
  dst_runs = nullptr;
  if (run_pieces == column_count) return;
  dst_runs_ = tiling_.offsets(group, &Axis::dst_stride, column_count);
  for (int64_t i = 0; i < column_count / run_pieces; ++i) dst_runs_[i] = dst_runs_[i * run_pieces];
  dst_runs = dst_runs_.data();
}

void OwnedSchedule::lay_out_rows() {
  const Group& group = tiling_.rows;
  src_rows_ = tiling_.offsets(group, &Axis::src_stride, row_count);
  const std::vector<int64_t> starts = tiling_.offsets(group, &Axis::dst_stride, row_count);
  rows_.resize(row_count);
  rows_[0] = {0, 1, 0};

  // The axes that continue a row in the destination, in turn, do not change its carry.
  int continuing = tiling_.columns.axes[tiling_.columns.count - 1];
  int64_t filled = carry_count = 1;
  for (int i = 0; i < group.count; ++i) {
    const bool continues = group.axes[i] == continuing - 1 && !tiling_.is_cut(continuing);
    const int64_t extent = tiling_.extent(group.axes[i]);
    for (int64_t k = filled; k < filled * extent; ++k) {
      rows_[k] = {starts[k], 1, rows_[k - filled].carry + (continues ? 0 : carry_count)};
    }
    filled *= extent;
    if (continues) {
      --continuing;
    } else {
      carry_count *= static_cast<int>(extent);
    }
  }
  if (!dst_runs && !tiling_.is_cut(tiling_.columns.axes[tiling_.columns.count - 1])) {
    for (int64_t k = row_count - 2; k >= 0; --k) {
      if (starts[k + 1] == starts[k] + column_count * dst_width)
        rows_[k].adjacent += rows_[k + 1].adjacent;
    }
  }
  src_rows = src_rows_.data();
  rows = rows_.data();
}

void OwnedSchedule::lay_out_strips(Traffic traffic) {
  int64_t most = std::max(batch_rows, gather == Gather::Move ? kLineBytes / src_width : 1);
  if (gather == Gather::Move && src_width < 8) most = (most + 3) / 4 * 4;
  if (gather == Gather::Transpose) most = kLineBytes / src_width;
  strips_.reserve(row_count / most + 1);
  for (int first = 0; first < row_count; first += strips_.back().count) {
    Strip strip{first, static_cast<int>(std::min(most, row_count - first)), 0, 0, false, false};
    if (gather == Gather::Transpose) {
      // Rows join while each has a lane to itself within one line's length.
      const int64_t origin = src_rows[first];
      int64_t low = 0, high = 0;
      uint64_t taken = 1;
      int count = 1;
      for (; count < strip.count; ++count) {
        const int64_t at = src_rows[first + count] - origin;
        const uint64_t lane = uint64_t{1} << (at & (kLineBytes - 1));
        if (std::max(high, at) - std::min(low, at) >= kLineBytes) break;
        if ((at & (src_width - 1)) != 0 || (taken & lane) != 0) break;
        low = std::min(low, at);
        high = std::max(high, at);
        taken |= lane;
      }
      const auto is_shifted = [&](int64_t row, int64_t earlier) {
        return row - earlier == origin - src_rows[first - count];
      };
      const int64_t* const own = src_rows + first;
      const bool repeats = first > 0 && strips_.back().count == count &&
                           std::equal(own, own + count, own - count, is_shifted);
      strip = {first, count, origin + low, high - low + src_width, repeats, false};
    } else if (gather == Gather::Move) {
      const int64_t* const own = src_rows + first;
      const int64_t step = strip.count > 1 ? own[1] - own[0] : 0;
      int even = 1;
      while (std::abs(step) == src_width && even < strip.count && own[even] - own[even - 1] == step)
        ++even;
      if (src_width < 8 && even * src_width >= 12) strip.count = even;
      const auto [low, high] = std::minmax_element(own, own + strip.count);
      strip = {first, strip.count, *low, *high - *low + src_width, false, even == strip.count};
    }
    strips_.push_back(strip);
  }
  const int64_t count = strip_count = strips_.size();
  for (int64_t k = count - 2; k >= 0 && gather == Gather::Transpose; --k) {
    Strip &strip = strips_[k], &next = strips_[k + 1];
    strip.step = next.src - strip.src;
    if (next.repeats) strip.alike += next.step == strip.step ? next.alike : 1;
  }
  strips_.push_back({static_cast<int>(row_count), 0, 0, 0, false, false});
  strips = strips_.data();
  strips_ahead = 0;
  if (gather == Gather::Transpose && traffic != Traffic::Cached && tiling_.tuned.band_bytes == 0) {
    // The line in which a run ends may be missed, so runs must be long.
    const int64_t ahead = std::max<int64_t>(kPrefetchedLines / column_count, 2);
    if (count >= 2 * ahead && tiling_.source_run_bytes() >= kLongRunBytes &&
        strips[0].bytes > kLineBytes / 2)
      strips_ahead = ahead;
  }
  // Transpose throws unwanted lanes into one more row. Other gathers overrun the last by a little.
  const int64_t row_bytes = column_count * src_width;
  strip_bytes =
      gather == Gather::Direct ? whole_lines(row_bytes)
      : gather == Gather::Transpose
          ? whole_lines((batch_rows + most + 1) * row_bytes)
          : whole_lines((batch_rows + most) * row_bytes + period * src_width + kLineBytes);
}

// Columns are an odd number of lines apart there, with room for a load that overhangs the last row.
void OwnedSchedule::lay_out_stage() {
  stage_bytes = 0;
  if (!tiling_.stages || gather != Gather::Transpose) return;
  const Span run = span_of(src_rows_, src_width);
  if (run.end - run.begin > 2 * tiling_.tuned.stage_bytes / column_count) return;
  stage_pitch = (whole_lines(run.end - run.begin) + kLineBytes) | kLineBytes;
  stage_origin = -run.begin;
  stage_bytes = 2 * stage_pitch * column_count;
  strips_ahead = std::min<int64_t>(2, strips_.size() - 1);
}

}  // namespace interop::cpu
