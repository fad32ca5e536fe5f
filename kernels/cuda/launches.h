// Turns a copy plan into kernel launches. This is host code, and it calls no CUDA function.
#pragma once

#include <cstdint>

#include "cuda/arguments.h"
#include "cuda/kernel_id.h"
#include "plan/fused.h"
#include "plan/plan.h"

namespace interop::cuda {

// A one-dimensional grid of blocks of kThreads, whose kernel takes `argument` by value.
struct Launch {
  KernelId kernel;
  uintptr_t function;  // The loaded kernel, for the launcher to fill in.
  unsigned blocks;
  // For a job in a table: the warps that have work, where the argument's Axes begin, and where
  // the last axis in use ends.
  int64_t warps;
  unsigned axes_offset, used_bytes;
  alignas(kVectorBytes) char argument[kArgumentBytes];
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

constexpr int vector_lanes(int element_bytes) { return kVectorBytes / element_bytes; }

// With fewer elements a launch costs more than the copy, so a few shared kernels serve them all.
constexpr int64_t kSmallCount = 1 << 14;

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

// What kernels are chosen for: a CopyPlan, or a FusedPlan without its lists.
struct Layout {
  Conversion conversion;
  unsigned steps;  // Any of kPacked and kScaled.
  bool has_offset;
  int64_t start[kRoles];  // Addresses. A packed source's counts values.
  int source_axis;        // As in a CopyPlan.
  int ndim;
  FusedAxis axes[kMaxAxes];
};

// Chooses among the fused kernels, which have the most lanes or one, and only `Strided` if
// `is_small`. Of each Fusion, it sets only the addresses, the phase and the indexed axis.
void add_fused_copy(const Layout& layout, bool wide, bool is_small, Launches& launches) noexcept;

}  // namespace interop::cuda
