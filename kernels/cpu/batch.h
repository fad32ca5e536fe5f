#pragma once

#include "plan/batch.h"

namespace interop::cpu {

// Runs a batch that has no conflicts, sharing its items among the threads. It cannot fail.
void execute(const Batch& batch) noexcept;

// Whether it is less work than one copy that reads plus writes `bytes`.
bool is_lighter_than(const Batch& batch, int64_t bytes) noexcept;

}  // namespace interop::cpu
