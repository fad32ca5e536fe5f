// Copies that pass through a block of bounded size on their way between the host and a device.
//
// Values lie in the block densely, in the narrower of a copy's two types and in the host's order of
// axes. So the CPU streams, and the GPU does any transposing. A value that the source repeats lies
// there once. Between types of one size the CPU casts, which needs no kernel of its own.
//
// Whatever is not noexcept here may throw std::bad_alloc.
#pragma once

#include <cstdint>

#include "plan/batch.h"

namespace interop {

// A run of a batch's items, laid end to end in the block.
struct Staging {
  size_t first, end;
  int64_t bytes;
};

// The same copies, with those that would take more than `limit` bytes of a block cut up, and with
// none that copies nothing. `limit` is a multiple of 16. The functions below take only such a
// batch.
Batch cut_to_fit(const Batch& batch, bool uploading, int64_t limit);

// The items from `first` on that fit in `limit` bytes, and at least one.
Staging next_staging(const Batch& batch, size_t first, int64_t limit) noexcept;

// Adds the copies into, or out of, a block at `block`, which is aligned to 16 bytes.
void add_staged(const Batch& batch, const Staging& staging, bool uploading, char* block,
                bool entering, Batch& copies);

}  // namespace interop
