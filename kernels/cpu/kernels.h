// What each instruction set provides. Pointers may have any alignment.
#pragma once

#include <cstdint>

#include "element/scalar.h"

namespace interop::cpu {

// A Conversion as a few loops over dense values, which pass blocks to each other in the L1 cache.
struct Cast {
  struct Stage {
    void (*run)(char* out, const char* in, int64_t count);
    int values_per_element;
  };
  Stage stages[5];
  int stage_count;  // Zero when the bits pass untouched.
  int src_size, dst_size;
};

constexpr Conversion between(Scalar from, Scalar to, bool saturate = false) {
  return {from, false, false, false, to, saturate};
}

void run_cast(const Cast& cast, char* dst, const char* src, int64_t count);

// Whether `Kernels::move` writes these pieces a vector at a time.
INTEROP_INLINE bool is_fill(int64_t dst_step, int64_t src_step, int64_t count, int64_t width) {
  return src_step == 0 && dst_step == width && 8 % width == 0 && count * width >= 64;
}

struct RowKernels;
struct Schedule;
struct Worker;

struct Kernels {
  int shuffle_bytes;  // The width of a table look-up by byte, or zero if there is none.

  void (*prepare_cast)(Conversion conversion, Cast& cast);

  // Copies `count` pieces of `width` bytes, touching no other byte.
  void (*move)(char* dst, int64_t dst_step, const char* src, int64_t src_step, int64_t count,
               int64_t width);

  // Writes `count` such pieces end to end. Each `period` of them lie at `offsets`, and the next so
  // many `src_step` further on.
  void (*move_listed)(char* dst, const char* src, const int64_t* offsets, int64_t period,
                      int64_t src_step, int64_t count, int64_t width);

  void (*run_tiles)(const Schedule& schedule, const Worker& worker);

  // Writes `rows` rows, `pitch` apart, each with one value of `size` bytes from each dense column.
  void (*interleave)(char* out, int64_t pitch, const char* const* columns, int count, int64_t rows,
                     int64_t size);

  // Copies from the cache to memory, past the cache. A fence must follow.
  void (*stream_block)(char* dst, const char* src, int64_t bytes);

  const RowKernels* rows;
};

const Kernels& selected_kernels() noexcept;

// The sources under simd/ are compiled once for each of these, which INTEROP_SET names.
#define INTEROP_DECLARE_SET(name)                       \
  namespace name {                                      \
  void prepare_cast(Conversion conversion, Cast& cast); \
  extern const Kernels kernels;                         \
  }
INTEROP_DECLARE_SET(baseline)
INTEROP_DECLARE_SET(avx2)
INTEROP_DECLARE_SET(avx512)
#undef INTEROP_DECLARE_SET

}  // namespace interop::cpu
