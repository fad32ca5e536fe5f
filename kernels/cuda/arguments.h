// What the host hands to each kernel. NVRTC compiles this too.
//
// `Index` is u32 when every count and byte span is under 2^31, else u64. Strides and offsets count
// bytes and wrap, so negative ones need no signed type until they meet a pointer.
#pragma once

#include "element/format.h"
#include "element/role.h"

namespace interop::cuda {

constexpr int kThreads = 256;
constexpr int kVectorBytes = 16;  // The widest access.
constexpr int kInFlight = 4;      // Loads that a thread issues before its first store.
constexpr int kTileBytes = 16384;
constexpr int kBankBytes = 4;
constexpr int kArgumentBytes = 4096;  // The most that every driver lets a kernel take.

// Bits of a kernel's template argument, for the flags of a Conversion.
enum Step : unsigned { kSwapBytes = 1, kConjugate = 2, kNegate = 4, kSaturate = 8 };

INTEROP_INLINE constexpr int larger(int a, int b) { return a > b ? a : b; }

INTEROP_INLINE constexpr int log2_of(int power_of_two) {
  int log2 = 0;
  while (power_of_two >> log2 > 1) ++log2;
  return log2;
}

// How many squares of `lanes` by `lanes` elements a transpose holds in shared memory.
INTEROP_INLINE constexpr int squares_per_tile(int lanes, int element_bytes) {
  return kTileBytes / (lanes * larger(lanes * element_bytes, kBankBytes));
}

// n / value is (high_half(n * magic) + n) >> shift, for any n whose top bit is clear.
template <class Index>
struct Divisor {
  Index value, magic;
  int shift;
};

template <class Index>
struct Offsets {
  Index dst, src;
};

// Maps a flat index to a place on each side. The innermost axis comes first.
template <class Index>
struct Axes {
  static constexpr int kCapacity = sizeof(Index) == 4 ? 8 : 64;
  char* dst;
  const char* src;
  int ndim;
  struct {
    Divisor<Index> size;
    Offsets<Index> stride;
  } axis[kCapacity];
};

struct ZeroArguments {
  char* dst;
  u64 bytes;
};

template <class Index>
struct BulkArguments {
  Index count;            // Of chunks, in all rows.
  Divisor<Index> chunks;  // Aligned destination vectors that one row may meet.
  Index row_bytes;
  Axes<Index> rows;
};

template <class Index>
struct StridedArguments {
  Index count;        // Of vectors.
  Index lane_stride;  // Between the source elements of one vector.
  Axes<Index> vectors;
};

template <class Index>
struct ConvertArguments {
  Index count;
  Conversion conversion;
  Axes<Index> elements;
};

// One side of a transposed matrix, in squares: an axis, or two axes taken as one.
template <class Index>
struct Side {
  Index size;
  Divisor<Index> inner_size, tiles;
  Offsets<Index> stride;
  Offsets<Index> carry;  // Added each time that the inner axis wraps.
  int tile_log2;
};

template <class Index>
struct TransposeArguments {
  Side<Index> x, y;           // The source runs along x and the destination along y.
  Offsets<Index> row_stride;  // Between the vectors of one square.
  Axes<Index> matrices;
};

template <class Index>
struct ChannelsArguments {
  Index vectors;          // In one plane.
  Divisor<Index> blocks;  // For one image.
  Index plane_stride;
  Axes<Index> images;
};

struct SubbyteArguments {
  u8* dst;
  const u8* src;
  u64 count;    // Of values.
  u64 vectors;  // Leading runs of 16 values that are aligned on both sides.
};

// What the blocks of a batch's job do. Words and tiles move plain bits, and are followed by their
// likes for 2, 4, 8 and 16 bytes. The three casts apply the kernel's own Cast.
enum Routine : unsigned {
  kWords = 0,
  kTiles = 5,
  kBulk = 10,
  kCastSingles,
  kCastVectors,
  kCastTiles,
  kConvert,
  kRoutines = 16
};

// Bits of the batch kernel's template argument, for routines that cost registers or compile time.
enum Extra : unsigned { kWithTiles = 1, kWithCast = 2, kWithConvert = 4 };

struct Job {
  u32 first_block;
  u32 record;  // Its arguments' offset in the table, a multiple of kRoutines, plus its Routine.
};

// A table holds each job's arguments, cut short after the last axis in use, and then the jobs.
struct BatchArguments {
  const char* table;  // Null if it is `own_table`.
  u32 jobs, jobs_offset;
  char own_table[kArgumentBytes - 16];
};

enum FactorPlace : u8 { kAbsent, kInMemory, kInTable };

// One job of the fused kernel, whose Job holds a plain offset. Strides and offsets are signed.
struct FusedArguments {
  u64 address[kRoles];  // For a factor in the table, its offset in the table's data.
  i64 src_start;        // With the source's strides, it counts values if they are packed.
  i64 lane_stride[kRoles];
  u32 count;  // Of vectors.
  u32 data_offset;
  float multiplier;
  u32 new_nan;  // What an invalid operation gives on the host.
  struct {
    FactorPlace place;
    Scalar type;
  } factor[2];
  bool packed;
  bool aligned;        // Each element is, on both sides.
  bool whole_vectors;  // The source's are dense and aligned.
  u8 ndim;
  // The innermost comes first.
  struct Axis {
    Divisor<u32> size;
    u32 listed;  // A bit for each role whose stride is the place, in the data, of a list of
                 // offsets.
    i64 stride[kRoles];
  } axis[kFusedAxes + 1];
};

}  // namespace interop::cuda
