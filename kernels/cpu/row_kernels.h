// What each instruction set provides for fused copies: loops over dense rows that may lie anywhere.
#pragma once

#include <cstdint>

#include "element/scalar.h"

namespace interop::cpu {

struct Cast;

struct Rows {
  char* dst;
  const char* src;
  // Each row's offset in bytes. Both go on for `lead + 1` entries past the last row.
  const int64_t *dst_at, *src_at;
  int64_t count;
  int64_t length;  // In elements, or for `move`, bytes.

  // While it reads a byte, a kernel prefetches the one `lead` rows on and `shift` bytes further,
  // going on into the next row after `row_bytes`.
  int64_t lead = 0, shift = 0, row_bytes = INT64_MAX;
  bool streamed = false;  // Stores bypass the cache, and the caller ends with `fence`.
};

// How a decoder finds its values.
enum class Reader {
  Float32,
  UInt8,
  Int8,
  Int16,
  Float8E4M3FN,
  Nibbles,  // Packed values of four bits, which are looked up in `table`.
  Pixels,   // UInt8, `pixel_bytes` apart, which is 3 or 4.
};

constexpr int64_t kShortestDecodedRow = 16;

// What a decoder is given a scale and an offset for.
enum class Factors {
  PerRow,
  PerElement,  // Of a row, and the same for all rows.
  // A block is a row of a multiple of kShortestDecodedRow. Blocks lie end to end on both sides, so
  // only the first has its offsets listed.
  PerBlock,
};

// Each value becomes value * scale + offset. Streamed rows start at multiples of 16 bytes.
struct Decoding {
  Rows rows;
  // Floats: one for each element of a row, or else row i's, at i * step bytes.
  const char *scale, *offset;
  int64_t scale_step, offset_step;
  const float* table;
  int pixel_bytes;
};

using Decoder = void (*)(const Decoding& decoding);

struct RowKernels {
  void (*move)(const Rows& rows);
  void (*cast)(const Rows& rows, const Cast& cast);
  // Null if there is none. Every set has those from Float32 to Float32, by row and by element.
  Decoder (*find_decoder)(Reader reader, Scalar destination, Factors factors);
  void (*fence)();
};

#define INTEROP_DECLARE_SET(name)                                           \
  namespace name {                                                          \
  Decoder find_decoder(Reader reader, Scalar destination, Factors factors); \
  extern const RowKernels row_kernels;                                      \
  }
INTEROP_DECLARE_SET(baseline)
INTEROP_DECLARE_SET(avx2)
INTEROP_DECLARE_SET(avx512)
#undef INTEROP_DECLARE_SET

}  // namespace interop::cpu
