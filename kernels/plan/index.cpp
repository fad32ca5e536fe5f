#include "plan/index.h"

#include <algorithm>
#include <vector>

namespace interop {
namespace {

// A bitmap of the axis, or where that would be larger, an open hash table.
class PositionSet {
 public:
  PositionSet(int64_t extent, int64_t count) {
    while (int64_t{1} << log2_ < 2 * count) ++log2_;
    hashed_ = extent / 64 >= int64_t{1} << log2_;
    words_.resize(hashed_ ? int64_t{1} << log2_ : extent / 64 + 1);
  }

  bool contains(uint64_t position) const {
    return hashed_ ? words_[slot_of(position)] != 0 : words_[position / 64] >> position % 64 & 1;
  }

  void insert(uint64_t position) {
    if (hashed_) {
      words_[slot_of(position)] = ~position;
    } else {
      words_[position / 64] |= uint64_t{1} << position % 64;
    }
  }

 private:
  size_t slot_of(uint64_t position) const {
    size_t slot = position * 0x9e3779b97f4a7c15 >> (64 - log2_);
    while (words_[slot] != 0 && words_[slot] != ~position) slot = (slot + 1) & (words_.size() - 1);
    return slot;
  }

  int log2_ = 4;
  bool hashed_;
  std::vector<uint64_t> words_;
};

}  // namespace

uint64_t least_extent(const Index& index, int64_t count) noexcept {
  uint64_t least = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t value = index.stored(i);
    least = std::max(least, static_cast<uint64_t>(value < 0 ? ~value : value) + 1);
  }
  return least;
}

bool has_repeats(const Index& index, int64_t count) {
  PositionSet seen(index.extent, count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = index[i];
    if (seen.contains(position)) return true;
    seen.insert(position);
  }
  return false;
}

bool share_a_position(const Index& a, const Index& b, int64_t count) {
  PositionSet seen(std::max(a.extent, b.extent), count);
  for (int64_t i = 0; i < count; ++i) seen.insert(a[i]);
  for (int64_t i = 0; i < count; ++i) {
    if (seen.contains(b[i])) return true;
  }
  return false;
}

}  // namespace interop
