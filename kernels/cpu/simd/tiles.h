// Runs tiles. Each strip of rows is gathered into the L1 cache while the strip before is written
// out, and the lines of those that follow are fetched.
#pragma once

#include "cpu/simd/gather.h"
#include "cpu/simd/odd_pieces.h"
#include "cpu/simd/shuffle.h"
#include "cpu/simd/stage.h"
#include "cpu/simd/transpose.h"

namespace interop::cpu {
namespace {

// From here libc can write whole lines without reading them first, which no loop of stores can.
constexpr int64_t kLibraryCopyBytes = 8192;

class GridCursor {
 public:
  GridCursor(const Schedule& schedule, int64_t position) : s_(schedule) {
    for (int i = 0; i < s_.grid_ndim; ++i) {
      index_[i] = position % s_.grid[i].size;
      position /= s_.grid[i].size;
    }
  }

  // The tile here, before a step to the next.
  Tile take() {
    Tile tile{0, 0, s_.column_count, s_.row_count};
    bool steps = true;
    for (int i = 0; i < s_.grid_ndim; ++i) {
      const GridAxis& axis = s_.grid[i];
      const bool is_last = index_[i] == axis.size - 1;
      tile.dst += index_[i] * axis.dst_stride;
      tile.src += index_[i] * axis.src_stride;
      if (is_last) {
        tile.columns = smaller(tile.columns, axis.last_columns);
        tile.rows = smaller(tile.rows, axis.last_rows);
      }
      if (steps) index_[i] = is_last ? 0 : index_[i] + 1;
      steps &= is_last;
    }
    return tile;
  }

 private:
  const Schedule& s_;
  int64_t index_[kMaxAxes];
};

class TileRunner {
 public:
  TileRunner(const Schedule& schedule, char* scratch, RowStep* step)
      : s_(schedule),
        step_(step),
        stage_(s_, scratch),
        strip_(scratch + s_.stage_bytes),
        spare_strip_(strip_ + s_.strip_bytes),
        stepped_(spare_strip_ + s_.strip_bytes),
        spare_stepped_(stepped_ + s_.stepped_bytes),
        batch_(spare_stepped_ + s_.stepped_bytes),
        patched_columns_(reinterpret_cast<int64_t*>(batch_ + s_.batch_bytes)),
        bands_(batch_ + s_.batch_bytes + s_.patch_bytes),
        read_course_(s_.src_lines, s_.src, bands_),
        write_course_(s_.dst_lines, s_.dst, bands_ + s_.band_bytes),
        writer_(s_, batch_, bands_ + 2 * s_.band_bytes + kLineBytes) {}

  void run(ItemRange range) {
    GridCursor cursor(s_, range.begin), ahead(s_, range.begin + s_.lookahead);
    for (int64_t i = range.begin; i < range.end; ++i) {
      const int64_t end = tile_.dst + tile_.columns * s_.dst_width;
      tile_ = cursor.take();
      starts_runs_ = s_.streams && tile_.dst != end;
      const bool has_next = i + s_.lookahead < range.end;
      const Tile next = has_next && s_.looks_ahead ? ahead.take() : tile_;
      if (step_) step_->start_tile(i, tile_);
      if (s_.looks_ahead) aim_prefetchers(next);
      if (s_.stage_bytes > 0) {
        if (i == range.begin) stage_.begin(tile_);
        stage_.finish(patched_columns_);
        if (has_next) stage_.begin(next);
      }
      if (s_.gather == Gather::Move && s_.skips_strip) {
        move_tile(s_, tile_);
      } else {
        s_.gather == Gather::Direct || s_.shuffles_lines ? run_rows() : run_strips();
      }
    }
  }

  void finish() {
    writer_.flush();
    writer_.streamer.finish();
  }

