#pragma once

#include "plan/fused.h"

namespace interop::cpu {

// Runs plans that do not conflict. Throws std::bad_alloc, with nothing written.
void execute(const FusedBatch& batch);

// Bytes read plus bytes written.
int64_t traffic_of(const FusedBatch& batch) noexcept;

}  // namespace interop::cpu
