// Casts gathered rows and writes them to the destination, a few lines at a time.
//
// A core has few slots for lines on their way to memory. Were a whole strip written at once, the
// core would idle until they emptied, and memory would then idle while the next was gathered. So
// the gather of each strip reports its progress, and the strip before is written in step with it.
#pragma once

#include "cpu/simd/stream.h"

namespace interop::cpu {
namespace {

// Rows that lie end to end in a buffer, and the tile that they belong to.
struct Delivery {
  char* dst;
  const Row* rows;
  int64_t row_count, column_count;
  const char* data;
};

constexpr int64_t kPlenty = int64_t{1} << 60;

// The commonest steps of a Writer: short rows that stream with no cast. They are bound by their
// count of instructions, so a transpose keeps this part of the Writer in its registers.
struct RowStreamer {
  Streamer streamer;
  char* dst;
  const char* data;
  const Row *row, *end;
  int64_t row_bytes, credit;

  INTEROP_INLINE void advance(int64_t gathered_bytes) {
    if ((credit += gathered_bytes) <= 0) return;
    do {
      streamer.write_row(row->carry, dst + row->dst, data, row_bytes);
      data += row_bytes;
      credit = ++row == end ? -kPlenty : credit - row_bytes;
    } while (__builtin_expect(credit > 0, false));
  }
};

class Writer {
 public:
  // Both move on by the bytes of the source that are dealt with.
  Prefetcher reads{}, writes{};
  const Streamer streamer;

  Writer(const Schedule& schedule, char* batch, char* carries)
      : streamer(carries, schedule.carry_count), s_(schedule), batch_(batch) {}

  // The data must stay as it is until the next call of `take` or `flush`.
  INTEROP_INLINE void take(const Delivery& delivery) {
    flush();
    dst_ = delivery.dst, data_ = delivery.data;
    row_ = delivery.rows, end_ = row_ + delivery.row_count;
    credit_ = 0;
    if (columns_ != delivery.column_count) choose_steps(delivery.column_count);
  }

  INTEROP_INLINE void write_now(const Delivery& delivery) {
    take(delivery);
    flush();
  }

  INTEROP_INLINE void advance(int64_t gathered_bytes) {
    if ((credit_ += gathered_bytes) > 0) write_(*this);
  }

  INTEROP_INLINE void flush() {
    if (credit_ < -kPlenty / 2) return;
    credit_ = kPlenty;
    write_(*this);
  }

  // Whether a RowStreamer can do all that is left to do.
  bool streams_rows() const { return s_.overlaps_writes && write_ == call<&Writer::stream_rows>; }

  // It stands in for this until `resume`.
  INTEROP_INLINE RowStreamer row_streamer() const {
    return {streamer, dst_, data_, row_, end_, columns_ * s_.dst_width, credit_};
  }
  INTEROP_INLINE void resume(const RowStreamer& rows) {
    data_ = rows.data, row_ = rows.row, credit_ = rows.credit;
  }

  // For a dense source, which has no gather to overlap with.
  __attribute__((noinline)) void stream(int carry, char* dst, const char* src, int64_t bytes) {
    const Streamer local = streamer;
    Prefetcher prefetcher = reads;
    local.write_long_run(carry, dst, src, bytes, prefetcher);
    reads = prefetcher;
  }

 private:
  // Each writes until the credit is spent.
  using Steps = void (*)(Writer&);

  template <void (Writer::*kMethod)()>
  static void call(Writer& self) {
    (self.*kMethod)();
  }

  void choose_steps(int64_t columns) {
    columns_ = columns;
    const int64_t bytes = columns * s_.dst_width;
    if (!s_.streams) {
      steps_ = s_.writes_runs ? call<&Writer::write_runs<false>> : call<&Writer::write_rows<false>>;
    } else if (s_.cast.stage_count > 0) {
      steps_ = s_.writes_runs ? call<&Writer::write_runs<true>> : call<&Writer::write_rows<true>>;
    } else if (s_.writes_runs) {
      steps_ = call<&Writer::stream_within_run>;
    } else if (bytes >= kLineBytes) {
      steps_ = call<&Writer::stream_rows>;
    } else {
      steps_ = call<&Writer::write_rows<true>>;
    }
    write_ = (s_.src_lines.line_count > 0 && !s_.gather_prefetches) || s_.dst_lines.line_count > 0
                 ? call<&Writer::prefetch_and_write>
                 : steps_;
  }

  // A step at a time, however much is due.
  INTEROP_INLINE void prefetch_and_write() {
    do {
      const int64_t due = credit_;
      const char* const from = data_;
      credit_ = 1;
      steps_(*this);
      const int64_t bytes = data_ - from;
      if (credit_ != -kPlenty) credit_ = due - bytes;
      fetch(reads, bytes);
      fetch(writes, bytes);
    } while (credit_ > 0);
  }

  // At least a step, to repay the call.
  INTEROP_INLINE void stream_rows() {
    RowStreamer rows = row_streamer();
    rows.advance(kStepBytes - 1);
    if (rows.credit != -kPlenty) rows.credit -= kStepBytes - 1;
    resume(rows);
  }

