#include "cpu/caches.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace interop::cpu {
namespace {

// Zero if there is no such file. Sizes are in KiB.
int64_t read_number(int index, const char* name) {
  char path[96];
  std::snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, name);
  long value = 0;
  if (std::FILE* file = std::fopen(path, "re")) {
    [[maybe_unused]] const int found = std::fscanf(file, "%ld", &value);
    std::fclose(file);
  }
  return value;
}

// The least time of a few turns at reading the first `count` bytes over and over, one at a time.
std::chrono::nanoseconds time_reads(const char* data, const int64_t* offsets, size_t count) {
  constexpr int kTurns = 3, kReads = 128;
  int64_t zero = 0, carried = 0;
  asm volatile("" : "+r"(zero));  // So that each read waits for the one before.
  auto least = std::chrono::nanoseconds::max();
  for (size_t turn = 0, i = 0; turn < kTurns; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    for (int read = 0; read < kReads; ++read, i = i + 1 < count ? i + 1 : 0)
      carried = static_cast<const volatile char*>(data + offsets[i])[carried] & zero;
    least = std::min(least, std::chrono::nanoseconds(std::chrono::steady_clock::now() - start));
  }
  return least;
}

}  // namespace

bool lines_collide(const char* data, const std::vector<int64_t>& offsets) noexcept {
  // The L2 cache takes three or four times as long as the L1, and the next level ten or more.
  constexpr int kSlowdown = 6;
  return time_reads(data, offsets.data(), offsets.size()) >
         kSlowdown * time_reads(data, offsets.data(), 1);
}

Caches find_caches() noexcept {
  Caches found{};
  for (int index = 0; const int64_t level = read_number(index, "level"); ++index) {
    if (level < 2) continue;
    const int64_t bytes = read_number(index, "size") << 10;
    if (level == 2) found = {bytes, read_number(index, "ways_of_associativity"), 0};
    if (level > 2) found.last_bytes = bytes;
  }
#if defined(_SC_LEVEL2_CACHE_SIZE)
  if (found.l2_bytes <= 0) {
    found = {sysconf(_SC_LEVEL2_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_ASSOC),
             sysconf(_SC_LEVEL3_CACHE_SIZE)};
  }
#endif
  // A larger L2 cache is shared by several cores.
  found.l2_bytes =
      found.l2_bytes > 0 ? std::clamp<int64_t>(found.l2_bytes, 256 << 10, 4 << 20) : 1 << 20;
  found.l2_ways = found.l2_ways > 0 ? std::clamp<int64_t>(found.l2_ways, 4, 32) : 8;
  found.last_bytes = found.last_bytes > 0 ? std::max(found.last_bytes, found.l2_bytes) : 32 << 20;
  return found;
}

}  // namespace interop::cpu
