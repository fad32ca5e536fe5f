#include "cpu/interleave.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>

#include "cpu/engine.h"
#include "cpu/float_mode.h"
#include "cpu/kernels.h"
#include "cpu/pool.h"
#include "cpu/walk.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace interop::cpu {
namespace {

constexpr int64_t kLine = 64;
constexpr int kMostMembers = 256;
constexpr int64_t kMostBlockBytes = kMostMembers * kLine;  // It stays in the L1 cache.
constexpr int64_t kColumnBlockBytes = 4096;
constexpr int64_t kShortRunBytes = 256;  // Longer runs have most of their lines to themselves.

// Thresholds, in bytes read plus bytes written.
constexpr int64_t kBytesPerClaim = 512 << 10;

// The longest stretch of the destination that an item writes without a gap.
int64_t run_bytes(const Batch& batch, const Batch::Form& form) {
  const Axis* axes = batch.axes_of(form);
  int64_t bytes = size_of(form.conversion.destination);
  for (int i = form.ndim - 1; i >= 0 && axes[i].dst_stride == bytes; --i) bytes *= axes[i].size;
  return bytes;
}

struct Column {
  const char* src;
  int64_t src_stride;
  int member;
};

// A row is one step along the outermost axis, which all members share.
class Job {
 public:
  Job(const Batch& batch, size_t first, size_t count, bool may_stream)
      : batch_(batch), items_(&batch.items()[first]), count_(static_cast<int>(count)) {
    const Axis& outer = *batch.axes_of(batch.form_of(items_[0]));
    rows_ = outer.size;
    pitch_ = outer.dst_stride;
    size_ = size_of(batch.form_of(items_[0]).conversion.destination);
    int64_t row_bytes = 0, row_end = 0;
    for (int i = 0; i < count_; ++i) {
      const Batch::Form& form = batch.form_of(items_[i]);
      kernels_.prepare_cast(form.conversion, casts_[i]);
      traffic_ += traffic_of(form);
      row_bytes += form.count / rows_ * casts_[i].dst_size;
      const int64_t end = reach_of(batch, items_[i], true).end - (rows_ - 1) * pitch_;
      row_end = std::max(row_end, offset_of(i) + end);
    }
    if (!find_columns()) column_count_ = 0;
    const int64_t per_line = kLine / size_;
    block_rows_ = column_count_
                      ? std::max<int64_t>(kColumnBlockBytes / row_bytes / per_line, 1) * per_line
                      : std::max<int64_t>(kMostBlockBytes / row_bytes, 1);
    const int64_t blocks = kBytesPerClaim / (traffic_ / rows_ * block_rows_);
    claim_rows_ = std::max<int64_t>(blocks, 1) * block_rows_;
    streams_ = row_bytes == pitch_ && row_end == pitch_ && pitch_ <= kMostBlockBytes && may_stream;
  }

  void run() {
    run_with_helpers(traffic_ > kBytesPerClaim ? threads_for(traffic_) - 1 : 0, work, this);
  }

 private:
  int64_t offset_of(int member) const { return items_[member].dst - items_[0].dst; }

  // False unless the members are, or have been merged from, adjacent columns of one width.
  bool find_columns() {
    for (int i = 0; i < count_; ++i) {
      const Batch::Form& form = batch_.form_of(items_[i]);
      const Axis* axes = batch_.axes_of(form);
      const Axis across = form.ndim == 1 ? Axis{1, size_, 0} : axes[1];
      if (form.ndim > 2 || casts_[i].dst_size != size_ || across.dst_stride != size_ ||
          offset_of(i) != column_count_ * size_ || across.size > kMostMembers - column_count_ ||
          (form.ndim == 2 && axes[0].src_stride != casts_[i].src_size)) {
        return false;
      }
      for (int64_t k = 0; k < across.size; ++k) {
        columns_[column_count_++] = {items_[i].src + k * across.src_stride, axes[0].src_stride, i};
      }
    }
    return true;
  }

