#include "cpu/engine.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <new>
#include <optional>

#include "cpu/float_mode.h"
#include "cpu/kernels.h"
#include "cpu/pool.h"
#include "cpu/scaler.h"
#include "cpu/schedule.h"
#include "cpu/shares.h"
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

// Fewer elements, or as many single moves, take less time than a tile's tables do to build.
constexpr int64_t kTiledElements = 1024, kTiledMoves = 4096;
constexpr int64_t kLongRowBytes = 64, kLongCopyBytes = 256 << 10;
// Read plus written. A thread takes no less at once.
constexpr int64_t kLeastClaimBytes = 32 << 10;

struct TiledJob {
  const Kernels& kernels;
  const Schedule& schedule;
  const std::optional<Scaling>& scaling;
  Shares tiles;
  std::atomic<bool> has_run{false};

  static ItemRange claim(void* context) { return static_cast<TiledJob*>(context)->tiles.claim(); }

  // A thread that gets no memory leaves its share to the others.
  static void work(void* context) try {
    TiledJob& job = *static_cast<TiledJob*>(context);
    const std::unique_ptr<char[]> scratch(new char[job.schedule.scratch_bytes]);
    std::optional<Scaler> scaler;
    if (job.scaling) scaler.emplace(*job.scaling);
    job.has_run.store(true, std::memory_order_relaxed);
    const DefaultFloatMode mode;
    job.kernels.run_tiles(job.schedule,
                          {scratch.get(), claim, context, scaler ? &*scaler : nullptr});
  } catch (const std::bad_alloc&) {
  }
};

// False, with nothing written, if tiles would cost too much or there is no memory for their tables.
bool run_tiled(const CopyPlan& plan, const Cast& cast, Traffic traffic, int threads,
               int64_t most_cost, const FusedPlan* scaled = nullptr) noexcept try {
  const Kernels& kernels = selected_kernels();
  const Tiling tiling(plan, cast, kernels.shuffle_bytes, traffic);
  if (tiling.cost() > most_cost) return false;
  const OwnedSchedule schedule(plan, cast, tiling, traffic, scaled != nullptr);
  std::optional<Scaling> scaling;
  if (scaled) scaling.emplace(*scaled, tiling, kernels);
  threads = static_cast<int>(std::min<int64_t>(threads, schedule.tile_count));
  TiledJob job{kernels, schedule, scaling, {schedule.tile_count, threads, schedule.least_batch}};
  run_with_helpers(threads - 1, TiledJob::work, &job);
  return job.has_run;
} catch (const std::bad_alloc&) {
  return false;
}

// Walks slices of one of a plan's axes, which needs no tables.
struct WalkedJob {
  const CopyPlan& plan;
  const Kernels& kernels;
  const Cast& cast;
  int axis;
  int64_t slice;  // Positions along it.
  Shares slices;

  static void work(void* context) {
    WalkedJob& job = *static_cast<WalkedJob*>(context);
    const DefaultFloatMode mode;
    for (ItemRange range; range = job.slices.claim(), range.begin < range.end;) {
      walk(job.plan, job.kernels, job.cast, job.axis, range.begin * job.slice,
           std::min(range.end * job.slice, job.plan.axes[job.axis].size));
    }
  }
};

// The outermost that threads can share evenly, or else the longest.
int axis_to_share(const CopyPlan& plan, int threads) {
  int longest = 0;
  for (int i = 0; i < plan.ndim; ++i) {
    const int64_t size = plan.axes[i].size;
    if (size >= 4 * threads || size % threads == 0) return i;
    if (size > plan.axes[longest].size) longest = i;
  }
  return longest;
}

void execute_walked(const CopyPlan& plan, const Cast& cast, int64_t bytes, int threads) {
  const Kernels& kernels = selected_kernels();
  if (threads == 1) {
    const DefaultFloatMode mode;
    return walk(plan, kernels, cast);
  }
  const int axis = axis_to_share(plan, threads);
  const int64_t slice = axis == plan.ndim - 1 ? kLineBytes : 1;
  const int64_t count = (plan.axes[axis].size + slice - 1) / slice;
  WalkedJob job{plan, kernels, cast,
                axis, slice,   {count, threads, 1 + count * kLeastClaimBytes / bytes}};
  run_with_helpers(threads - 1, WalkedJob::work, &job);
}

// What tiles must cost less than, to be used. Dense rows gain nothing from them but prefetches and
// streaming, unless they are short.
int64_t cost_without_tiles(const CopyPlan& plan, const Cast& cast, Traffic traffic) {
  if (plan.kind == CopyKind::Linear) return traffic == Traffic::Streamed ? INT64_MAX : 0;
  if (traffic != Traffic::Cached) return INT64_MAX;
  const bool has_long_rows =
      plan.kind == CopyKind::Rows && plan.axes[plan.ndim - 1].size * cast.src_size >= kLongRowBytes;
  return has_long_rows || plan.count < kTiledElements ? 0 : walk_cost(plan, cast);
}

