#include "plan/fused.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace interop {
namespace {

// A box that is cut short along an axis still ends on a whole line, vector or packed byte.
constexpr int64_t kBoxMultiple = 64;

int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }

// Drops the first `count` positions of an axis from the operands.
void skip(FusedOperands& operands, const FusedAxis& axis, int64_t count) {
  for (int role = 0; role < kRoles; ++role) {
    Operand& operand = operands.operand[role];
    if (!axis.indexed || operand.is_regular()) {
      operand.start += count * axis.stride[role];
    } else if (operand.index.data) {
      operand.index.data += count * operand.index.width;
    } else {
      operand.phase += count;
    }
  }
}

// Makes the indexed axis an ordinary one, if no operand needs it to be more.
void settle_index(FusedOperands& operands, FusedAxis& axis) {
  bool needed = false;
  for (int role = 0; role < kRoles; ++role) {
    Operand& operand = operands.operand[role];
    if (axis.size > 1 && axis.stride[role] != 0 && !operand.is_regular()) {
      needed = true;
      continue;
    }
    operand.start += operand.position(0) * axis.stride[role];
    operand.index = {};
    operand.phase = 0;
    operand.block = 1;
  }
  axis.indexed = needed;
}

bool continues(const FusedAxis& outer, const FusedAxis& inner) {
  for (int role = 0; role < kRoles; ++role) {
    int64_t reach;
    if (__builtin_mul_overflow(inner.size, inner.stride[role], &reach)) return false;
    if (reach != outer.stride[role]) return false;
  }
  return !outer.indexed && !inner.indexed;
}

// What `make_plan` does, for all four operands. Returns how many axes are left.
int arrange(FusedOperands& operands, FusedAxis* axes, int ndim) {
  int kept = 0;
  for (int i = 0; i < ndim; ++i) {
    FusedAxis axis = axes[i];
    if (axis.indexed) settle_index(operands, axis);
    if (axis.size == 1) continue;
    if (axis.stride[kDst] < 0 && !axis.indexed) {
      skip(operands, axis, axis.size - 1);
      for (int64_t& stride : axis.stride) stride = -stride;
    }
    int slot = kept++;
    for (; slot > 0 && std::llabs(axes[slot - 1].stride[kDst]) < std::llabs(axis.stride[kDst]);
         --slot) {
      axes[slot] = axes[slot - 1];
    }
    axes[slot] = axis;
  }
  if (kept == 0) axes[kept++] = {1, {}, false};
  int last = 0;
  for (int i = 1; i < kept; ++i) {
    FusedAxis inner = axes[i];
    if (continues(axes[last], inner)) {
      inner.size *= axes[last--].size;
    }
    axes[++last] = inner;
  }
  return last + 1;
}

class Planner {
 public:
  Planner(const FusedRequest& request, std::vector<FusedPlan>& plans)
      : request_(request), plans_(plans) {}

  // Takes the request's axes from `next` on, given the `ndim` that the earlier ones have become.
  void take_axes(const FusedOperands& operands, int next, int ndim) {
    for (; next < request_.ndim && request_.block[next] == 1; ++next) {
      axes_[ndim++] = request_.axes[next];
    }
    if (next == request_.ndim) return finish(operands, ndim);
    const FusedAxis& axis = request_.axes[next];
    const int64_t block = request_.block[next], phase = request_.phase[next];
    const int64_t head = phase == 0 ? 0 : std::min(block - phase, axis.size);
    const int64_t whole = (axis.size - head) / block, tail = (axis.size - head) % block;
    const auto take_blocks = [&](int64_t first, int64_t count, int64_t length) {
      if (count * length == 0) return;
      const int64_t* stride = axis.stride;
      FusedOperands part = operands;
      for (int role = 0; role < kRoles; ++role) {
        part.operand[role].start +=
            (role < kScale ? first : (phase + first) / block) * stride[role];
      }
      const int64_t step = count > 1 ? length : 0;
      axes_[ndim] = {count,
                     {step * stride[kDst], step * stride[kSrc], stride[kScale], stride[kOffset]},
                     false};
      axes_[ndim + 1] = {length, {stride[kDst], stride[kSrc], 0, 0}, false};
      take_axes(part, next + 1, ndim + 2);
    };
    take_blocks(0, 1, head);
    take_blocks(head, whole, block);
    take_blocks(axis.size - tail, 1, tail);
  }

