// The table of one instruction set, and its copy kernels.
#include "cpu/row_kernels.h"
#include "cpu/simd/interleave.h"
#include "cpu/simd/tiles.h"

namespace interop::cpu {
namespace {

void move(char* dst, int64_t dst_step, const char* src, int64_t src_step, int64_t count,
          int64_t width) {
  with_mover(width, [=](auto mover) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      for (int k = 0; k < 4; ++k) mover(dst + (i + k) * dst_step, src + (i + k) * src_step);
    }
    for (; i < count; ++i) mover(dst + i * dst_step, src + i * src_step);
  });
}

}  // namespace

const Kernels INTEROP_SET::kernels = {kShuffleBytes, prepare_cast, move,        run_tiles,
                                      interleave,    stream_block, &row_kernels};

}  // namespace interop::cpu
