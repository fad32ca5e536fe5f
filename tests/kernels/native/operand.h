// Random shapes and layouts, filled with random bytes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "tests.h"

namespace interop::test {

using Sizes = std::vector<int64_t>;

inline double fraction(Random& random) { return random() % 1000 / 1000.0; }

inline Sizes random_shape(Random& random, int64_t most) {
  double left = std::pow(most, std::sqrt(fraction(random)));
  Sizes shape;
  for (int axes = 1 + random() % 6; axes > 1; --axes) {
    const double share = std::pow(left, std::min(1.0, (0.5 + fraction(random)) / axes));
    const double choices[] = {share, share, std::exp2(std::round(std::log2(share))),
                              1.0 + random() % 4};
    shape.push_back(std::max(1.0, choices[random() % 4]));
    left /= shape.back();
  }
  shape.push_back(std::ceil(left));
  std::shuffle(shape.begin(), shape.end(), random);
  return shape;
}

// Memory that ends with the last element, so that AddressSanitizer sees any access past it.
struct Operand {
  Sizes strides;
  int64_t first = 0;
  std::vector<char> memory;

  Operand(Random& random, const Sizes& shape, Scalar type, bool broadcasts) {
    Sizes order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 3) std::shuffle(order.begin(), order.end(), random);
    strides.resize(shape.size());
    const int64_t stepped = random() % (4 * shape.size());
    int64_t extent = size_of(type), span = extent;
    for (int64_t axis : order) {
      if (broadcasts && random() % 12 == 0) continue;
      // Now and then, a pitch at which columns collide in the cache.
      if (axis == order.back() && shape[axis] <= 300 && extent > 64 && random() % 24 == 0)
        extent = (extent + 16383) / 16384 * 16384;
      if (axis == stepped) extent = random() % 4 ? extent * (2 + random() % 3) : extent + 1;
      strides[axis] = random() % 6 ? extent : -extent;
      span += (shape[axis] - 1) * extent;
      if (strides[axis] < 0) first += (shape[axis] - 1) * extent;
      extent = extent * shape[axis] + (random() % 10 ? 0 : size_of(type) * (random() % 4));
    }
    allocate(random, random() % 2 ? 0 : random() % 64, span);
  }

  // Its strides are given in elements.
  Operand(Random& random, const Sizes& shape, Scalar type, Sizes steps) : strides(steps) {
    int64_t span = size_of(type);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t reach = (shape[axis] - 1) * (strides[axis] *= size_of(type));
      span += std::abs(reach);
      if (reach < 0) first -= reach;
    }
    allocate(random, random() % 4 * 16, span);
  }

  void allocate(Random& random, int64_t offset, int64_t span) {
    first += offset;
    memory.resize(offset + span);
    for (size_t i = 0; i < memory.size(); i += 8) {
      const uint64_t bits = random();
      std::memcpy(&memory[i], &bits, std::min<size_t>(8, memory.size() - i));
    }
  }
};

}  // namespace interop::test
