#include <algorithm>

#include "cpu/tiling.h"

namespace interop::cpu {

bool compile_shuffle(const std::vector<int64_t>& offsets, int64_t width, int vector_bytes,
                     int64_t most_windows, ShuffleProgram& program) {
  const int64_t pieces = offsets.size(), bytes = pieces * width;
  program.vector_bytes = vector_bytes;
  program.window_starts.reserve(16);
  program.indices.reserve(16 * vector_bytes);
  int64_t piece = 0, within = 0;
  for (int64_t first = 0; first < bytes; first += vector_bytes) {
    const int count = static_cast<int>(std::min<int64_t>(vector_bytes, bytes - first));
    int64_t wanted[kLineBytes], start = INT64_MAX;
    for (int i = 0; i < count; ++i) {
      wanted[i] = offsets[piece] + within;
      start = std::min(start, wanted[i]);
      if (++within == width) within = 0, ++piece;
    }
    // Each window starts at the lowest source byte that is still missing.
    int windows = 0;
    for (; start != INT64_MAX; ++windows) {
      if (int64_t(program.window_starts.size()) == most_windows || windows == 16) return false;
      program.window_starts.push_back(start);
      program.indices.resize(program.indices.size() + vector_bytes, 0x80);
      unsigned char* indices = &*(program.indices.end() - vector_bytes);
      int64_t next = INT64_MAX;
      for (int i = 0; i < count; ++i) {
        const int64_t index = wanted[i] - start;
        if (index >= vector_bytes) {
          next = std::min(next, wanted[i]);
        } else if (index >= 0) {
          indices[i] = static_cast<unsigned char>(index);
        }
      }
      start = next;
    }
    program.window_counts.push_back(windows);
    program.most_windows = std::max(program.most_windows, windows);
  }
  return true;
}

}  // namespace interop::cpu
