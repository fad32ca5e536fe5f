// The operands of a fused copy. NVRTC compiles this too, so it includes nothing.
#pragma once

namespace interop {

// The scale and the offset are the two factors.
enum Role { kDst, kSrc, kScale, kOffset };
constexpr int kRoles = 4;

// The most axes of a fused plan.
constexpr int kFusedAxes = 8;

}  // namespace interop
