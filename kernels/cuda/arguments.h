// What the host hands to each kernel. NVRTC compiles this too.
//
// `Index` is u32 when every count and byte span is under 2^31, else u64. Strides and offsets count
// bytes and wrap, so negative ones need no signed type until they meet a pointer.
//
// With `kFused`, the arguments lie in a table, and may refer to an index, a scale and an offset.
#pragma once

#include "element/format.h"
#include "element/role.h"

namespace interop::cuda {

constexpr int kThreads = 256;
constexpr int kWarpThreads = 32;
constexpr int kWarps = kThreads / kWarpThreads;  // Of a block.
constexpr int kVectorBytes = 16;                 // The widest access.
constexpr int kInFlight = 4;  // Loads that a thread issues before its first store.
constexpr int kTileBytes = 16384;
constexpr int kBankBytes = 4;
constexpr int kArgumentBytes = 4096;  // The most that every driver lets a kernel take.

// Bits of a Cast's template argument. The first four are the flags of a Conversion.
enum Step : unsigned {
  kSwapBytes = 1,
  kConjugate = 2,
  kNegate = 4,
  kSaturate = 8,
  kPacked = 16,     // The source's offsets count values, and not bytes.
  kUnaligned = 32,  // Elements move a byte at a time.
  kMultiply = 64,   // By the scale, in float32.
  kAdd = 128,       // The offset, after that.
  kScaled = kMultiply | kAdd,
};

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

// One for each Role. A kernel loads those of a fused copy together.
template <class Index, bool kFused = false>
struct alignas(kFused ? kVectorBytes : sizeof(Index)) Offsets {
  static constexpr int kCount = kFused ? kRoles : kScale;
  Index of[kCount];

  INTEROP_INLINE Index& operator[](int role) { return of[role]; }
  INTEROP_INLINE Index operator[](int role) const { return of[role]; }

  INTEROP_INLINE Offsets operator+(Offsets other) const {
    for (int role = 0; role < kCount; ++role) other[role] += of[role];
    return other;
  }

  INTEROP_INLINE Offsets operator*(Index times) const {
    Offsets product;
    for (int role = 0; role < kCount; ++role) product[role] = of[role] * times;
    return product;
  }
};

enum FactorPlace : u8 { kAbsent, kInMemory, kInTable };

// What a fused copy reads besides its source. Its table ends in data: lists of offsets for the
// indexed axis, and the factors that were on the host.
struct Fusion {
  u64 address[2];  // Of the scale and the offset. For one in the table, its place in the data.
  FactorPlace place[2];
  Scalar type[2];    // Float32 if it is absent.
  float multiplier;  // Of the scale.
  u32 new_nan;       // What an invalid operation gives on the host.
  u32 data_offset;   // From this struct.
  u8 phase;          // The packed values that come before the source's first, in its byte.
  u8 indexed_axis;
  u8 listed;  // A bit for each role whose stride along that axis is a list's place in the data.
};

struct Pointers {
  char* dst;
  const char* src;
};

struct FusedPointers : Pointers {
  Fusion fusion;
};

// Maps a flat index to a place in each operand. The innermost axis comes first.
template <class Index, bool kFused = false>
struct Axes : Either<kFused, FusedPointers, Pointers> {
  static constexpr int kCapacity = kFused ? kFusedAxes + 1 : sizeof(Index) == 4 ? 8 : 64;
  int ndim;
  struct {
    Divisor<Index> size;
    Offsets<Index, kFused> stride;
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

// Bits of the strided kernel's template argument, for what the lanes of a store load singly.
enum Gather : unsigned { kGatherValues = 1, kGatherFactors = 2 };

template <class Index, bool kFused = false>
struct StridedArguments {
  Index count;                         // Of vectors.
  Offsets<Index, kFused> lane_stride;  // Between the elements of one vector.
  Axes<Index, kFused> vectors;
};

// Locating a vector in four operands costs as much as scaling it. So where an axis can be cut into
// kInFlight equal parts, the Axes describe the first, and a thread takes a vector from each.
template <class Index>
struct StridedArguments<Index, true> {
  Index count;  // Of the vectors that the Axes describe.
  bool is_cut;
  Offsets<Index, true> lane_stride, part_stride;
  Axes<Index, true> vectors;
};

template <class Index>
struct ConvertArguments {
  Index count;
  Conversion conversion;
  Axes<Index> elements;
};

// One side of a transposed matrix, in squares: an axis, or two axes taken as one.
template <class Index, bool kFused = false>
struct Side {
  Index size;
  Divisor<Index> inner_size, tiles;
  Offsets<Index, kFused> stride;
  Offsets<Index, kFused> carry;  // Added each time that the inner axis wraps.
  int tile_log2;
};

template <class Index, bool kFused = false>
struct TransposeArguments {
  Side<Index, kFused> x, y;  // The source runs along x and the destination along y.
  // Between the vectors of one square. A factor changes along at most one of its sides.
  Offsets<Index, kFused> row_stride;
  unsigned along_x;  // A bit for each role for which that side is x.
  Axes<Index, kFused> matrices;
};

// Bits of the channels kernel's template argument, for the sides whose channels are interleaved.
enum Pixels : unsigned { kToPixels = 1, kFromPixels = 2 };

template <class Index, bool kFused = false>
struct ChannelsArguments {
  Index vectors;          // In one plane.
  Divisor<Index> blocks;  // For one image.
  Offsets<Index, kFused> channel_stride;
  Axes<Index, kFused> images;
};

struct SubbyteArguments {
  u8* dst;
  const u8* src;
  u64 count;    // Of values.
  u64 vectors;  // Leading runs of 16 values that are aligned on both sides.
};

// What the warps of a batch's job do. Words and tiles move plain bits, and are followed by their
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

// A job whose warps share a tile starts with a block.
struct Job {
  u32 first_warp;
  u32 record;  // Its arguments' offset in the table, a multiple of kRoutines, plus any Routine.
};

// A table holds each job's arguments, cut short after the last axis in use, and then the jobs.
struct alignas(kVectorBytes) BatchArguments {
  const char* table;  // Null if it is `own_table`.
  u32 jobs, jobs_offset;
  char own_table[kArgumentBytes - 16];
};

}  // namespace interop::cuda
