#include "plan/batch.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace interop {
namespace {

bool are_equal(const Conversion& a, const Conversion& b) { return !std::memcmp(&a, &b, sizeof a); }

bool are_equal(const Axis& a, const Axis& b) {
  return a.size == b.size && a.dst_stride == b.dst_stride && a.src_stride == b.src_stride;
}

// The operands may lie in different allocations.
int64_t distance(const char* from, const char* to) {
  return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
}

// Extends a linear plan over the items from `next` on that continue it. Returns the first left.
size_t extend(const Batch& batch, size_t next, CopyPlan& plan) {
  Axis& run = plan.axes[0];
  for (; next < batch.items().size(); ++next) {
    const Batch::Item& item = batch.items()[next];
    const Batch::Form& form = batch.form_of(item);
    if (distance(plan.dst, item.dst) != run.size * run.dst_stride ||
        distance(plan.src, item.src) != run.size * run.src_stride ||
        form.kind != CopyKind::Linear || !are_equal(form.conversion, plan.conversion)) {
      break;
    }
    plan.count = run.size += form.count;
  }
  return next;
}

// The evenly spaced items of one form that start at `first`, as an axis. They must touch, since a
// kernel may take all that lies within a plan's span to be readable.
Axis find_progression(const Batch& batch, size_t first) {
  const auto& items = batch.items();
  Axis axis{1, 0, 0};
  for (size_t i = first + 1; i < items.size() && items[i].form == items[first].form; ++i) {
    const int64_t dst_step = distance(items[i - 1].dst, items[i].dst);
    const int64_t src_step = distance(items[i - 1].src, items[i].src);
    if (axis.size == 1) {
      const Reach dst = reach_of(batch, items[i], true), src = reach_of(batch, items[i], false);
      if (std::llabs(dst_step) > dst.end - dst.begin) break;
      if (std::llabs(src_step) > src.end - src.begin) break;
    } else if (dst_step != axis.dst_stride || src_step != axis.src_stride) {
      break;
    }
    axis = {axis.size + 1, dst_step, src_step};
  }
  return axis;
}

void add_axis(const Axis& added, CopyPlan& plan) {
  int64_t shape[kMaxAxes], dst_strides[kMaxAxes], src_strides[kMaxAxes];
  for (int i = 0; i <= plan.ndim; ++i) {
    const Axis& axis = i < plan.ndim ? plan.axes[i] : added;
    shape[i] = axis.size;
    dst_strides[i] = axis.dst_stride;
    src_strides[i] = axis.src_stride;
  }
  make_plan({plan.dst, plan.src, plan.ndim + 1, shape, dst_strides, src_strides, plan.conversion},
            plan);
}

}  // namespace

bool Batch::is_last_form(const CopyPlan& plan) const noexcept {
  if (forms_.empty()) return false;
  const Form& form = forms_.back();
  return form.kind == plan.kind && form.ndim == plan.ndim &&
         are_equal(form.conversion, plan.conversion) &&
         std::equal(plan.axes, plan.axes + plan.ndim, axes_of(form),
                    [](const Axis& a, const Axis& b) { return are_equal(a, b); });
}

Batch::Item Batch::item_for(const CopyPlan& plan) {
  if (!is_last_form(plan)) {
    forms_.push_back(
        {plan.kind, plan.conversion, plan.ndim, plan.source_axis, plan.count, axes_.size()});
    axes_.insert(axes_.end(), plan.axes, plan.axes + plan.ndim);
  }
  return {plan.dst, plan.src, forms_.size() - 1};
}

void Batch::add(const CopyPlan& plan) { items_.push_back(item_for(plan)); }

void Batch::expand(const Item& item, CopyPlan& plan) const noexcept {
  const Form& form = form_of(item);
  plan.kind = form.kind;
  plan.conversion = form.conversion;
  plan.dst = item.dst;
  plan.src = item.src;
  plan.count = form.count;
  plan.ndim = form.ndim;
  plan.source_axis = form.source_axis;
  std::copy_n(axes_of(form), form.ndim, plan.axes);
}

void Batch::merge_neighbours() {
  CopyPlan plan;
  size_t kept = 0;
  for (size_t first = 0, next; first < items_.size(); first = next) {
    next = first + 1;
    expand(items_[first], plan);
    if (plan.kind == CopyKind::Nothing) continue;
    if (plan.kind == CopyKind::Linear) next = extend(*this, next, plan);
    if (next == first + 1 && plan.ndim < kMaxAxes) {
      const Axis progression = find_progression(*this, first);
      if (progression.size > 1) add_axis(progression, plan);
      next = first + progression.size;
    }
    items_[kept++] = next == first + 1 ? items_[first] : item_for(plan);
  }
  items_.resize(kept);
}

Reach reach_of(const Batch& batch, const Batch::Item& item, bool destination) noexcept {
  const Batch::Form& form = batch.form_of(item);
  Reach reach{0, size_of(destination ? form.conversion.destination : form.conversion.source)};
  for (const Axis *axis = batch.axes_of(form), *end = axis + form.ndim; axis != end; ++axis) {
    const int64_t stride = destination ? axis->dst_stride : axis->src_stride;
    (stride < 0 ? reach.begin : reach.end) += (axis->size - 1) * stride;
  }
  return reach;
}

}  // namespace interop
