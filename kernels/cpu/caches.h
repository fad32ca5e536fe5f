#pragma once

#include <cstdint>
#include <vector>

namespace interop::cpu {

struct Caches {
  int64_t l2_bytes, l2_ways;
  int64_t last_bytes;  // Of the last level, which one core may share with many.
};

// Those of the first processor, with typical values for any that the system does not tell.
Caches find_caches() noexcept;

// Whether the bytes at these offsets push each other out of the L2 cache. It times reading them.
bool lines_collide(const char* data, const std::vector<int64_t>& offsets) noexcept;

}  // namespace interop::cpu
