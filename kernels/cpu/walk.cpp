#include "cpu/walk.h"

#include <algorithm>

#include "cpu/engine.h"

namespace interop::cpu {
namespace {

constexpr int64_t kCachedElements = 16384;

// The axes that are stepped through, the one that each call of a kernel runs along, and the
// elements that it moves as one.
struct Walk {
  int ndim, along;
  int64_t values = 1;

  Walk(const CopyPlan& plan, bool casts) : ndim(plan.ndim) {
    const bool is_dense = plan.kind == CopyKind::Rows;
    if (is_dense && !casts) values = plan.axes[--ndim].size;
    along = ndim - 1;
    // Within the cache any order will do, and the longest axis takes the fewest calls.
    int64_t count = values * plan.axes[along].size,
            longest = plan.axes[along].size * (casts ? 3 : 1);
    int best = along;
    for (int i = 0; i < along; ++i) {
      count *= plan.axes[i].size;
      if (plan.axes[i].size > longest) best = i, longest = plan.axes[i].size;
    }
    if (count <= kCachedElements && plan.axes[along].size < 16) along = best;
  }

  // Calls `visit(dst, src)` at the start of each row.
  template <class Visit>
  void for_each_row(const CopyPlan& plan, Visit visit) const {
    int64_t index[kMaxAxes];
    for (int i = 0; i < ndim; ++i) index[i] = 0;
    int64_t dst = 0, src = 0;
    for (;;) {
      visit(plan.dst + dst, plan.src + src);
      int i = ndim - 1;
      for (; i >= 0; --i) {
        if (i == along) continue;
        if (++index[i] < plan.axes[i].size) break;
        index[i] = 0;
        dst -= (plan.axes[i].size - 1) * plan.axes[i].dst_stride;
        src -= (plan.axes[i].size - 1) * plan.axes[i].src_stride;
      }
      if (i < 0) return;
      dst += plan.axes[i].dst_stride;
      src += plan.axes[i].src_stride;
    }
  }
};

void cast_row(const Kernels& kernels, const Cast& cast, const Axis& row, char* dst,
              const char* src) {
  constexpr int64_t kBlock = 128;
  alignas(64) char gathered[kBlock * 16], converted[kBlock * 16];
  const bool gathers = row.src_stride != cast.src_size, scatters = row.dst_stride != cast.dst_size;
  const int64_t step = gathers || scatters ? kBlock : row.size;
  for (int64_t done = 0; done < row.size; done += step) {
    const int64_t count = std::min(step, row.size - done);
    const char* in = src + done * row.src_stride;
    char* out = dst + done * row.dst_stride;
    if (gathers) kernels.move(gathered, cast.src_size, in, row.src_stride, count, cast.src_size);
    run_cast(cast, scatters ? converted : out, gathers ? gathered : in, count);
    if (scatters) kernels.move(out, row.dst_stride, converted, cast.dst_size, count, cast.dst_size);
  }
}

}  // namespace

int64_t walk_cost(const CopyPlan& plan) {
  constexpr int64_t kMoveCall = 16, kCastCall = 64;
  const bool casts = !is_plain(plan.conversion);
  const Walk order(plan, casts);
  const int64_t pieces = plan.count / order.values, rows = pieces / plan.axes[order.along].size;
  if (!casts) return pieces + rows * kMoveCall;
  return (order.along == plan.ndim - 1 ? pieces : 2 * pieces) + rows * kCastCall;
}

void walk(const CopyPlan& plan, const Kernels& kernels, const Cast& cast) {
  if (cast.stage_count == 0 && plan.kind == CopyKind::Linear)
    return copy_dense(plan.dst, plan.src, plan.count * cast.src_size);
  const Walk order(plan, cast.stage_count > 0);
  const int64_t width = order.values * cast.src_size;
  const Axis& row = plan.axes[order.along];
  order.for_each_row(plan, [&](char* dst, const char* src) {
    if (cast.stage_count == 0) {
      kernels.move(dst, row.dst_stride, src, row.src_stride, row.size, width);
    } else {
      cast_row(kernels, cast, row, dst, src);
    }
  });
}

void walk(const CopyPlan& plan, const Kernels& kernels, const Cast& cast, int64_t begin,
          int64_t end) {
  const Axis& outer = plan.axes[0];
  CopyPlan part;
  part.kind = plan.kind;
  part.dst = plan.dst + begin * outer.dst_stride;
  part.src = plan.src + begin * outer.src_stride;
  part.count = plan.count / outer.size * (end - begin);
  part.ndim = plan.ndim;
  std::copy_n(plan.axes, plan.ndim, part.axes);
  part.axes[0].size = end - begin;
  walk(part, kernels, cast);
}

}  // namespace interop::cpu
