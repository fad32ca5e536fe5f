#include "cpu/walk.h"

#include <algorithm>

#include "cpu/engine.h"

namespace interop::cpu {
namespace {

// Calls `visit(dst, src)` at each index of the first `ndim` axes.
template <class Visit>
void for_each_index(const CopyPlan& plan, int ndim, Visit visit) {
  int64_t index[kMaxAxes];
  std::fill_n(index, ndim, 0);
  int64_t dst = 0, src = 0;
  for (;;) {
    visit(plan.dst + dst, plan.src + src);
    int i = ndim - 1;
    for (; i >= 0 && ++index[i] == plan.axes[i].size; --i) {
      index[i] = 0;
      dst -= (plan.axes[i].size - 1) * plan.axes[i].dst_stride;
      src -= (plan.axes[i].size - 1) * plan.axes[i].src_stride;
    }
    if (i < 0) return;
    dst += plan.axes[i].dst_stride;
    src += plan.axes[i].src_stride;
  }
}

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

void walk(const CopyPlan& plan, const Kernels& kernels, const Cast& cast) {
  if (cast.stage_count == 0 && plan.kind == CopyKind::Linear)
    return copy_dense(plan.dst, plan.src, plan.count * cast.src_size);
  int last = plan.ndim - 1;
  int64_t width = cast.src_size;
  if (cast.stage_count == 0 && plan.kind == CopyKind::Rows) width *= plan.axes[last--].size;
  const Axis& row = plan.axes[last];
  for_each_index(plan, last, [&](char* dst, const char* src) {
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