 private:
  static constexpr int kMostAxes = 2 * kMaxAxes;

  void finish(FusedOperands operands, int ndim) {
    FusedAxis axes[kMostAxes];
    std::copy_n(axes_, ndim, axes);
    ndim = arrange(operands, axes, ndim);
    unroll(operands, axes, ndim);
  }

  // Each position of the outer axes that a plan has no room for gets a plan of its own.
  void unroll(const FusedOperands& operands, const FusedAxis* axes, int ndim) {
    if (ndim <= kFusedAxes) {
      FusedPlan& plan = plans_.emplace_back();
      static_cast<FusedOperands&>(plan) = operands;
      std::copy_n(axes, plan.ndim = ndim, plan.axes);
      return;
    }
    for (int64_t i = 0; i < axes->size; ++i) {
      FusedOperands part = operands;
      FusedAxis one = *axes;
      skip(part, one, i);
      one.size = 1;
      if (one.indexed) settle_index(part, one);
      unroll(part, axes + 1, ndim - 1);
    }
  }

  const FusedRequest& request_;
  std::vector<FusedPlan>& plans_;
  FusedAxis axes_[kMostAxes];
};

// The axes, from the one along which `role` steps least. Those where it stands still come last.
void sort_by_stride(const FusedPlan& plan, Role role, int* order) {
  const auto key = [&](int i) { return uint64_t(std::llabs(plan.axes[i].stride[role])) - 1; };
  for (int done = 0; done < plan.ndim; ++done) {
    const int axis = plan.ndim - 1 - done;
    int slot = done;
    for (; slot > 0 && key(order[slot - 1]) > key(axis); --slot) order[slot] = order[slot - 1];
    order[slot] = axis;
  }
}

void make_plain(FusedPlan& plan, Scalar type) {
  plan.conversion = {type, false, false, false, type, false};
  plan.scaled = false;
  for (const Role role : {kScale, kOffset}) {
    plan.operand[role] = {};
    for (int i = 0; i < plan.ndim; ++i) plan.axes[i].stride[role] = 0;
  }
}

// Has a plain plan move its packed values as the bytes that they fill along `axis`.
void keep_packed(FusedPlan& plan, int axis) {
  const int per_byte = 8 / plan.packed_bits;
  make_plain(plan, Scalar::UInt8);
  plan.packed_bits = 0;
  plan.operand[kSrc].start /= per_byte;
  plan.axes[axis].size /= per_byte;
  for (int i = 0; i < plan.ndim; ++i) {
    if (i == axis) continue;
    plan.axes[i].stride[kDst] /= per_byte;
    plan.axes[i].stride[kSrc] /= per_byte;
  }
}

}  // namespace

int64_t FusedPlan::count() const noexcept {
  int64_t count = 1;
  for (int i = 0; i < ndim; ++i) count *= axes[i].size;
  return count;
}

void add_request(const FusedRequest& request, FusedBatch& batch) {
  for (int i = 0; i < request.ndim; ++i) {
    if (request.axes[i].size == 0) return;
  }
  Planner(request, batch.plans).take_axes(request, 0, 0);
}

void find_bounds(const FusedPlan& plan, Role role, uintptr_t& begin, uintptr_t& end) noexcept {
  const Operand& side = plan.operand[role];
  int64_t low = side.start, high = side.start;
  for (int i = 0; i < plan.ndim; ++i) {
    const FusedAxis& axis = plan.axes[i];
    const int64_t size = axis.indexed && side.index.data ? side.index.extent : axis.size;
    (axis.stride[role] < 0 ? low : high) += (size - 1) * axis.stride[role];
  }
  if (role == kSrc && plan.packed_bits) {
    low = low * plan.packed_bits >> 3;
    high = high * plan.packed_bits >> 3;
  }
  const Conversion& c = plan.conversion;
  begin = reinterpret_cast<uintptr_t>(side.data) + low;
  end = begin + (high - low) + size_of(role == kSrc ? c.source : c.destination);
}

