// What each instruction set provides for fused copies: loops over dense rows that may lie anywhere.
#pragma once

#include <cstdint>

#include "element/scalar.h"
#include "plan/index.h"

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
  Float16,
  BFloat16,
  Float8E4M3FN,
  Nibbles,  // Packed values of four bits, which are looked up in `table`.
  Pixels,   // UInt8, `pixel_bytes` apart, which is 3 or 4.
};

// The reader for values that lie end to end. False if there is none.
bool find_dense_reader(Conversion conversion, Reader& reader) noexcept;

constexpr int64_t kShortestDecodedRow = 16, kMostOverrun = 32;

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
  // Both sides are scratch memory. Rows may have any length, and the decoder may run on past each
  // by kMostOverrun values, which the next row then mends.
  bool is_cached;
};

using Decoder = void (*)(const Decoding& decoding);

// The same elements of each row, by an index along it, written end to end.
struct Picking {
  Rows rows;  // While it reads a row, a kernel prefetches `row_bytes` from `shift` past its start.
  const int32_t* offsets;  // In bytes.
  int width;
};

struct RowKernels {
  void (*move)(const Rows& rows);
  // The offsets for `count` values of an index, from `first` on.
  void (*list_picks)(int32_t* offsets, Index index, int64_t first, int64_t count, int32_t stride);
  void (*pick)(const Picking& picking);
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
