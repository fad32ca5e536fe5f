// Lists of positions along an axis, in host memory.
#pragma once

#include <cstdint>
#include <cstring>

namespace interop {

// Values of int32 or int64, at any alignment. A negative one counts from the end of the axis.
struct Index {
  const char* data = nullptr;
  int width = 0;
  int64_t extent = 0;  // Of the axis.

  int64_t stored(int64_t i) const noexcept {
    int32_t narrow;
    int64_t wide;
    if (width == 4) return std::memcpy(&narrow, data + 4 * i, 4), narrow;
    return std::memcpy(&wide, data + 8 * i, 8), wide;
  }

  // The values have been checked, but they are the user's, and another thread could change them.
  int64_t operator[](int64_t i) const noexcept {
    const int64_t value = stored(i), position = value < 0 ? value + extent : value;
    return static_cast<uint64_t>(position) < static_cast<uint64_t>(extent) ? position : 0;
  }
};

// The smallest extent that the first `count` values are in range for.
uint64_t least_extent(const Index& index, int64_t count) noexcept;

// These two may throw std::bad_alloc.
bool has_repeats(const Index& index, int64_t count);
bool share_a_position(const Index& a, const Index& b, int64_t count);

}  // namespace interop
