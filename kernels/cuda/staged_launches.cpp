#include "cuda/staged_launches.h"

#include <algorithm>

#include "cuda/arithmetic.h"
#include "cuda/fused_launches.h"

namespace interop::cuda {
namespace {

int64_t padded_to_vectors(int64_t bytes) { return ceil_div(bytes, kVectorBytes) * kVectorBytes; }

bool is_run_of_bytes(const Batch& batch) {
  const Batch::Form& form = batch.form_of(batch.items()[0]);
  return form.kind == CopyKind::Linear && is_plain(form.conversion);
}

// Splits a fused plan at a chunk, and returns the bytes that it takes up there. Scaled values go up
// as they are stored, and any others cross in their narrower type.
int64_t halve(const FusedPlan& box, bool uploading, char* chunk, FusedPlan& host,
              FusedPlan& device) {
  const int src_size = size_of(box.conversion.source),
            dst_size = size_of(box.conversion.destination);
  const bool stored = uploading ? box.scaled || box.packed_bits || src_size < dst_size
                                : !box.scaled && src_size <= dst_size;
  const Seam seam = stored ? Seam::Stored : Seam::Result;
  return padded_to_vectors(uploading ? split(box, seam, kSrc, chunk, chunk, host, device)
                                     : split(box, seam, kDst, chunk, chunk, device, host));
}

}  // namespace

void Crossing::start(const Batch& plain, const FusedBatch& fused, bool is_merged, bool uploading,
                     int64_t capacity) {
  uploading_ = uploading;
  capacity_ = scratch_bytes_ = capacity;
  fused_ = &fused;
  // One copy has no table. For a batch's, an eighth of the chunk is usually enough.
  is_one_copy_ = plain.items().size() == 1 && fused.plans.empty();
  most_values_ = value_limit_ = is_one_copy_ ? capacity : capacity / 128 * 112;
  pieces_ = cut_to_fit(plain, uploading, most_values_);
  if (!is_one_copy_ || pieces_.items().empty()) return;
  // The first piece is the largest, and if it is a run of bytes then they all are.
  const Staging first = next_staging(pieces_, 0, 0);
  Batch half;
  add_staged(pieces_, first, uploading, nullptr, !uploading, half);
  scratch_bytes_ = is_run_of_bytes(half) && !is_merged ? 0 : first.bytes;
}

bool Crossing::next(char* scratch, Load& load) {
  load.on_device = scratch;
  if (piece_ == pieces_.items().size()) return next_fused(scratch, load);
  next_plain(scratch, load);
  piece_ = load.plain.end;
  return true;
}

void Crossing::next_plain(char* scratch, Load& load) {
  // This ends, since one item alone has no table.
  for (;; value_limit_ /= 2) {
    Batch half;
    load.plain = next_staging(pieces_, piece_, is_one_copy_ ? 0 : value_limit_);
    add_staged(pieces_, load.plain, uploading_, scratch, !uploading_, half);
    if (scratch_bytes_ == 0) {
      const Batch::Item& run = half.items()[0];
      load.on_device = uploading_ ? run.dst : const_cast<char*>(run.src);
      load.value_bytes = traffic_of(half.form_of(run)) / 2;
      return;
    }
    load.value_bytes = load.plain.bytes;
    load.launches = {};
    plan_batch(half, false, load.launches);
    if (load.value_bytes + int64_t(load.launches.table.size()) <= capacity_) break;
  }
  value_limit_ = std::min(2 * value_limit_, most_values_);
}

bool Crossing::next_fused(char* scratch, Load& load) {
  FusedBatch half;
  FusedPlan box, host, device;
  for (int64_t used = 0; plan_ < fused_->plans.size();) {
    if (!boxes_) cut_fused(fused_->plans[plan_]);
    boxes_->get(box_, box);
    const int64_t bytes = halve(box, uploading_, scratch + load.value_bytes, host, device);
    used += bytes + table_bytes_of(device);
    if (used > capacity_ && !load.fused.empty()) break;
    load.fused.push_back(box);
    load.value_bytes += bytes;
    half.plans.push_back(device);
    if (++box_ == boxes_->count()) {
      ++plan_;
      box_ = 0;
      boxes_.reset();
    }
  }
  if (load.fused.empty()) return false;
  plan_fused(half, load.launches);
  return true;
}

// The first box is the largest, but a later one may not stay packed. Two of them fit in a chunk.
void Crossing::cut_fused(const FusedPlan& plan) {
  FusedPlan box, host, device;
  for (int64_t limit = capacity_ / 32 * 15;; limit /= 2) {
    boxes_.emplace(plan);
    boxes_->grow(uploading_ ? kSrc : kDst, limit);
    boxes_->get(0, box);
    const int64_t bytes = halve(box, uploading_, nullptr, host, device);
    const int64_t unpacked = plan.packed_bits ? padded_to_vectors(box.count()) : 0;
    if (limit <= 1 || std::max(bytes, unpacked) + table_bytes_of(device) <= capacity_ / 2) return;
  }
}

void Crossing::add_host_half(const Load& load, char* chunk, Batch& plain, FusedBatch& fused) const {
  add_staged(pieces_, load.plain, uploading_, chunk, uploading_, plain);
  FusedPlan device;
  for (const FusedPlan& box : load.fused) {
    chunk += halve(box, uploading_, chunk, fused.plans.emplace_back(), device);
  }
}

}  // namespace interop::cuda
