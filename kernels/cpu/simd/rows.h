// What the kernels over Rows share.
#pragma once

#include "cpu/row_kernels.h"
#include "cpu/simd/stream.h"

namespace interop::cpu {
namespace {

// The source bytes to prefetch while one row is read. The hardware cannot foresee an index.
class Lookahead {
 public:
  INTEROP_INLINE Lookahead(const Rows& rows, int64_t row, int64_t extra_shift = 0)
      : split_(rows.row_bytes == INT64_MAX ? INT64_MAX : rows.row_bytes - rows.shift) {
    // These may lie outside the source, and so are no pointers.
    const uintptr_t src = reinterpret_cast<uintptr_t>(rows.src);
    near_ = src + rows.src_at[row + rows.lead] + rows.shift + extra_shift;
    far_ = src + rows.src_at[row + rows.lead + 1] - split_;
  }

  INTEROP_INLINE void fetch(int64_t at) const {
    __builtin_prefetch(reinterpret_cast<const char*>((at < split_ ? near_ : far_) + at), 0, 2);
  }

 private:
  int64_t split_;
  uintptr_t near_, far_;
};

constexpr int kLeastStreamedBytes = 16;

// A streamed `dst` is a multiple of kLeastStreamedBytes.
template <class V>
INTEROP_INLINE void put(char* dst, V value, bool streamed) {
  if constexpr (sizeof(V) >= kLeastStreamedBytes) {
    if (streamed && reinterpret_cast<uintptr_t>(dst) % sizeof(V) == 0) {
      return stream_vector(dst, value);
    }
    if (streamed) {
      Vector<kLeastStreamedBytes> parts[sizeof(V) / kLeastStreamedBytes];
      std::memcpy(parts, &value, sizeof value);
      for (unsigned i = 0; i < sizeof(V) / kLeastStreamedBytes; ++i) {
        stream_vector(dst + i * kLeastStreamedBytes, parts[i]);
      }
      return;
    }
  }
  store(dst, value);
}

}  // namespace
}  // namespace interop::cpu
