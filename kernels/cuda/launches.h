// Turns a copy plan into kernel launches. This is host code, and it calls no CUDA function.
#pragma once

#include <cstdint>

#include "cuda/arguments.h"
#include "cuda/kernel_id.h"
#include "plan/plan.h"

namespace interop::cuda {

// A one-dimensional grid of blocks of kThreads, whose kernel takes `argument` by value.
struct Launch {
  KernelId kernel;
  uintptr_t function;  // The loaded kernel, for the launcher to fill in.
  unsigned blocks;
  alignas(8) char argument[kArgumentBytes];
};

// Plain bits move as one of these, the widest that their alignment allows.
constexpr Scalar kWordTypes[] = {Scalar::UInt8, Scalar::UInt16, Scalar::UInt32, Scalar::UInt64,
                                 Scalar::Complex128};
constexpr int kMostChannels = 4;
constexpr int kMostRegularLanes = 2;

// The most lanes of a transpose: a square is at most 64 bytes.
constexpr int square_lanes(int element_bytes) {
  return element_bytes == 1 ? 8 : element_bytes == 2 ? 4 : kVectorBytes / element_bytes;
}

// A copy is at most a head, a body and a tail, twice if it goes through scratch.
constexpr int kMaxLaunches = 6;

// To be run in order.
struct Launches {
  int count = 0;
  Launch items[kMaxLaunches];
};

// Each of these appends to `launches`. The two sides must not overlap.
void add_copy(const CopyPlan& plan, Launches& launches) noexcept;
void add_zero(char* dst, int64_t bytes, Launches& launches) noexcept;
// Packing and unpacking mean what they do in cpu/engine.h.
void add_repack(char* dst, const char* src, int64_t count, int bits, bool pack,
                Launches& launches) noexcept;

// Whether the plan is beyond kernels whose Index is u32.
bool needs_wide_index(const CopyPlan& plan) noexcept;

// Like `add_copy`, but chooses only among the routines of the batch kernel. `has_cast` says that
// the kernel is compiled for this plan's conversion.
void add_batched_copy(const CopyPlan& plan, bool wide, bool has_cast, Launches& launches) noexcept;

}  // namespace interop::cuda