  static void work(void* context) {
    Job& job = *static_cast<Job*>(context);
    const DefaultFloatMode mode;
    for (int64_t row; (row = job.next_row_.fetch_add(job.claim_rows_)) < job.rows_;) {
      const int64_t end = std::min(row + job.claim_rows_, job.rows_);
      for (; row < end; row += job.block_rows_) {
        job.write_block(row, std::min(job.block_rows_, end - row));
      }
    }
#if defined(__x86_64__)
    if (job.streams_) _mm_sfence();
#endif
  }

  void write_block(int64_t row, int64_t rows) const {
    alignas(kLine) char block[kMostBlockBytes];
    char* const dst = items_[0].dst + row * pitch_;
    char* const out = streams_ ? block : dst;
    column_count_ ? write_columns(out, row, rows) : write_members(out, row, rows);
    if (streams_) kernels_.stream_block(dst, block, rows * pitch_);
  }

  void write_columns(char* out, int64_t row, int64_t rows) const {
    alignas(kLine) char staged[kMostBlockBytes];
    const char* starts[kMostMembers];
    for (int k = 0; k < column_count_; ++k) {
      const Column& column = columns_[k];
      const Cast& cast = casts_[column.member];
      starts[k] = column.src + row * column.src_stride;
      if (cast.stage_count == 0 && column.src_stride == size_) continue;
      CopyPlan plan;
      plan.kind = CopyKind::General;
      plan.src = starts[k];
      starts[k] = plan.dst = staged + k * block_rows_ * size_;
      plan.ndim = 1;
      plan.axes[0] = {rows, size_, column.src_stride};
      walk(plan, kernels_, cast);
    }
    kernels_.interleave(out, pitch_, starts, column_count_, rows, size_);
  }

  void write_members(char* out, int64_t row, int64_t rows) const {
    for (int i = 0; i < count_; ++i) {
      CopyPlan plan;
      batch_.expand(items_[i], plan);
      plan.dst = out + offset_of(i);
      plan.src += row * plan.axes[0].src_stride;
      plan.count = plan.count / rows_ * rows;
      plan.axes[0].size = rows;
      walk(plan, kernels_, casts_[i]);
    }
  }

  const Kernels& kernels_ = selected_kernels();
  const Batch& batch_;
  const Batch::Item* const items_;
  const int count_;
  int64_t rows_, pitch_, size_, block_rows_, claim_rows_, traffic_ = 0;
  bool streams_;
  int column_count_ = 0;
  Cast casts_[kMostMembers];
  Column columns_[kMostMembers];
  alignas(kLine) std::atomic<int64_t> next_row_{0};
};

}  // namespace

size_t count_interleaved(const Batch& batch, size_t first) noexcept {
  const auto& items = batch.items();
  const Axis* outer = nullptr;
  size_t end = first;
  for (; end < items.size() && end - first < kMostMembers; ++end) {
    const Batch::Form& form = batch.form_of(items[end]);
    if (form.kind == CopyKind::Nothing || form.kind == CopyKind::Linear) break;
    const Axis* own = batch.axes_of(form);
    const int64_t run = run_bytes(batch, form);
    if (run >= kShortRunBytes || run >= own->dst_stride) break;
    if (outer == nullptr) {
      outer = own;
    } else {
      const auto at = reinterpret_cast<uintptr_t>(items[end].dst);
      if (own->size != outer->size || own->dst_stride != outer->dst_stride ||
          at - reinterpret_cast<uintptr_t>(items[end - 1].dst) > kShortRunBytes ||
          at - reinterpret_cast<uintptr_t>(items[first].dst) >= uintptr_t(own->dst_stride)) {
        break;
      }
    }
  }
  return end - first > 1 ? end - first : 0;
}

void execute_interleaved(const Batch& batch, size_t first, size_t count, bool may_stream) noexcept {
  // Too large for the stack of a small thread.
  if (const std::unique_ptr<Job> job{new (std::nothrow) Job(batch, first, count, may_stream)}) {
    return job->run();
  }
  for (size_t i = first; i < first + count; ++i) {
    CopyPlan plan;
    batch.expand(batch.items()[i], plan);
    execute(plan);
  }
}

}  // namespace interop::cpu
