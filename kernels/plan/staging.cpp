#include "plan/staging.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace interop {
namespace {

constexpr int64_t kAlignment = 16;

int staged_size(const Conversion& c) { return std::min(size_of(c.source), size_of(c.destination)); }

int64_t staged_bytes(const Batch& batch, const Batch::Item& item) {
  const Batch::Form& form = batch.form_of(item);
  int64_t bytes = staged_size(form.conversion);
  for (const Axis *axis = batch.axes_of(form), *end = axis + form.ndim; axis != end; ++axis) {
    if (axis->src_stride != 0) bytes *= axis->size;
  }
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// Puts the axes in the block's order, with those that the source repeats along last. Returns how
// many of them the block steps along.
int order_axes(CopyPlan& plan, bool uploading) {
  const auto rank = [uploading](const Axis& axis) -> int64_t {
    if (axis.src_stride == 0) return 0;
    return uploading ? std::llabs(axis.src_stride) : axis.dst_stride;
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

// Cuts a copy, along the block's outermost axes, into pieces that each fit in `limit` bytes.
void add_pieces(CopyPlan whole, bool uploading, int64_t limit, Batch& pieces) {
  // One axis is cut in runs of `step`. Those before it are walked one index at a time.
  int split = order_axes(whole, uploading) - 1;
  int64_t step = limit / staged_size(whole.conversion);
  for (; split > 0 && whole.axes[split].size <= step; --split) step /= whole.axes[split].size;
  int64_t index[kMaxAxes] = {};
  for (bool carry = false; !carry;) {
    CopyPlan piece = whole;
    carry = true;
    for (int i = split; i >= 0; --i) {
      Axis& axis = piece.axes[i];
      piece.dst += index[i] * axis.dst_stride;
      piece.src += index[i] * axis.src_stride;
      axis.size = i == split ? std::min(step, axis.size - index[i]) : 1;
      if (carry) {
        index[i] = (index[i] + axis.size) % whole.axes[i].size;
        carry = index[i] == 0;
      }
    }
    replan(piece);
    pieces.add(piece);
  }
}

// Turns a piece into its copy into, or out of, the block at `place`.
void halve(CopyPlan& piece, bool uploading, char* place, bool entering) {
  const int staged_ndim = order_axes(piece, uploading);
  const Conversion whole = piece.conversion;
  const int growth = size_of(whole.destination) - size_of(whole.source);
  const bool entry_casts = growth == 0 ? uploading : growth < 0;
  const Scalar type = entry_casts ? whole.destination : whole.source;
  const Conversion unchanged{type, false, false, false, type, false};

  int64_t shape[kMaxAxes], outer[kMaxAxes], dense[kMaxAxes], step = size_of(type);
  for (int i = piece.ndim - 1; i >= 0; --i) {
    shape[i] = piece.axes[i].size;
    outer[i] = entering ? piece.axes[i].src_stride : piece.axes[i].dst_stride;
    dense[i] = i < staged_ndim ? step : 0;
    if (i < staged_ndim) step *= shape[i];
  }
  make_plan({entering ? place : piece.dst, entering ? piece.src : place,
             entering ? staged_ndim : piece.ndim, shape, entering ? dense : outer,
             entering ? outer : dense, entering == entry_casts ? whole : unchanged},
            piece);
}

}  // namespace

Batch cut_to_fit(const Batch& batch, bool uploading, int64_t limit) {
  Batch pieces;
  pieces.reserve(batch.items().size());
  CopyPlan plan;
  for (const Batch::Item& item : batch.items()) {
    batch.expand(item, plan);
    if (plan.kind == CopyKind::Nothing) continue;
    if (staged_bytes(batch, item) <= limit) {
      pieces.add(plan);
    } else {
      add_pieces(plan, uploading, limit, pieces);
    }
  }
  return pieces;
}

Staging next_staging(const Batch& batch, size_t first, int64_t limit) noexcept {
  Staging staging{first, first, 0};
  for (; staging.end < batch.items().size(); ++staging.end) {
    const int64_t bytes = staged_bytes(batch, batch.items()[staging.end]);
    if (staging.end > first && staging.bytes + bytes > limit) break;
    staging.bytes += bytes;
  }
  return staging;
}

void add_staged(const Batch& batch, const Staging& staging, bool uploading, char* block,
                bool entering, Batch& copies) {
  copies.reserve(staging.end - staging.first);
  CopyPlan piece;
  for (size_t i = staging.first; i < staging.end; ++i) {
    batch.expand(batch.items()[i], piece);
    halve(piece, uploading, block, entering);
    copies.add(piece);
    block += staged_bytes(batch, batch.items()[i]);
  }
  copies.merge_neighbours();
}

}  // namespace interop
