// Cuts copies between pageable memory and a device into loads, each of which crosses in one pinned
// chunk. This is host code, and it calls no CUDA function.
//
// Whatever is not noexcept here may throw std::bad_alloc.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cuda/batch_launches.h"
#include "plan/fused.h"
#include "plan/staging.h"

namespace interop::cuda {

// What crosses together. In its chunk, the values are followed by the launches' table.
struct Load {
  int64_t value_bytes = 0;
  // Where the chunk's values are copied to, or from, on the device. That is scratch memory, unless
  // they are one run of the operand's own bytes, which needs no launch.
  char* on_device = nullptr;
  BatchLaunches launches;  // Between the scratch memory and the operands on the device.

  Staging plain{};
  std::vector<FusedPlan> fused;
};

class Crossing {
 public:
  // `fused` must outlive this. `capacity` is the size of a chunk. With `is_merged`, an item may
  // span several allocations, which only a kernel can cross.
  void start(const Batch& plain, const FusedBatch& fused, bool is_merged, bool uploading,
             int64_t capacity);

  // The device memory that all the loads share.
  int64_t scratch_bytes() const noexcept { return scratch_bytes_; }

  // Fills a new load. False once all have been given.
  bool next(char* scratch, Load& load);

  // Adds the copies between a load's chunk and the operands on the host.
  void add_host_half(const Load& load, char* chunk, Batch& plain, FusedBatch& fused) const;

 private:
  void next_plain(char* scratch, Load& load);
  bool next_fused(char* scratch, Load& load);
  void cut_fused(const FusedPlan& plan);

  bool uploading_ = false;
  int64_t capacity_ = 0, scratch_bytes_ = 0;

  Batch pieces_;
  size_t piece_ = 0;
  bool is_one_copy_ = false;
  int64_t most_values_ = 0, value_limit_ = 0;  // In bytes. The limit falls while tables are large.

  const FusedBatch* fused_ = nullptr;
  size_t plan_ = 0;
  std::optional<Boxes> boxes_;  // Of that plan.
  int64_t box_ = 0;
};

}  // namespace interop::cuda
