// The table of one instruction set, and its copy kernels.
#include "cpu/row_kernels.h"
#include "cpu/simd/interleave.h"
#include "cpu/simd/tiles.h"

namespace interop::cpu {
namespace {

// At least a line of one piece, whose width is a power of two.
void fill(char* dst, const char* piece, int64_t width, int64_t bytes) {
  constexpr u64 kSpread[] = {0x0101010101010101, 0x0001000100010001, 0x100000001};
  const u64 word = width == 1   ? load<u8>(piece) * kSpread[0]
                   : width == 2 ? load<u16>(piece) * kSpread[1]
                   : width == 4 ? load<u32>(piece) * kSpread[2]
                                : load<u64>(piece);
  const auto pattern = Vector<kVectorBytes, u64>{} + word;
  store(dst, pattern);
  // Whole pieces from the start, so that the pattern keeps its phase.
  int64_t done = kVectorBytes - (phase_of(dst) % kVectorBytes & -width);
  for (; done < bytes - kVectorBytes; done += kVectorBytes) store(dst + done, pattern);
  store(dst + bytes - kVectorBytes, pattern);
}

void move(char* dst, int64_t dst_step, const char* src, int64_t src_step, int64_t count,
          int64_t width) {
  if (is_fill(dst_step, src_step, count, width)) return fill(dst, src, width, count * width);
  with_mover(width, [=](auto mover) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      for (int k = 0; k < 4; ++k) mover(dst + (i + k) * dst_step, src + (i + k) * src_step);
    }
    for (; i < count; ++i) mover(dst + i * dst_step, src + i * src_step);
  });
}

void move_listed(char* dst, const char* src, const int64_t* offsets, int64_t period,
                 int64_t src_step, int64_t count, int64_t width) {
  with_mover(width, [=](auto mover) {
    for (int64_t done = 0, at = 0; done < count; done += period, at += src_step)
      move_row(mover, dst + done * mover.bytes(), src + at, offsets, smaller(period, count - done));
  });
}

}  // namespace

const Kernels INTEROP_SET::kernels = {kShuffleBytes, prepare_cast, move,         move_listed,
                                      run_tiles,     interleave,   stream_block, &row_kernels};

}  // namespace interop::cpu