  // The commonest step of write_runs.
  INTEROP_INLINE void stream_within_run() {
    do {
      if (run_left_ < 2 * kStepBytes || phase_of(run_) != 0) return write_runs<true>();
      stream_lines<kStepBytes / kLineBytes>(run_, data_);
      run_ += kStepBytes, data_ += kStepBytes, run_left_ -= kStepBytes;
    } while ((credit_ -= kStepBytes) > 0);
  }

  static INTEROP_INLINE void fetch(Prefetcher& shared, int64_t bytes) {
    if (shared.rate == 0) return;
    Prefetcher local = shared;
    local.advance(bytes);
    shared = local;
  }

  INTEROP_INLINE void cast(char* dst, const char* src, int64_t count) const {
    if (s_.cast.stage_count > 1) return run_cast(s_.cast, dst, src, count);
    s_.cast.stages[0].run(dst, src, count * s_.cast.stages[0].values_per_element);
  }

  // Short rows, each of which is apart from the next or has gaps.
  template <bool kStreams>
  __attribute__((noinline)) void write_rows() {
    const int64_t pitch = columns_ * s_.delivered_width, bytes = columns_ * s_.dst_width;
    do {
      const int64_t count = smaller(s_.step_rows, end_ - row_);
      const Row *row = row_, *const end = row_ += count;
      const char* data = data_;
      char* const dst = dst_;
      data_ += count * pitch;
      credit_ -= count * pitch;
      if (s_.cast.stage_count > 0) {
        cast(batch_, data, count * columns_ * s_.values);
        data = batch_;
      }
      if (kStreams) {
        const Streamer local = streamer;
        for (; row != end; ++row, data += bytes)
          local.write_run(row->carry, dst + row->dst, data, bytes);
      } else if (s_.dst_runs) {
        for (; row != end; ++row, data += bytes) scatter(dst + row->dst, data);
      } else {
        for (; row != end; ++row, data += bytes) copy_run(dst + row->dst, data, bytes);
      }
      if (end == end_) credit_ = -kPlenty;
    } while (credit_ > 0);
  }

  // Long rows, or rows that lie end to end in the destination too. Steps end on lines.
  template <bool kStreams>
  __attribute__((noinline)) void write_runs() {
    const int src_shift = __builtin_ctz(s_.cast.src_size),
              dst_shift = __builtin_ctz(s_.cast.dst_size);
    do {
      if (run_left_ == 0) {
        const int64_t joined = smaller(row_->adjacent, end_ - row_);
        run_ = dst_ + row_->dst, carry_ = row_->carry, run_left_ = joined * columns_ * s_.dst_width;
        row_ += joined;
      }
      char* const dst = run_;
      const char* data = data_;
      int64_t count = s_.step_values - (phase_of(dst) >> dst_shift);
      if (run_left_ >> dst_shift < count + s_.step_values / 2) count = run_left_ >> dst_shift;
      const int64_t bytes = count << dst_shift;
      run_ += bytes, data_ += count << src_shift, run_left_ -= bytes;
      credit_ -= count << src_shift;
      if (s_.cast.stage_count > 0) {
        cast(kStreams ? batch_ : dst, data, count);
        data = batch_;
      } else if (!kStreams) {
        copy_run(dst, data, bytes);
      }
      if (kStreams) Streamer(streamer).write_run(carry_, dst, data, bytes);
      if (run_left_ == 0 && row_ == end_) credit_ = -kPlenty;
    } while (credit_ > 0);
  }

  static INTEROP_INLINE void copy_run(char* dst, const char* data, int64_t bytes) {
    if (bytes <= kLineBytes) return copy_short(dst, data, bytes);
    copy_fixed<kLineBytes>(dst, data);
    for (int64_t done = kLineBytes - phase_of(dst); done < bytes - kLineBytes; done += kLineBytes) {
      copy_fixed<kLineBytes>(dst + done, data + done);
      asm("");  // Or GCC calls memcpy.
    }
    copy_fixed<kLineBytes>(dst + bytes - kLineBytes, data + bytes - kLineBytes);
  }

  void scatter(char* dst, const char* data) const {
    const int64_t runs = s_.run_pieces == 1 ? columns_ : columns_ / s_.run_pieces;
    const int64_t* const offsets = s_.dst_runs;
    with_mover(s_.run_pieces * s_.dst_width, [=](auto mover) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < runs; ++i) mover(dst + offsets[i], data + i * mover.bytes());
    });
  }

  const Schedule& s_;
  char* const batch_;
  Steps write_ = nullptr, steps_ = nullptr;  // With prefetches, if there are any, and without.
  int64_t credit_ = -kPlenty;  // Bytes of the data that are due. Far below zero if there is none.

  // What is left of the delivery.
  char* dst_ = nullptr;
  const char* data_ = nullptr;
  const Row *row_ = nullptr, *end_ = nullptr;
  int64_t columns_ = 0;
  char* run_ = nullptr;
  int64_t run_left_ = 0, carry_ = 0;
};

}  // namespace
}  // namespace interop::cpu
