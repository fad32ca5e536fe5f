#include "cpu/engine.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <new>

#include "cpu/float_mode.h"
#include "cpu/kernels.h"
#include "cpu/pool.h"
#include "cpu/schedule.h"
#include "cpu/tuning.h"
#include "cpu/walk.h"

namespace interop::cpu {
namespace {

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
};

// Best first. Each needs all that the next does, so a processor runs those from some point on.
constexpr InstructionSet kSets[] = {
#if defined(__x86_64__)
    {"avx512", &avx512::kernels},
    {"avx2", &avx2::kernels},
#endif
    {"baseline", &baseline::kernels},
};

const InstructionSet* find_best_set() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every processor with these two has F16C, which older Clang cannot ask for.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return kSets + 2;
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512vbmi")) {
    return kSets + 1;
  }
#endif
  return kSets;
}

const InstructionSet* const best_set = find_best_set();
std::atomic<const InstructionSet*> selected_set{best_set};
std::atomic<int> thread_limit{0};  // Zero until it is set or first needed.

// Fewer are moved one by one in less time than a tile's tables take to build.
constexpr int64_t kTiledElements = 1536;
constexpr int64_t kBytesPerThread = 512 << 10;  // Read plus written.

// Threads claim tiles in batches that shrink, so that they finish together.
struct Job {
  const Kernels& kernels;
  const Schedule& schedule;
  int threads;
  std::atomic<int64_t> next_tile{0};

  static TileRange claim(void* context) {
    Job& job = *static_cast<Job*>(context);
    const int64_t left = job.schedule.tile_count - job.next_tile.load(std::memory_order_relaxed);
    const int64_t share = job.threads == 1 ? left : left / (2 * job.threads);
    const int64_t count = std::max(share, job.schedule.least_batch);
    const int64_t begin = job.next_tile.fetch_add(count, std::memory_order_relaxed);
    return {begin, std::min(begin + count, job.schedule.tile_count)};
  }

  static void work(void* context) {
    Job& job = *static_cast<Job*>(context);
    const std::unique_ptr<char[]> scratch(new (std::nothrow) char[job.schedule.scratch_bytes]);
    if (!scratch) return;
    const DefaultFloatMode mode;
    job.kernels.run_tiles(job.schedule, {scratch.get(), claim, context});
  }
};

// Dense rows gain nothing from tiles until threads can share them, unless they are short.
bool is_worth_tiling(const CopyPlan& plan, int64_t bytes) {
  const bool dense = plan.kind == CopyKind::Linear || plan.kind == CopyKind::Rows;
  const bool long_rows = plan.axes[plan.ndim - 1].size >= 256;
  const bool walks_well = dense && (is_plain(plan.conversion) || long_rows);
  return bytes >= 2 * kBytesPerThread || (!walks_well && plan.count >= kTiledElements);
}

Traffic traffic_for(const CopyPlan& plan, int64_t bytes) {
  const Tuning& t = tuning();
  const bool scatters = plan.kind == CopyKind::Transpose;
  if (bytes >= (scatters ? t.streamed_transpose_bytes : t.streamed_bytes)) return Traffic::Streamed;
  return bytes >= t.prefetched_bytes ? Traffic::Prefetched : Traffic::Cached;
}

int threads_for(int64_t bytes) {
  const int64_t useful = bytes / kBytesPerThread;
  return useful < 2 ? 1 : static_cast<int>(std::min<int64_t>(useful, num_threads()));
}

}  // namespace

const Kernels& selected_kernels() noexcept {
  return *selected_set.load(std::memory_order_relaxed)->kernels;
}

void copy_dense(char* dst, const char* src, int64_t bytes) noexcept {
  const uintptr_t lead =
      (reinterpret_cast<uintptr_t>(dst) - reinterpret_cast<uintptr_t>(src)) % 4096;
  if (bytes > 2048 && lead > 0 && lead < 32 && tuning().string_moves_stall) {
    selected_kernels().move(dst, 0, src, 0, 1, bytes);
  } else {
    std::memcpy(dst, src, bytes);
  }
}

void execute(const CopyPlan& plan) noexcept {
  if (plan.kind == CopyKind::Nothing) return;
  const int64_t src_bytes = plan.count * size_of(plan.conversion.source);
  const int64_t bytes = src_bytes + plan.count * size_of(plan.conversion.destination);
  if (is_worth_tiling(plan, bytes) &&
      execute_tiled(plan, traffic_for(plan, bytes), threads_for(bytes))) {
    return;
  }
  if (plan.kind == CopyKind::Linear && is_plain(plan.conversion)) {
    return copy_dense(plan.dst, plan.src, src_bytes);
  }
  const Kernels& kernels = selected_kernels();
  Cast cast;
  kernels.prepare_cast(plan.conversion, cast);
  const DefaultFloatMode mode;
  walk(plan, kernels, cast);
}

bool execute_tiled(const CopyPlan& plan, Traffic traffic, int threads) noexcept try {
  if (plan.kind == CopyKind::Nothing) return true;
  const Kernels& kernels = selected_kernels();
  Cast cast;
  kernels.prepare_cast(plan.conversion, cast);
  const OwnedSchedule schedule(plan, cast, kernels.shuffle_bytes, traffic);
  Job job{kernels, schedule, static_cast<int>(std::min<int64_t>(threads, schedule.tile_count))};
  run_with_helpers(job.threads - 1, Job::work, &job);
  return job.next_tile > 0;
} catch (const std::bad_alloc&) {
  return false;
}

int num_threads() noexcept {
  int unset = 0;
  if (thread_limit == 0) thread_limit.compare_exchange_strong(unset, usable_cores());
  return thread_limit;
}

void set_num_threads(int count) noexcept { thread_limit = std::max(count, 1); }

const char* supported_instruction_set(int index) noexcept {
  return index >= 0 && index < std::end(kSets) - best_set ? best_set[index].name : nullptr;
}

const char* instruction_set() noexcept { return selected_set.load()->name; }

bool select_instruction_set(const char* name) noexcept {
  for (const InstructionSet* set = best_set; set != std::end(kSets); ++set) {
    if (std::strcmp(set->name, name) != 0) continue;
    selected_set = set;
    return true;
  }
  return false;
}

}  // namespace interop::cpu
