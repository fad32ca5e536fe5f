#include "cpu/walk.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/engine.h"

namespace interop::cpu {
namespace {

constexpr int64_t kCachedElements = 16384;
// A shorter row does not repay a call of a kernel, or of a cast.
constexpr int64_t kLeastMovedRow = 32, kLeastCastRow = 128;
constexpr int64_t kLargeBytes = 256 << 10;
constexpr int64_t kMostListed = 128;
constexpr int64_t kGatheredBytes = 4096;

// The axes that are stepped through, the one that each call of a kernel runs along, and the
// elements that it moves as one piece.
struct Walk {
  int ndim, along;
  int64_t values = 1;
  // If not zero, the pieces in one step along that axis. They are those of the short axes inside
  // it, which lie end to end in the destination.
  int64_t listed = 0;

  Walk(const CopyPlan& plan, const Cast& cast) : ndim(plan.ndim) {
    const bool casts = cast.stage_count > 0;
    if (list_short_axes(plan, cast)) return;
    if (plan.kind == CopyKind::Rows && !casts) values = plan.axes[--ndim].size;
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

  bool list_short_axes(const CopyPlan& plan, const Cast& cast) {
    const bool casts = cast.stage_count > 0;
    int axis = plan.ndim - 1;
    const Axis& last = plan.axes[axis];
    if (last.size >= (casts ? kLeastCastRow : kLeastMovedRow)) return false;
    const int64_t run = plan.kind == CopyKind::Rows ? plan.axes[axis--].size : 1;
    const int64_t most = std::min(kMostListed, kGatheredBytes / (run * cast.src_size));
    const auto is_dense = [&](int i, int64_t inner) {
      return i >= 0 && plan.axes[i].dst_stride == inner * run * cast.dst_size;
    };
    if (!is_dense(axis, 1)) return false;
    int64_t pieces = 1;
    while (pieces * plan.axes[axis].size <= most &&
           is_dense(axis - 1, pieces * plan.axes[axis].size))
      pieces *= plan.axes[axis--].size;
    if (pieces == 1 && !(casts && run > 1)) return false;
    ndim = axis + 1, along = axis, values = run, listed = pieces;
    return true;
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

// Gathers the pieces of many short rows at once, by a table of where they lie.
void walk_listed(const CopyPlan& plan, const Kernels& kernels, const Cast& cast,
                 const Walk& order) {
  const Axis& row = plan.axes[order.along];
  const int64_t width = order.values * cast.src_size, count = order.listed * row.size;
  const int64_t most_gathered = kGatheredBytes / width;
  const int64_t steps =
      std::clamp<int64_t>(std::min(kLeastMovedRow, most_gathered) / order.listed, 1, row.size);
  int64_t offsets[kMostListed], period = 1;
  offsets[0] = 0;
  for (int i = plan.ndim - 1 - (order.values > 1); i >= order.along; --i) {
    const int64_t inner = period, stride = plan.axes[i].src_stride;
    const int64_t size = i == order.along ? steps : plan.axes[i].size;
    for (int64_t step = 1; step < size; ++step) {
      for (int64_t k = 0; k < inner; ++k) offsets[period++] = offsets[k] + step * stride;
    }
  }
  const int64_t src_step = steps * row.src_stride, periods = most_gathered / period;
  order.for_each_row(plan, [&](char* dst, const char* src) {
    if (cast.stage_count == 0)
      return kernels.move_listed(dst, src, offsets, period, src_step, count, width);
    alignas(64) char gathered[kGatheredBytes];
    for (int64_t done = 0, at = 0; done < count;
         done += periods * period, at += periods * src_step) {
      const int64_t pieces = std::min(periods * period, count - done);
      kernels.move_listed(gathered, src + at, offsets, period, src_step, pieces, width);
      run_cast(cast, dst + done * order.values * cast.dst_size, gathered, pieces * order.values);
    }
  });
}

}  // namespace

int64_t walk_cost(const CopyPlan& plan, const Cast& cast) {
  constexpr int64_t kMoveCall = 16, kCastCall = 64;
  const bool casts = cast.stage_count > 0;
  const Walk order(plan, cast);
  const Axis& row = plan.axes[order.along];
  const int64_t pieces = plan.count / order.values, width = order.values * cast.src_size;
  const int64_t calls = pieces / row.size / std::max<int64_t>(order.listed, 1);
  if (!casts && is_fill(row.dst_stride, row.src_stride, row.size, width)) return calls * kMoveCall;
  // A line must stay in the L1 cache until the next row reads it, which fails at some spacings and
  // sizes.
  bool misses = false;
  for (int i = order.along; i < (order.listed ? plan.ndim : order.along + 1); ++i) {
    const int64_t step = std::abs(plan.axes[i].src_stride);
    misses |=
        plan.axes[i].size > 8 && step >= 64 && (step % 512 == 0 || pieces * width > kLargeBytes);
  }
  const bool scatters = casts && !order.listed && row.dst_stride != cast.dst_size;
  return pieces * (1 + misses + scatters) + calls * (casts ? kCastCall : kMoveCall);
}

void walk(const CopyPlan& plan, const Kernels& kernels, const Cast& cast) {
  if (cast.stage_count == 0 && plan.kind == CopyKind::Linear)
    return copy_dense(plan.dst, plan.src, plan.count * cast.src_size);
  const Walk order(plan, cast);
  if (order.listed) return walk_listed(plan, kernels, cast, order);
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

void walk(const CopyPlan& plan, const Kernels& kernels, const Cast& cast, int axis, int64_t begin,
          int64_t end) {
  const Axis& cut = plan.axes[axis];
  CopyPlan part;
  part.kind = plan.kind;
  part.dst = plan.dst + begin * cut.dst_stride;
  part.src = plan.src + begin * cut.src_stride;
  part.count = plan.count / cut.size * (end - begin);
  part.ndim = plan.ndim;
  std::copy_n(plan.axes, plan.ndim, part.axes);
  part.axes[axis].size = end - begin;
  walk(part, kernels, cast);
}

}  // namespace interop::cpu
