// Divides numbered items among the threads of one task.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "cpu/pool.h"

namespace interop::cpu {

struct ItemRange {
  int64_t begin, end;
};

// Each thread starts on a part of its own, the same from one task to the next, so that it finds
// those bytes in its core's cache. It then helps with the others' parts, and so nothing waits for a
// thread that is late. Claims shrink, so that all finish together.
class Shares {
 public:
  Shares(int64_t count, int threads, int64_t least_claim)
      : part_count_(std::min(threads, kMostParts)),
        least_claim_(threads > 1 ? least_claim : count) {
    for (int i = 0; i < part_count_; ++i) {
      parts_[i].next.store(count * i / part_count_, std::memory_order_relaxed);
      parts_[i].end = count * (i + 1) / part_count_;
    }
  }

  // Empty when nothing is left.
  ItemRange claim() {
    for (int i = 0, own = seat(); i < part_count_; ++i) {
      Part& part = parts_[(own + i) % part_count_];
      const int64_t left = part.end - part.next.load(std::memory_order_relaxed);
      if (left <= 0) continue;
      const int64_t count = std::max(left / 2, least_claim_);
      const int64_t begin = part.next.fetch_add(count, std::memory_order_relaxed);
      if (begin < part.end) return {begin, std::min(begin + count, part.end)};
    }
    return {0, 0};
  }

 private:
  static constexpr int kMostParts = 64;

  struct alignas(64) Part {
    std::atomic<int64_t> next;
    int64_t end;
  };

  const int part_count_;
  const int64_t least_claim_;
  Part parts_[kMostParts];
};

}  // namespace interop::cpu