 private:
  void aim_prefetchers(const Tile& next) {
    if (tile_.columns != paced_.columns || tile_.rows != paced_.rows) {
      paced_ = tile_;
      const int64_t pieces = tile_.columns * tile_.rows, delivered = pieces * s_.delivered_width;
      read_course_.pace(tile_.rows, s_.row_count,
                        s_.gather_prefetches ? pieces * s_.src_width : delivered);
      write_course_.pace(tile_.rows, s_.row_count, delivered);
    }
    next_src_ = s_.stage_bytes > 0 ? tile_.src : next.src;
    (s_.gather_prefetches ? reads_ : writer_.reads) = read_course_.from(tile_.src, next.src);
    writer_.writes = write_course_.from(tile_.dst, next.dst);
  }

  INTEROP_INLINE Delivery delivery(int64_t first, int64_t count, const char* data) const {
    return {s_.dst + tile_.dst, s_.rows + first, count, tile_.columns, data};
  }

  void run_rows() {
    const int64_t bytes = tile_.columns * s_.src_width;
    if (starts_runs_) writer_.streamer.fetch_edges(s_.dst + tile_.dst, s_.rows, tile_.rows, 0);
    for (int64_t j = 0; j < tile_.rows; ++j) {
      const int64_t at = tile_.src + s_.src_rows[j];
      const char* src = s_.src + at;
      char* const dst = s_.dst + tile_.dst + s_.rows[j].dst;
      if (s_.shuffles_lines) {
        if (shuffle_directly(s_.rows[j], at)) continue;
        shuffle_row(s_, strip_, at, tile_.columns, writer_);
        writer_.write_now(delivery(j, 1, strip_));
      } else if (s_.cast.stage_count == 0 && s_.streams) {
        if (!can_read(s_, at - kLineBytes, at + bytes + kLineBytes))
          src = static_cast<char*>(std::memcpy(strip_, src, bytes));
        writer_.stream(s_.rows[j].carry, dst, src, bytes);
      } else if (s_.cast.stage_count == 0 && bytes >= kLibraryCopyBytes) {
        copy_dense(dst, src, bytes);
      } else {
        writer_.write_now(delivery(j, 1, src));
      }
    }
  }

  // Small strips are delivered several at a time.
  void run_strips() {
    const int64_t pitch = tile_.columns * s_.src_width;
    has_slots_ = false;
    int64_t first = 0, held = 0;
    int carries = 0;
    const Strip *strip = s_.strips, *later = s_.strips + s_.strips_ahead;
    int64_t later_tile = tile_.src;
    while (first < tile_.rows) {
      const int64_t left = tile_.rows - strip->first, count = smaller(strip->count, left);
      if (later->first >= tile_.rows) later = s_.strips, later_tile = next_src_;
      later_ = reinterpret_cast<uintptr_t>(s_.src) + later_tile + later->src;
      const int64_t repeats = repeats_of(strip, smaller(left, tile_.rows - later->first), held);
      const int64_t rows = repeats * count;
      if (s_.stage_bytes > 0) stage_.advance(strip->first + rows, tile_.rows);
      if (starts_runs_) {
        carries =
            writer_.streamer.fetch_edges(s_.dst + tile_.dst, s_.rows + strip->first, rows, carries);
      }
      const Strip& taken = *strip;
      strip += repeats;
      later += smaller(repeats, s_.strips + s_.strip_count - later);
      if (s_.skips_strip && transpose(s_.dst + tile_.dst, taken, count, 1)) {
        first += count;
        continue;
      }
      gather(strip_ + held * pitch, taken, count, repeats);
      held += rows;
      if (held < s_.batch_rows && first + held < tile_.rows && !s_.skips_strip) continue;
      deliver(first, held);
      first += held;
      held = 0;
    }
  }

  // The rows that the strip holds.
  INTEROP_INLINE void deliver(int64_t first, int64_t count) {
    if (!step_) return hand_over(first, count, strip_, spare_strip_);
    for (int64_t done = 0; done < count; done += s_.stepped_rows) {
      const int64_t rows = smaller(s_.stepped_rows, count - done);
      step_->run(stepped_, strip_ + done * tile_.columns * s_.src_width, first + done, rows);
      hand_over(first + done, rows, stepped_, spare_stepped_);
    }
  }

