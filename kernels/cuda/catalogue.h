// Every kernel that a launch can name, so that they can be compiled ahead. This is host code.
#pragma once

#include <vector>

#include "cuda/kernel_id.h"

namespace interop::cuda {

// Those for copies that keep their bits, for small casts, for zeroing and for packing.
std::vector<KernelId> common_kernels();

// Those that one conversion needs besides, with a scale or without.
std::vector<KernelId> kernels_of(Conversion conversion);

}  // namespace interop::cuda
