// Sizes, alignments and divisors, for choosing kernels. This is host code.
#pragma once

#include <cstdint>

#include "cuda/arguments.h"

namespace interop::cuda {

inline int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }
inline int ceil_log2(uint64_t n) { return n <= 1 ? 0 : 64 - __builtin_clzll(n - 1); }
inline int64_t address_of(const char* pointer) { return reinterpret_cast<intptr_t>(pointer); }

// The largest power of two up to `limit` that divides every number or-ed into `bits`.
inline int alignment_of(int64_t bits, int limit) { return 1 << __builtin_ctzll(bits | limit); }

template <class Index>
Divisor<Index> divisor_of(int64_t value) {
  using Double = Either<sizeof(Index) == 4, uint64_t, unsigned __int128>;
  const int shift = ceil_log2(value);
  const Double excess = (Double{1} << shift) - value;
  return {Index(value), Index((excess << 8 * sizeof(Index)) / value + 1), shift};
}

}  // namespace interop::cuda