int tightest_axis(const FusedPlan& plan, Role role) noexcept {
  int order[kFusedAxes] = {};
  sort_by_stride(plan, role, order);
  return order[0];
}

bool runs_in_whole_bytes(const FusedPlan& plan, int axis) noexcept {
  const FusedAxis& run = plan.axes[axis];
  if (plan.packed_bits == 0 || run.indexed || run.stride[kSrc] != 1) return false;
  int64_t offsets = plan.operand[kSrc].start | run.size;
  for (int i = 0; i < plan.ndim; ++i) offsets |= i == axis ? 0 : plan.axes[i].stride[kSrc];
  return offsets % (8 / plan.packed_bits) == 0;
}

Boxes::Boxes(const FusedPlan& plan) noexcept : plan_(&plan) {
  std::fill(std::begin(shape_), std::end(shape_), 1);
}

void Boxes::grow(Role role, int64_t limit, bool thin) noexcept {
  int order[kFusedAxes];
  sort_by_stride(*plan_, role, order);
  for (int k = 0; k < plan_->ndim; ++k) {
    const int axis = order[k];
    if (thin && plan_->axes[axis].indexed) continue;
    const int64_t size = plan_->axes[axis].size;
    int64_t room = limit;
    for (int i = 0; i < plan_->ndim; ++i) room /= i == axis ? 1 : shape_[i];
    if (room < size && room > kBoxMultiple) room -= room % kBoxMultiple;
    shape_[axis] = std::clamp(room, shape_[axis], size);
    if (shape_[axis] < size) return;
  }
}

int64_t Boxes::count() const noexcept {
  int64_t count = 1;
  for (int i = 0; i < plan_->ndim; ++i) count *= ceil_div(plan_->axes[i].size, shape_[i]);
  return count;
}

void Boxes::get(int64_t number, FusedPlan& box) const noexcept {
  box = *plan_;
  for (int i = box.ndim - 1; i >= 0; --i) {
    FusedAxis& axis = box.axes[i];
    if (shape_[i] == axis.size) continue;
    const int64_t across = ceil_div(axis.size, shape_[i]), first = number % across * shape_[i];
    number /= across;
    skip(box, axis, first);
    axis.size = std::min(shape_[i], axis.size - first);
  }
}

int64_t split(const FusedPlan& plan, Seam seam, Role order, char* written, char* read,
              FusedPlan& first, FusedPlan& second) noexcept {
  const bool stored = seam == Seam::Stored;
  const Scalar type = stored ? plan.conversion.source : plan.conversion.destination;
  first = second = plan;
  make_plain(stored ? first : second, type);
  first.operand[kDst] = second.operand[kSrc] = {};
  first.operand[kDst].data = written;
  second.operand[kSrc].data = read;
  int axes[kFusedAxes] = {};
  sort_by_stride(plan, order, axes);
  int64_t bytes = size_of(type);
  for (int k = 0; k < plan.ndim; ++k) {
    first.axes[axes[k]].stride[kDst] = second.axes[axes[k]].stride[kSrc] = bytes;
    bytes *= plan.axes[axes[k]].size;
  }
  if (stored && runs_in_whole_bytes(plan, axes[0])) {
    bytes /= 8 / plan.packed_bits;
    keep_packed(first, axes[0]);
  } else {
    second.packed_bits = 0;
  }
  for (FusedPlan* half : {&first, &second}) half->ndim = arrange(*half, half->axes, half->ndim);
  return bytes;
}

bool as_copy_plan(const FusedPlan& plan, CopyPlan& copy) noexcept {
  int64_t shape[kFusedAxes], strides[2][kFusedAxes];
  if (plan.scaled || plan.packed_bits) return false;
  for (int i = 0; i < plan.ndim; ++i) {
    if (plan.axes[i].indexed) return false;
    shape[i] = plan.axes[i].size;
    for (const Role role : {kDst, kSrc}) strides[role][i] = plan.axes[i].stride[role];
  }
  const Operand &dst = plan.operand[kDst], &src = plan.operand[kSrc];
  make_plan({dst.data + dst.start, src.data + src.start, plan.ndim, shape, strides[kDst],
             strides[kSrc], plan.conversion},
            copy);
  return true;
}

}  // namespace interop
