// Cuts fused plans into boxes, and shares those among the threads.
#include "cpu/fused.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>

#include "cpu/engine.h"
#include "cpu/float_mode.h"
#include "cpu/pool.h"
#include "cpu/row_runner.h"
#include "cpu/tuning.h"

namespace interop::cpu {
namespace {

constexpr int64_t kWorkPerByte = 4;  // Beside that of a plain copy.

// In bytes read plus bytes written.
constexpr int64_t kBoxBytes = 128 << 10;
// Each box with an index along its rows reads that anew.
constexpr int64_t kPickedBoxBytes = 512 << 10;
// A scaled transpose of this size has all the threads to itself, unless each could have many.
constexpr int64_t kSharedTileBytes = 256 << 10, kPlansPerThread = 8;

// Pixels are read once for each channel, so a box of them should stay in the L1 cache.
constexpr int64_t kPixelBytes = 24 << 10;

// A box that turns, and has an index or a packed source, is written to a block in the source's
// order, and transposed from there.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kTurnedRun = 256;  // The elements that it reads in a row, if there are so many.
constexpr int64_t kLeastTurned = 2048;  // Fewer are quicker moved one by one.

int64_t element_traffic(const FusedPlan& plan) {
  return size_of(plan.conversion.source) + size_of(plan.conversion.destination);
}

enum class Route { Rows, Tiles, Block };

struct Item {
  Boxes boxes;
  Route route;
  int64_t end;  // One past its last box, counting from the first item's.
};

bool has_index(const FusedPlan& plan) {
  return std::any_of(plan.axes, plan.axes + plan.ndim, [](auto& axis) { return axis.indexed; });
}

Item cut(const FusedPlan& plan, const Kernels& kernels) {
  Item item{Boxes(plan), Route::Rows, 0};
  const int tightest = tightest_axis(plan, kSrc), last = plan.ndim - 1;
  int64_t slice = plan.count();
  const bool scatters = plan.operand[kDst].index.data != nullptr;
  for (int i = 0; i < plan.ndim; ++i)
    slice /= scatters && plan.axes[i].indexed ? plan.axes[i].size : 1;
  if (tightest != last && plan.axes[last].stride[kSrc] != 0) {
    if (decodes_pixels(plan, kernels)) {
      item.boxes.grow(kSrc, plan.axes[last].stride[kSrc]);
      item.boxes.grow(kDst, kPixelBytes);
      return item;
    } else if (slice >= kLeastTurned && has_factors(plan) && !plan.packed_bits &&
               !has_index(plan)) {
      item.route = Route::Tiles;
      item.boxes.grow(kDst, plan.count());
      return item;
    } else if (slice >= kLeastTurned) {
      item.route = Route::Block;
      item.boxes.grow(kSrc, kTurnedRun, scatters);
      item.boxes.grow(kDst, kBlockBytes / size_of(plan.conversion.destination), scatters);
      return item;
    }
  }
  item.boxes.grow(kDst,
                  (picks_columns(plan) ? kPickedBoxBytes : kBoxBytes) / element_traffic(plan));
  return item;
}

struct Job {
  const Kernels& kernels;
  const std::vector<Item>& items;
  int64_t bytes;
  Traffic traffic;
  int threads;
  std::atomic<int64_t> next_box{0};

  void turn(const FusedPlan& box, char* block, RowRunner& runner) const {
    FusedPlan first, second;
    CopyPlan transpose;
    split(box, Seam::Result, kSrc, block, block, first, second);
    runner.run(first, false);
    if (!as_copy_plan(second, transpose)) return runner.run(second, false);
    if (traffic == Traffic::Cached || !execute_tiled(transpose, traffic, 1)) execute(transpose);
  }

  // Threads claim boxes in runs that shrink, so that they finish together.
  static void work(void* context) {
    Job& job = *static_cast<Job*>(context);
    const int64_t total = job.items.back().end;
    const DefaultFloatMode mode;
    const std::unique_ptr<RowRunner> runner(new (std::nothrow) RowRunner(job.kernels));
    if (!runner) return;
    std::unique_ptr<char[]> block;
    FusedPlan boxes[2];
    auto item = job.items.begin();
    const auto get = [&](int64_t number) {
      while (number >= item->end) ++item;
      item->boxes.get(number - (item == job.items.begin() ? 0 : item[-1].end), boxes[number % 2]);
      return item->route;
    };
    for (;;) {
      const int64_t left = total - job.next_box.load(std::memory_order_relaxed);
      const int64_t share = std::max<int64_t>(left / (4 * job.threads), 1);
      const int64_t begin = job.next_box.fetch_add(share, std::memory_order_relaxed);
      if (begin >= total) break;
      const int64_t end = std::min(begin + share, total);
      Route next_route = get(begin);
      for (int64_t number = begin; number < end; ++number) {
        const Route route = next_route;
        const bool turns = route == Route::Block, has_next = number + 1 < end;
        if (has_next) next_route = get(number + 1);
        if (route == Route::Tiles && execute_scaled(boxes[number % 2], job.bytes, 1)) continue;
        if (turns && !block) block.reset(new (std::nothrow) char[kBlockBytes + 64]);
        if (turns && block) {
          char* const aligned = block.get() + -reinterpret_cast<uintptr_t>(block.get()) % 64;
          job.turn(boxes[number % 2], aligned, *runner);
        } else {
          runner->run(boxes[number % 2], job.traffic == Traffic::Streamed,
                      has_next ? &boxes[(number + 1) % 2] : nullptr);
        }
      }
    }
    if (job.traffic == Traffic::Streamed) job.kernels.rows->fence();
  }
};

}  // namespace

int64_t traffic_of(const FusedBatch& batch) noexcept {
  int64_t bytes = 0;
  for (const FusedPlan& plan : batch.plans) bytes += plan.count() * element_traffic(plan);
  return bytes;
}

void execute(const FusedBatch& batch) {
  const Kernels& kernels = selected_kernels();
  const int64_t bytes = traffic_of(batch);
  std::vector<Item> items;
  std::vector<const FusedPlan*> shared;
  items.reserve(batch.plans.size());
  int64_t boxes = 0;
  for (const FusedPlan& plan : batch.plans) {
    Item item = cut(plan, kernels);
    const int64_t own = plan.count() * element_traffic(plan);
    if (item.route == Route::Tiles && own >= kSharedTileBytes &&
        own > bytes / (kPlansPerThread * num_threads())) {
      shared.push_back(&plan);
    } else {
      item.end = boxes += item.boxes.count();
      items.push_back(item);
    }
  }
  // Once anything is written nothing may fail, so this stands by in case tiles get no memory.
  const std::unique_ptr<RowRunner> runner(shared.empty() ? nullptr : new RowRunner(kernels));
  if (boxes > 0) {
    Job job{kernels, items, bytes,
            bytes >= tuning().streamed_bytes ? Traffic::Streamed : Traffic::Cached,
            static_cast<int>(std::min<int64_t>(threads_for(kWorkPerByte * bytes), boxes))};
    run_with_helpers(job.threads - 1, Job::work, &job);
    if (job.next_box == 0) throw std::bad_alloc();
  }
  for (const FusedPlan* plan : shared) {
    const int threads = threads_for(kWorkPerByte * plan->count() * element_traffic(*plan));
    if (execute_scaled(*plan, bytes, threads)) continue;
    const DefaultFloatMode mode;
    runner->run(*plan, false);
  }
}

}  // namespace interop::cpu
