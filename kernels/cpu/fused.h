#pragma once

#include "cpu/engine.h"
#include "plan/fused.h"

namespace interop::cpu {

// Runs plans that do not conflict. Throws std::bad_alloc, with nothing written.
void execute(const FusedBatch& batch);

// The same, given the choices that it makes by size.
void execute(const FusedBatch& batch, Traffic traffic, int threads);

// Bytes read plus bytes written.
int64_t traffic_of(const FusedBatch& batch) noexcept;

}  // namespace interop::cpu
