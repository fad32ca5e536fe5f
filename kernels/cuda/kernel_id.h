// Names one instantiation of one kernel. This is host code.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "cuda/arguments.h"

namespace interop::cuda {

enum class Kind : u8 {
  Zero,
  Bulk,
  Convert,
  Subbyte,
  Batch,
  Strided,
  Transpose,
  Channels,
  FusedStrided,
  FusedTranspose,
  FusedChannels
};

// The kernel that runs one of those three families from a table.
constexpr Kind fused(Kind kind) {
  return kind == Kind::Strided     ? Kind::FusedStrided
         : kind == Kind::Transpose ? Kind::FusedTranspose
                                   : Kind::FusedChannels;
}

// A family and its template arguments; those that it lacks are zero.
struct Kernel {
  Kind kind;
  bool wide = false;  // Index is u64.
  u8 option = 0;      // The family's one bool parameter, or its Gather or Pixels.
  u8 lanes = 0;
  u8 parts = 0;  // Channels of a pixel, bits of a packed value, or a batch's Extras.
  Scalar source{}, destination{};
  u8 steps = 0;
};

using KernelId = uint64_t;

inline KernelId id_of(Kernel kernel) { return bit_cast<KernelId>(kernel); }

inline Kernel kernel_of(KernelId id) {
  Kernel kernel{};
  std::memcpy(static_cast<void*>(&kernel), &id, sizeof kernel);
  return kernel;
}

inline u8 steps_of(const Conversion& c) {
  return c.swap_bytes * kSwapBytes | c.conjugate * kConjugate | c.negate * kNegate |
         c.saturate * kSaturate;
}

// For example "interop::cuda::bulk<interop::u32>", which the file "cuda/bulk.cu" defines.
std::string kernel_expression(KernelId id);

}  // namespace interop::cuda
