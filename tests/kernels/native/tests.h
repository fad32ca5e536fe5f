#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "cpu/engine.h"

namespace interop::test {

using Random = std::mt19937_64;

inline void require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "FAILED on %s: %s\n", cpu::instruction_set(), what.c_str());
  std::_Exit(1);
}

// One element, by the definition in element/cast.h.
using ElementCast = void (*)(char* dst, const char* src, Conversion conversion);
ElementCast element_cast(Conversion conversion);
Conversion random_conversion(Random& random);

// A random copy of up to `most` elements, by a random route, against one element at a time.
void check_random_copy(uint64_t seed, int64_t most);

void test_casts();
void test_packing();
void test_copies();
void test_transposes();
void test_fused();
void test_pool();
void test_concurrent_copies();
void test_fork();

}  // namespace interop::test
