// The vector type of the instruction set being compiled, and exact small copies.
//
// Everything under simd/ has internal linkage or is always inlined, and uses no library template:
// the linker would otherwise be free to give baseline code a copy built with wider instructions.
#pragma once

#include <cstdint>
#include <cstring>

#include "cpu/kernels.h"
#include "element/format.h"

#if defined(__x86_64__)
// GCC 12 warns of the lanes that its own intrinsics leave undefined.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace interop::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int kBytes>
struct VectorType {
  typedef T Type __attribute__((vector_size(kBytes)));
};
template <int kBytes = kVectorBytes, class T = u8>
using Vector = typename VectorType<T, kBytes>::Type;

template <class T>
INTEROP_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
INTEROP_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

INTEROP_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

template <int kBytes>
INTEROP_INLINE void copy_fixed(char* dst, const char* src) {
  if constexpr (kBytes < 16) {
    std::memcpy(dst, src, kBytes);
  } else {
    constexpr int kStep = kBytes < kVectorBytes ? kBytes : kVectorBytes;
    for (int i = 0; i < kBytes; i += kStep) store(dst + i, load<Vector<kStep>>(src + i));
  }
}

// Copies pieces of one width. The last two moves overlap unless the width is exactly kBytes.
template <int kBytes, bool kExact>
struct Mover {
  int64_t width;

  INTEROP_INLINE int64_t bytes() const { return kExact ? kBytes : width; }

  INTEROP_INLINE void operator()(char* dst, const char* src) const {
    copy_fixed<kBytes>(dst, src);
    if constexpr (!kExact) {
      if constexpr (kBytes == 64) {
        for (int64_t i = 64; i < width - 64; i += 64) copy_fixed<64>(dst + i, src + i);
      }
      copy_fixed<kBytes>(dst + width - kBytes, src + width - kBytes);
    }
  }
};

// Calls `body` with the Mover for a positive width, so that the choice is made outside its loops.
template <int kBytes = 1, class Body>
INTEROP_INLINE void with_mover(int64_t width, Body body) {
  if (width == kBytes) {
    body(Mover<kBytes, true>{width});
  } else if constexpr (kBytes == 64) {
    body(Mover<kBytes, false>{width});
  } else if (kBytes > 1 && width < 2 * kBytes) {
    body(Mover<kBytes, false>{width});
  } else {
    with_mover<2 * kBytes>(width, body);
  }
}

}  // namespace
}  // namespace interop::cpu
