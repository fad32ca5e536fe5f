#pragma once

#include "cpu/kernels.h"
#include "plan/plan.h"

namespace interop::cpu {

// Runs any plan row by row on this thread, with no set-up and no heap: the way for small copies.
void walk(const CopyPlan& plan, const Kernels& kernels, const Cast& cast);

// Roughly how long that takes, as a count of single moves.
int64_t walk_cost(const CopyPlan& plan, const Cast& cast);

// Only the positions from `begin` to `end` of one axis.
void walk(const CopyPlan& plan, const Kernels& kernels, const Cast& cast, int axis, int64_t begin,
          int64_t end);

}  // namespace interop::cpu
