// The element types that kernels know. NVRTC compiles this too, so it includes nothing.
#pragma once

namespace interop {

// name, bytes in memory. A sub-byte type is padded here: one value in the low bits of a byte.
#define INTEROP_SCALARS(X) \
  X(Bool, 1)               \
  X(Int8, 1)               \
  X(Int16, 2)              \
  X(Int32, 4)              \
  X(Int64, 8)              \
  X(UInt8, 1)              \
  X(UInt16, 2)             \
  X(UInt32, 4)             \
  X(UInt64, 8)             \
  X(Float16, 2)            \
  X(BFloat16, 2)           \
  X(Float32, 4)            \
  X(Float64, 8)            \
  X(Complex32, 4)          \
  X(Complex64, 8)          \
  X(Complex128, 16)        \
  X(Float8E3M4, 1)         \
  X(Float8E4M3, 1)         \
  X(Float8E4M3B11FNUZ, 1)  \
  X(Float8E4M3FN, 1)       \
  X(Float8E4M3FNUZ, 1)     \
  X(Float8E5M2, 1)         \
  X(Float8E5M2FNUZ, 1)     \
  X(Float8E8M0FNU, 1)      \
  X(Int2, 1)               \
  X(Int4, 1)               \
  X(UInt2, 1)              \
  X(UInt4, 1)              \
  X(Float4E2M1FN, 1)

#if defined(__CUDACC__)
#define INTEROP_INLINE __host__ __device__ __forceinline__
#else
#define INTEROP_INLINE inline __attribute__((always_inline))
#endif

enum class Scalar : unsigned char {
#define INTEROP_ENUMERATOR(name, bytes) name,
  INTEROP_SCALARS(INTEROP_ENUMERATOR)
#undef INTEROP_ENUMERATOR
};

INTEROP_INLINE constexpr int size_of(Scalar type) {
#define INTEROP_SIZE(name, bytes) type == Scalar::name ? bytes:
  return INTEROP_SCALARS(INTEROP_SIZE) 0;
#undef INTEROP_SIZE
}

// What happens to each element between source and destination, in the order of the fields.
// Callers never ask for complex to real.
struct Conversion {
  Scalar source;
  bool swap_bytes;  // The source has foreign byte order; each part of a complex swaps alone.
  bool conjugate;
  bool negate;
  Scalar destination;
  bool saturate;  // A value out of range gives the nearest finite one.
};

// Whether the conversion moves bits untouched.
INTEROP_INLINE constexpr bool is_plain(Conversion c) {
  return c.source == c.destination && !c.swap_bytes && !c.conjugate && !c.negate;
}

}  // namespace interop
