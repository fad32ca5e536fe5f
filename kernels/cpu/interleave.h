// Items of a batch that lie side by side in the destination, as columns from separate arrays do in
// a matrix. One by one, each would pass over all of the destination's cache lines.
#pragma once

#include <cstddef>

#include "plan/batch.h"

namespace interop::cpu {

// How many items from `first` on are worth writing together, a few rows at a time. Zero if none.
size_t count_interleaved(const Batch& batch, size_t first) noexcept;

// Runs the items that `count_interleaved` has counted. Whole rows may go past the cache.
void execute_interleaved(const Batch& batch, size_t first, size_t count, bool may_stream) noexcept;

}  // namespace interop::cpu