  // Leaves `buffer` free to be filled again.
  INTEROP_INLINE void hand_over(int64_t first, int64_t count, char*& buffer, char*& spare) {
    char* const full = buffer;
    writer_.take(delivery(first, count, full));
    if (!s_.overlaps_writes) return writer_.flush();
    buffer = spare, spare = full;
  }

  // How many strips one transpose can take, from this on, within `rows` and the batch.
  INTEROP_INLINE int64_t repeats_of(const Strip* strip, int64_t rows, int64_t held) const {
    if (strip->alike == 1 || s_.skips_strip || tile_.columns * s_.src_width < 16) return 1;
    const uint32_t room = smaller(rows, s_.batch_rows - held + strip->count - 1);
    const int64_t repeats = smaller(strip->alike, room / strip->count);
    return repeats > 1 && can_load_row(s_, tile_.src + strip->src) &&
                   can_load_row(s_, tile_.src + strip[repeats - 1].src)
               ? repeats
               : 1;
  }

  void gather(char* out, const Strip& strip, int64_t count, int64_t repeats) {
    const int64_t* rows = s_.src_rows + strip.first;
    const int64_t width = s_.src_width, pitch = tile_.columns * width;
    const char* const src = s_.src + tile_.src;
    if (s_.gather == Gather::Shuffle) {
      for (int64_t j = 0; j < count; ++j)
        shuffle_row(s_, out + j * pitch, tile_.src + rows[j], tile_.columns, writer_);
    } else if (s_.skips_strip || !transpose(out, strip, count, repeats)) {
      const int64_t at = tile_.src + strip.src;
      const bool is_odd = width < kLineBytes && (width & (width - 1)) != 0;
      if (!is_odd || !can_load_row(s_, at) || !can_load_row(s_, at + strip.bytes)) {
        move_strip(out, pitch, src, width, rows, count, s_.src_columns, tile_.columns, writer_);
      } else if (!strip.is_even || !transpose_odd_pieces(out, src, width, rows, count,
                                                         s_.src_columns, tile_.columns, writer_)) {
        move_strip_loosely(out, src, width, rows, count, s_.src_columns, tile_.columns, writer_);
      }
    }
  }

  // The column offsets for a transpose of this strip, or null if it cannot have one. A column too
  // near the source's end for a whole vector is read from the padded copy of that end.
  const int64_t* loadable_columns(const Strip& strip) {
    if (s_.gather != Gather::Transpose || tile_.columns * s_.src_width < 16) return nullptr;
    if (s_.stage_bytes > 0) return patched_columns_;
    const int64_t at = tile_.src + strip.src;
    if (can_load_row(s_, at)) return s_.src_columns;
    for (int64_t i = 0; i < tile_.columns; ++i) {
      const int64_t column = s_.src_columns[i];
      if (at + column < s_.readable.begin) return nullptr;
      patched_columns_[i] =
          column + (at + column + kLineBytes > s_.readable.end ? s_.tail_shift : 0);
    }
    return patched_columns_;
  }