Traffic traffic_for(const CopyPlan& plan, int64_t bytes, int threads) {
  const Tuning& t = tuning();
  const bool scatters = plan.kind == CopyKind::Transpose;
  if (bytes >= t.streamed_bytes) return Traffic::Streamed;
  if (bytes / threads < t.private_bytes) return Traffic::Cached;
  if (scatters && bytes >= t.streamed_transpose_bytes) return Traffic::Streamed;
  return bytes >= t.prefetched_bytes ? Traffic::Prefetched : Traffic::Cached;
}

// Gathering or casting the same values again and again costs more than copying the result does.
// False, with nothing done, unless the source repeats along an axis with long runs inside it.
bool execute_repeated(const CopyPlan& plan) {
  constexpr int64_t kLeastRepeats = 4, kLeastRunBytes = 256;
  const Scalar type = plan.conversion.destination;
  const bool has_long_rows = plan.kind == CopyKind::Rows &&
                             plan.axes[plan.ndim - 1].size * size_of(type) >= kLeastRunBytes;
  if (has_long_rows && is_plain(plan.conversion)) return false;
  int axis = -1;
  int64_t run = size_of(type);
  for (int i = plan.ndim - 1; i >= 0 && axis < 0; --i) {
    const Axis& each = plan.axes[i];
    if (each.src_stride == 0 && each.size >= kLeastRepeats && run >= kLeastRunBytes) axis = i;
    if (each.dst_stride == run) run *= each.size;
  }
  if (axis < 0) return false;
  int64_t shape[kMaxAxes], dst_strides[kMaxAxes], src_strides[kMaxAxes];
  for (int i = 0; i < plan.ndim; ++i) {
    shape[i] = i == axis ? 1 : plan.axes[i].size;
    dst_strides[i] = plan.axes[i].dst_stride;
    src_strides[i] = plan.axes[i].src_stride;
  }
  CopyPlan part;
  make_plan({plan.dst, plan.src, plan.ndim, shape, dst_strides, src_strides, plan.conversion},
            part);
  execute(part);
  shape[axis] = plan.axes[axis].size - 1;
  for (int i = 0; i < plan.ndim; ++i) src_strides[i] = i == axis ? 0 : dst_strides[i];
  make_plan({plan.dst + dst_strides[axis],
             plan.dst,
             plan.ndim,
             shape,
             dst_strides,
             src_strides,
             {type, false, false, false, type, false}},
            part);
  execute(part);
  return true;
}

}  // namespace

const Kernels& selected_kernels() noexcept {
  return *selected_set.load(std::memory_order_relaxed)->kernels;
}

void copy_dense(char* dst, const char* src, int64_t bytes) noexcept {
  const uintptr_t lead =
      (reinterpret_cast<uintptr_t>(dst) - reinterpret_cast<uintptr_t>(src)) % 4096;
  const bool stalls = bytes >= kLongCopyBytes || (bytes > 2048 && lead > 0 && lead < 32);
  if (stalls && tuning().string_moves_stall) {
    const int64_t head = -reinterpret_cast<uintptr_t>(dst) % kLineBytes;
    std::memcpy(dst, src, kLineBytes);
    selected_kernels().move(dst + head, 0, src + head, 0, 1, bytes - head);
  } else {
    std::memcpy(dst, src, bytes);
  }
}

void execute(const CopyPlan& plan) noexcept {
  if (plan.kind == CopyKind::Nothing) return;
  const int64_t src_bytes = plan.count * size_of(plan.conversion.source);
  const int64_t bytes = src_bytes + plan.count * size_of(plan.conversion.destination);
  if (plan.count >= kTiledMoves && plan.ndim > 1 && execute_repeated(plan)) return;
  const int threads = threads_for(bytes);
  const Traffic traffic = traffic_for(plan, bytes, threads);
  Cast cast;
  selected_kernels().prepare_cast(plan.conversion, cast);
  const int64_t cost = cost_without_tiles(plan, cast, traffic);
  if (cost >= kTiledMoves && run_tiled(plan, cast, traffic, threads, cost)) return;
  if (plan.kind == CopyKind::Linear && is_plain(plan.conversion) && threads == 1) {
    return copy_dense(plan.dst, plan.src, src_bytes);
  }
  execute_walked(plan, cast, bytes, threads);
}

bool execute_tiled(const CopyPlan& plan, Traffic traffic, int threads) noexcept {
  if (plan.kind == CopyKind::Nothing) return true;
  Cast cast;
  selected_kernels().prepare_cast(plan.conversion, cast);
  return run_tiled(plan, cast, traffic, threads, INT64_MAX);
}

bool execute_scaled(const FusedPlan& plan, int64_t bytes, int threads) noexcept {
  const CopyPlan moves = moves_of(plan);
  Cast cast{};  // The tiling needs to know only its sizes, and that there is one.
  cast.stage_count = 1;
  cast.src_size = size_of(plan.conversion.source);
  cast.dst_size = size_of(plan.conversion.destination);
  return run_tiled(moves, cast, traffic_for(moves, bytes, threads), threads, INT64_MAX, &plan);
}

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
