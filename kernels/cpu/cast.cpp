#include <algorithm>

#include "cpu/kernels.h"

namespace interop::cpu {

void run_cast(const Cast& cast, char* dst, const char* src, int64_t count) {
  constexpr int kBlock = 256;
  alignas(64) char blocks[2][kBlock * 16];
  const int last = cast.stage_count - 1;
  if (last == 0) return cast.stages[0].run(dst, src, count * cast.stages[0].values_per_element);
  const int64_t step = std::min<int64_t>(kBlock, count);
  for (int64_t next = 0; next < count; next += step) {
    const int64_t done = std::min(next, count - step);  // A loop is slow on less than a vector.
    const char* in = src + done * cast.src_size;
    for (int i = 0; i <= last; ++i) {
      const Cast::Stage& stage = cast.stages[i];
      char* out = i == last ? dst + done * cast.dst_size : blocks[i % 2];
      stage.run(out, in, step * stage.values_per_element);
      in = out;
    }
  }
}

}  // namespace interop::cpu