  // False, with nothing done, if this strip cannot be transposed in registers.
  bool transpose(char* out, const Strip& strip, int64_t count, int64_t repeats) {
    const int64_t* const columns = loadable_columns(strip);
    if (!columns) return has_slots_ = false;
    const int shift = __builtin_ctzll(s_.src_width), lanes = kLineBytes >> shift;
    if (!has_slots_ || !strip.repeats || count < strip.count || s_.skips_strip) {
      const int64_t pitch = tile_.columns * s_.src_width;
      const auto unwanted = reinterpret_cast<intptr_t>(strip_) - reinterpret_cast<intptr_t>(out);
      for (int k = 0; count < lanes && k < lanes; ++k) {
        slots_[k] = s_.skips_strip ? unwanted : count * pitch;
      }
      for (int64_t j = 0, row = strip.first; j < count; ++j, ++row) {
        slots_[(s_.src_rows[row] - strip.src) >> shift] =
            s_.skips_strip ? s_.rows[row].dst : j * pitch;
      }
    }
    const char* const src = s_.src + tile_.src + strip.src;
    const int64_t bytes = count * tile_.columns * s_.src_width, step = strip.step;
    // The far end of the next strip, in case the columns do not start on lines.
    const int64_t next = s_.strips_ahead == 0 ? step + (step > 0 ? kLineBytes - 1 : 0) : 0;
    StripTranspose job{out,
                       slots_,
                       {src, columns, reinterpret_cast<uintptr_t>(src) + next, {later_, columns}},
                       strip.bytes,
                       count,
                       tile_.columns,
                       repeats,
                       bytes,
                       step,
                       step,
                       0};
    if (reads_.rate != 0) {
      const int64_t lines = strip.bytes > kVectorBytes / 2 ? tile_.columns : 0;
      job.columns.later = reads_.delegate(repeats * bytes, repeats * lines);
      job.later_step = 0, job.later_offsets_step = lines;
    }
    static constexpr decltype(&transpose_strips<u8>) kKernels[] = {
        transpose_strips<u8>, transpose_strips<u16>, transpose_strips<u32>, transpose_strips<u64>};
    kKernels[shift](job, s_.is_cached, writer_);
    return has_slots_ = true;
  }

  // Sends all the whole lines that it can straight to the destination. False, with nothing done, if
  // there are none.
  bool shuffle_directly(const Row& row, int64_t at) {
    char* const dst = s_.dst + tile_.dst + row.dst;
    const int64_t step_bytes = s_.step_pieces * s_.src_width;
    const int64_t head = steps_to_line(dst, step_bytes);
    const int64_t columns = tile_.columns - head * s_.step_pieces;
    const int64_t repeats = columns / (s_.period * kPeriodsAtOnce) * kPeriodsAtOnce;
    const int64_t first = at + head * s_.step_stride, end = first + repeats * s_.period_step;
    if (head < 0 || repeats <= 0) return false;
    if (!can_load_row(s_, first) || !can_load_row(s_, end - s_.period_step)) return false;
    const auto through_strip = [&](char* to, int64_t from, int64_t pieces) {
      if (pieces == 0) return;
      shuffle_row(s_, strip_, from, pieces, writer_);
      if (s_.streams)
        return writer_.streamer.write_run(row.carry, to, strip_, pieces * s_.src_width);
      std::memcpy(to, strip_, pieces * s_.src_width);
    };
    char* const body = dst + head * step_bytes;
    through_strip(dst, at, head * s_.step_pieces);
    shuffle_lines(s_, body, s_.src + first, repeats, s_.streams, writer_.reads, writer_.writes);
    through_strip(body + repeats * s_.period * s_.src_width, end, columns - repeats * s_.period);
    return true;
  }

  const Schedule& s_;
  RowStep* const step_;
  Stage stage_;
  char* strip_;
  char* spare_strip_;  // Perhaps still being written out.
  char *stepped_, *spare_stepped_;
  char* const batch_;
  int64_t* const patched_columns_;
  char* const bands_;
  Course read_course_, write_course_;
  Prefetcher reads_{};  // In place of the writer's, if the gather prefetches.
  Writer writer_;
  Tile tile_{}, paced_{};
  int64_t next_src_ = 0;
  uintptr_t later_ = 0;       // The strip whose columns a Transpose prefetches.
  bool starts_runs_ = false;  // The tile's rows do not continue those of the tile before.
  int64_t slots_[kLineBytes];
  bool has_slots_ = false;  // They are those of the strip before.
};

void run_tiles(const Schedule& schedule, const Worker& worker) {
  TileRunner runner(schedule, worker.scratch + 2 * kLineBytes - phase_of(worker.scratch),
                    worker.step);
  for (ItemRange range = worker.claim(worker.context); range.begin < range.end;
       range = worker.claim(worker.context)) {
    runner.run(range);
  }
  runner.finish();
}

}  // namespace
}  // namespace interop::cpu
