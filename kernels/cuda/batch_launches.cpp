#include "cuda/batch_launches.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <limits>
#include <map>
#include <new>

#include "cuda/arithmetic.h"

namespace interop::cuda {
namespace {

// A device moves about this much, read plus written, in the time that two launches take.
constexpr int64_t kOwnKernelBytes = 16 << 20;
// Casts of fewer elements in all do not repay compiling the kernel for them.
constexpr int64_t kOwnCastCount = 1 << 14;
// Of a grid's warps, and of a table's bytes.
constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();

constexpr int64_t padded(int64_t bytes) { return (bytes + kRoutines - 1) / kRoutines * kRoutines; }

// A launch as a job.
struct Record {
  unsigned routine, extras;
};

Record record_of(const Launch& launch) {
  const Kernel kernel = kernel_of(launch.kernel);
  const bool casts = kernel.source != kernel.destination || kernel.steps & ~kSaturate;
  const unsigned word_log2 = log2_of(size_of(kernel.source));
  Record record{kConvert, kWithConvert};
  if (kernel.kind == Kind::Bulk) {
    record = {kBulk, 0};
  } else if (kernel.kind == Kind::Strided) {
    record = {kWords + word_log2, 0};
    if (casts) record.routine = kernel.lanes == 1 ? kCastSingles : kCastVectors;
  } else if (kernel.kind == Kind::Transpose) {
    record = {casts ? kCastTiles : kTiles + word_log2, kWithTiles};
  }
  if (casts) record.extras |= kWithCast;
  return record;
}

bool gets_own_kernel(const Batch::Form& form) {
  return traffic_of(form) >= kOwnKernelBytes &&
         !(form.kind == CopyKind::Linear && is_plain(form.conversion));
}

KernelId cast_of(const Conversion& c) {
  return id_of({Kind::Batch, false, false, 0, 0, c.source, c.destination, steps_of(c)});
}

// The batch kernel for the cast that most elements take, and wide if any item needs that.
Kernel choose_kernel(const Batch& batch) {
  std::map<KernelId, int64_t> counts;
  bool wide = false;
  size_t last_form = -1;
  for (const Batch::Item& item : batch.items()) {
    const Batch::Form& form = batch.form_of(item);
    if (gets_own_kernel(form)) continue;
    if (!is_plain(form.conversion)) counts[cast_of(form.conversion)] += form.count;
    if (item.form == last_form) continue;
    last_form = item.form;
    CopyPlan plan;
    batch.expand(item, plan);
    wide |= needs_wide_index(plan);
  }
  Kernel kernel{Kind::Batch};
  int64_t most = kOwnCastCount - 1;
  for (const auto& [cast, count] : counts) {
    if (count <= most) continue;
    most = count;
    kernel = kernel_of(cast);
  }
  kernel.wide = wide;
  return kernel;
}

class Planner {
 public:
  Planner(const Batch& batch, bool by_value, BatchLaunches& result)
      : batch_(batch), by_value_(by_value), kernel_(choose_kernel(batch)), result_(result) {}

  void plan() {
    if (batch_.items().size() == 1) return add_alone(batch_.items()[0]);
    jobs_.reserve(batch_.items().size());
    const Batch::Item* model = nullptr;
    for (const Batch::Item& item : batch_.items()) {
      if (!model || !is_alike(*model, item)) {
        model = &item;
        choose(item);
      }
      if (gets_own_kernel(batch_.form_of(item)) || !has_room()) {
        add_alone(item);
      } else {
        for (int i = 0; i < chosen_.count; ++i) add_job(i, *model, item);
      }
    }
    flush();
  }

 private:
  // Such items take the same jobs, but for their pointers.
  static bool is_alike(const Batch::Item& a, const Batch::Item& b) {
    const uintptr_t differing =
        (address_of(a.dst) ^ address_of(b.dst)) | (address_of(a.src) ^ address_of(b.src));
    return a.form == b.form && differing % kVectorBytes == 0;
  }

