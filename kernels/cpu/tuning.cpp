#include "cpu/tuning.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iterator>

#include "cpu/caches.h"

namespace interop::cpu {
namespace {

// For a last level that is far from the core, and shared with so many that no one copy can count on
// much of it.
Tuning general(const Caches& caches) {
  Tuning t{};
  t.name = "general";
  t.prefetched_bytes = t.private_bytes = caches.l2_bytes * 7 / 8;
  t.streamed_bytes = std::min<int64_t>(caches.last_bytes * 3 / 4, 24 << 20);
  t.streamed_transpose_bytes = caches.last_bytes < (32 << 20)
                                   ? caches.last_bytes / 2
                                   : std::max<int64_t>(3 << 20, 2 * t.private_bytes);
  t.dense_tile_bytes = 16 << 10;
  t.read_streams = 64;
  t.followed_row_bytes = INT64_MAX;
  t.lookahead_lines = 64;
  t.aliased_row_bytes = 2048;
  t.overlaps_writes = true;
  t.cache_ways = caches.l2_ways;
  t.cache_way_bytes = caches.l2_bytes / caches.l2_ways;
  t.stage_bytes = std::clamp<int64_t>(caches.l2_bytes / 16, 32 << 10, 128 << 10);
  t.transposed_run_bytes = 4096;
  t.transposed_rows = 2048;
  t.followed_streams = 32;
  t.runs_at_once = 1;
  return t;
}

// Its last level is so near that prefetching from there only costs time.
Tuning zen(const Caches& caches) {
  Tuning t = general(caches);
  t.name = "zen";
  const int64_t last_bytes = std::min<int64_t>(caches.last_bytes, 96 << 20);
  t.prefetched_bytes = t.streamed_bytes = last_bytes * 7 / 8;
  t.streamed_transpose_bytes = last_bytes / 2;
  t.dense_tile_bytes = 64 << 10;
  t.read_streams = 256;
  t.followed_row_bytes = 16 << 10;
  t.lookahead_lines = 256;
  t.aliased_row_bytes = 8 << 10;
  t.aliased_write_run_bytes = 512;
  t.overlaps_writes = false;
  t.stage_bytes = 0;
  t.transposed_run_bytes = 2048;
  t.transposed_rows = 1024;
  t.band_bytes = 64 << 10;
  t.followed_streams = 0;
  t.runs_at_once = 8;
  t.string_moves_stall = true;
  return t;
}

const Caches kCaches = find_caches();
const Tuning kTunings[] = {general(kCaches), zen(kCaches)};

const Tuning* find_tuning() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_is("amd")) return &kTunings[1];
#endif
  return &kTunings[0];
}

std::atomic<const Tuning*> selected{find_tuning()};

}  // namespace

const Tuning& tuning() noexcept { return *selected.load(std::memory_order_relaxed); }

const char* tuning_name(int index) noexcept {
  return index >= 0 && index < int{std::size(kTunings)} ? kTunings[index].name : nullptr;
}

bool select_tuning(const char* name) noexcept {
  for (const Tuning& each : kTunings) {
    if (std::strcmp(each.name, name) != 0) continue;
    selected = &each;
    return true;
  }
  return false;
}

}  // namespace interop::cpu
