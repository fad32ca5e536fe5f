#include "plan/staging.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "plan/batch.h"

namespace interop {
namespace {

constexpr int64_t kAlignment = 16;

int staged_size(const Conversion& c) { return std::min(size_of(c.source), size_of(c.destination)); }

int64_t staged_bytes(const Batch::Form& form) {
  return (form.count * staged_size(form.conversion) + kAlignment - 1) / kAlignment * kAlignment;
}

// Puts the axes in the block's order, and returns how many of them the block steps along.
int order_axes(CopyPlan& plan, StagedOrder order) {
  if (order == StagedOrder::Expanded) return plan.ndim;
  const auto rank = [order](const Axis& axis) -> int64_t {
    if (axis.src_stride == 0) return 0;
    return order == StagedOrder::Source ? std::llabs(axis.src_stride) : axis.dst_stride;
  };
  Axis *const begin = plan.axes, *const end = begin + plan.ndim;
  std::sort(begin, end, [&](const Axis& a, const Axis& b) {
    return std::pair(rank(a), a.dst_stride) > std::pair(rank(b), b.dst_stride);
  });
  return std::count_if(begin, end, [](const Axis& axis) { return axis.src_stride != 0; });
}

// Plans a box afresh, which sorts and merges its axes.
void replan(CopyPlan& box) {
  int64_t shape[kMaxAxes], dst_strides[kMaxAxes], src_strides[kMaxAxes];
  for (int i = 0; i < box.ndim; ++i) {
    shape[i] = box.axes[i].size;
    dst_strides[i] = box.axes[i].dst_stride;
    src_strides[i] = box.axes[i].src_stride;
  }
  make_plan({box.dst, box.src, box.ndim, shape, dst_strides, src_strides, box.conversion}, box);
}

}  // namespace

void Cutter::start(const CopyPlan& plan, StagedOrder order, int64_t limit) noexcept {
  done_ = plan.kind == CopyKind::Nothing;
  if (done_) return;
  whole_.box = plan;
  whole_.staged_ndim = order_axes(whole_.box, order);
  split_ = whole_.staged_ndim - 1;
  step_ = limit / staged_size(plan.conversion);
  for (; split_ > 0 && whole_.box.axes[split_].size <= step_; --split_) {
    step_ /= whole_.box.axes[split_].size;
  }
  std::fill_n(index_, split_ + 1, 0);
}

bool Cutter::next(Piece& piece) noexcept {
  if (done_) return false;
  piece = whole_;
  done_ = true;
  for (int i = split_; i >= 0; --i) {
    Axis& axis = piece.box.axes[i];
    const int64_t size = axis.size;
    piece.box.dst += index_[i] * axis.dst_stride;
    piece.box.src += index_[i] * axis.src_stride;
    axis.size = i == split_ ? std::min(step_, size - index_[i]) : 1;
    if (done_) {  // Carries from the axis after this one.
      index_[i] = (index_[i] + axis.size) % size;
      done_ = index_[i] == 0;
    }
  }
  return true;
}

void halve(const Piece& piece, char* place, bool entering, bool cast_on_entry,
           CopyPlan& half) noexcept {
  const CopyPlan& box = piece.box;
  const Conversion whole = box.conversion;
  const int growth = size_of(whole.destination) - size_of(whole.source);
  const bool entry_casts = growth == 0 ? cast_on_entry : growth < 0;
  const Scalar type = entry_casts ? whole.destination : whole.source;
  const Conversion unchanged{type, false, false, false, type, false};

  int64_t shape[kMaxAxes], outer[kMaxAxes], dense[kMaxAxes], step = size_of(type);
  for (int i = box.ndim - 1; i >= 0; --i) {
    shape[i] = box.axes[i].size;
    outer[i] = entering ? box.axes[i].src_stride : box.axes[i].dst_stride;
    dense[i] = i < piece.staged_ndim ? step : 0;
    if (i < piece.staged_ndim) step *= shape[i];
  }
  make_plan({entering ? place : box.dst, entering ? box.src : place,
             entering ? piece.staged_ndim : box.ndim, shape, entering ? dense : outer,
             entering ? outer : dense, entering == entry_casts ? whole : unchanged},
            half);
}

void cut_to_fit(Batch& batch, int64_t limit) {
  Batch pieces;
  pieces.reserve(batch.items().size());
  CopyPlan plan;
  Cutter cutter;
  Piece piece;
  for (const Batch::Item& item : batch.items()) {
    batch.expand(item, plan);
    if (plan.kind != CopyKind::Nothing && staged_bytes(batch.form_of(item)) <= limit) {
      pieces.add(plan);
      continue;
    }
    for (cutter.start(plan, StagedOrder::Expanded, limit); cutter.next(piece);) {
      replan(piece.box);
      pieces.add(piece.box);
    }
  }
  batch = std::move(pieces);
}

Staging next_staging(const Batch& batch, size_t first, int64_t limit) noexcept {
  Staging staging{first, first, 0};
  for (; staging.end < batch.items().size(); ++staging.end) {
    const int64_t bytes = staged_bytes(batch.form_of(batch.items()[staging.end]));
    if (staging.end > first && staging.bytes + bytes > limit) break;
    staging.bytes += bytes;
  }
  return staging;
}

void add_staged(const Batch& batch, const Staging& staging, char* block, bool entering,
                bool cast_on_entry, Batch& copies) {
  copies.reserve(staging.end - staging.first);
  Piece piece;
  for (size_t i = staging.first; i < staging.end; ++i) {
    batch.expand(batch.items()[i], piece.box);
    piece.staged_ndim = piece.box.ndim;
    halve(piece, block, entering, cast_on_entry, piece.box);
    copies.add(piece.box);
    block += staged_bytes(batch.form_of(batch.items()[i]));
  }
  copies.merge_neighbours();
}

}  // namespace interop