  void choose(const Batch::Item& item) {
    chosen_.count = 0;
    if (gets_own_kernel(batch_.form_of(item))) return;
    CopyPlan plan;
    batch_.expand(item, plan);
    Kernel narrow = kernel_;
    narrow.wide = false;
    add_batched_copy(plan, kernel_.wide, cast_of(plan.conversion) == id_of(narrow), chosen_);
    for (int i = 0; i < chosen_.count; ++i) records_[i] = record_of(chosen_.items[i]);
  }

  bool has_room() const {
    int64_t warps = warps_ + kWarps;
    for (int i = 0; i < chosen_.count; ++i) warps += chosen_.items[i].warps;
    return warps <= kLimit && table_bytes() + int64_t{sizeof chosen_} <= kLimit;
  }

  void add_alone(const Batch::Item& item) {
    CopyPlan plan;
    batch_.expand(item, plan);
    Launches own;
    add_copy(plan, own);
    result_.items.insert(result_.items.end(), own.items, own.items + own.count);
  }

  int64_t table_bytes() const { return table_.size() + jobs_.size() * sizeof(Job); }

  void add_job(int index, const Batch::Item& model, const Batch::Item& item) {
    const Record& record = records_[index];
    const Launch& chosen = chosen_.items[index];
    if (by_value_ && table_bytes() + padded(chosen.used_bytes) + sizeof(Job) >
                         sizeof(BatchArguments::own_table)) {
      flush();
    }
    const size_t offset = table_.size();
    table_.resize(offset + padded(chosen.used_bytes));
    std::memcpy(&table_[offset], chosen.argument, chosen.used_bytes);
    // Axes start with their two pointers.
    uintptr_t pointers[2];
    std::memcpy(pointers, &table_[offset + chosen.axes_offset], sizeof pointers);
    pointers[0] += address_of(item.dst) - address_of(model.dst);
    pointers[1] += address_of(item.src) - address_of(model.src);
    std::memcpy(&table_[offset + chosen.axes_offset], pointers, sizeof pointers);
    if (record.extras & kWithTiles) warps_ = ceil_div(warps_, kWarps) * kWarps;
    jobs_.push_back({u32(warps_), u32(offset + record.routine)});
    warps_ += chosen.warps;
    extras_ |= record.extras;
  }

  void flush() {
    if (jobs_.empty()) return;
    Kernel kernel = extras_ & kWithCast ? kernel_ : Kernel{Kind::Batch, kernel_.wide};
    kernel.parts = extras_;
    Launch& launch = result_.items.emplace_back();
    launch.kernel = id_of(kernel);
    launch.blocks = ceil_div(warps_, kWarps);
    auto& a =
        *new (launch.argument) BatchArguments{nullptr, u32(jobs_.size()), u32(table_.size()), {}};
    const char* jobs = reinterpret_cast<const char*>(jobs_.data());
    table_.insert(table_.end(), jobs, jobs + jobs_.size() * sizeof(Job));
    if (table_.size() <= sizeof a.own_table) {
      std::copy(table_.begin(), table_.end(), a.own_table);
    } else {
      result_.table.swap(table_);
      result_.first_with_table = result_.items.size() - 1;
    }
    table_.clear();
    jobs_.clear();
    warps_ = extras_ = 0;
  }

  const Batch& batch_;
  const bool by_value_;
  const Kernel kernel_;
  BatchLaunches& result_;
  Launches chosen_;
  Record records_[kMaxLaunches];
  std::vector<char> table_;
  std::vector<Job> jobs_;
  int64_t warps_ = 0;
  unsigned extras_ = 0;
};

static_assert(sizeof(BatchArguments) == kArgumentBytes);
static_assert(padded(sizeof(TransposeArguments<u64>)) + sizeof(Job) <=
              sizeof(BatchArguments::own_table));

}  // namespace

void BatchLaunches::set_table_address(const char* address) noexcept {
  for (size_t i = first_with_table; !table.empty() && i < items.size(); ++i) {
    std::memcpy(items[i].argument + offsetof(BatchArguments, table), &address, sizeof address);
  }
}

void plan_batch(const Batch& batch, bool by_value, BatchLaunches& launches) {
  Planner(batch, by_value, launches).plan();
}

}  // namespace interop::cuda
