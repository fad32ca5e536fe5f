#include "cuda/fused_launches.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <map>
#include <new>
#include <tuple>

#include "cuda/arithmetic.h"

namespace interop::cuda {
namespace {

int64_t padded(int64_t bytes) { return ceil_div(bytes, kVectorBytes) * kVectorBytes; }

int64_t start_of(const Operand& operand) { return address_of(operand.data) + operand.start; }

bool moves_bits(const FusedPlan& plan) {
  return !plan.scaled && !plan.packed_bits && is_plain(plan.conversion);
}

// Every address and stride of an operand, or-ed together, but for those of the `run` axis.
int64_t offset_bits(const FusedPlan& plan, Role role, int run) {
  int64_t bits = start_of(plan.operand[role]);
  for (int i = 0; i < plan.ndim; ++i) bits |= i == run ? 0 : plan.axes[i].stride[role];
  return bits;
}

// The last axis, if plain bits lie along it as a dense run on both sides. Otherwise -1.
int dense_axis(const FusedPlan& plan) {
  const FusedAxis& last = plan.axes[plan.ndim - 1];
  const int size = size_of(plan.conversion.source);
  return !last.indexed && last.stride[kDst] == size && last.stride[kSrc] == size ? plan.ndim - 1
                                                                                 : -1;
}

int64_t run_bytes(const FusedPlan& plan) {
  const int run = dense_axis(plan);
  return size_of(plan.conversion.source) * (run < 0 ? 1 : plan.axes[run].size);
}

// What the host's own arithmetic makes of zero times infinity.
u32 new_nan() {
  volatile float zero = 0, infinity = __builtin_inff();
  return bit_cast<u32>(zero * infinity);
}

int64_t factor_bytes(const FusedPlan& plan, Role role) {
  int64_t bytes = size_of(plan.operand[role].type);
  for (int i = 0; i < plan.ndim; ++i) bytes *= plan.axes[i].stride[role] ? plan.axes[i].size : 1;
  return bytes;
}

// Whether an offset within the plan, or a count, is beyond kernels whose Index is u32.
bool needs_wide_index(const FusedPlan& plan) {
  uint64_t bits = plan.count() * size_of(plan.conversion.destination);
  for (int role = 0; role < kRoles; ++role) {
    const Operand& operand = plan.operand[role];
    uint64_t span = kVectorBytes;
    for (int i = 0; i < plan.ndim; ++i) {
      const FusedAxis& axis = plan.axes[i];
      const bool is_looked_up = axis.indexed && operand.index.data;
      span += (is_looked_up ? operand.index.extent : axis.size) * std::llabs(axis.stride[role]);
    }
    bits |= span;
  }
  return bits >> 31;
}

// What a CopyPlan's would be, but never the indexed axis.
int source_axis_of(const Layout& layout) {
  int best = layout.ndim - 1;
  for (int i = best - 1; i >= 0; --i) {
    const int64_t step = std::llabs(layout.axes[i].stride[kSrc]);
    if (step == 0 || layout.axes[i].indexed) continue;
    if (step < std::llabs(layout.axes[best].stride[kSrc])) best = i;
  }
  return best;
}

// A table holds the jobs' arguments, then each kernel's jobs, and then the data that they refer to.
template <class Index>
class TableBuilder {
 public:
  TableBuilder(int word, bool is_small) : word_(word), is_small_(is_small) {}

  void plan(const FusedBatch& batch, BatchLaunches& launches) {
    for (const FusedPlan& plan : batch.plans) add(plan);
    finish(launches);
  }

 private:
  struct Grid {
    std::vector<Job> jobs;
    int64_t warps = 0;
  };

  void add(FusedPlan plan) {
    FactorPlace place[2];
    for (const Role role : {kScale, kOffset}) {
      const Operand& factor = plan.operand[role];
      place[role - kScale] = !factor.data ? kAbsent : factor.on_host ? kInTable : kInMemory;
      if (factor.data && factor.on_host) embed(plan, role);
    }
    Layout layout;
    lay_out(plan, layout);
    layout.has_offset = place[1] != kAbsent;
    Launches chosen;
    add_fused_copy(layout, sizeof(Index) == 8, is_small_, chosen);
    for (int i = 0; i < chosen.count; ++i) {
      Launch& launch = chosen.items[i];
      auto& axes = *reinterpret_cast<Axes<Index, true>*>(launch.argument + launch.axes_offset);
      Fusion& fusion = axes.fusion;
      for (int f = 0; f < 2; ++f) {
        fusion.place[f] = place[f];
        fusion.type[f] = place[f] == kAbsent ? Scalar::Float32 : plan.operand[kScale + f].type;
      }
      fusion.multiplier = place[0] == kAbsent ? 1 : plan.multiplier;
      fusion.new_nan = new_nan();
      if (fusion.indexed_axis < axes.ndim) list_axis(plan, axes);

      Grid& grid = grids_[launch.kernel];
      grid.jobs.push_back({u32(grid.warps), u32(table_.size())});
      grid.warps += launch.warps;
      fusions_.push_back(table_.size() + (reinterpret_cast<char*>(&fusion) - launch.argument));
      append(launch.argument, launch.used_bytes);
    }
  }

  void lay_out(const FusedPlan& plan, Layout& layout) const {
    layout.conversion = plan.conversion;
    layout.steps = (plan.scaled ? +kScaled : 0) | (plan.packed_bits ? +kPacked : 0);
    for (int role = 0; role < kRoles; ++role) layout.start[role] = start_of(plan.operand[role]);
    if (const Operand& src = plan.operand[kSrc]; plan.packed_bits) {
      layout.start[kSrc] = address_of(src.data) * (8 / plan.packed_bits) + src.start;
    }
    layout.ndim = std::copy_n(plan.axes, plan.ndim, layout.axes) - layout.axes;
    if (!plan.scaled && is_plain(plan.conversion)) {
      // Unpacking is the same for all types of one width, and so is moving.
      const Scalar type = plan.packed_bits == 2   ? Scalar::UInt2
                          : plan.packed_bits == 4 ? Scalar::UInt4
                                                  : kWordTypes[__builtin_ctz(word_)];
      layout.conversion = {type, false, false, false, type, false};
    }
    if (moves_bits(plan)) {
      layout.ndim -= dense_axis(plan) >= 0;
      const int64_t words = run_bytes(plan) / word_;
      if (words > 1 || layout.ndim == 0) {
        layout.axes[layout.ndim++] = {words, {word_, word_}, false};
      }
    }
    layout.source_axis = source_axis_of(layout);
  }

  // Returns where they start.
  int64_t append(const void* bytes, int64_t count) {
    const int64_t offset = table_.size();
    table_.resize(offset + padded(count));
    std::memcpy(&table_[offset], bytes, count);
    return offset;
  }

  void finish(BatchLaunches& launches) {
    for (const auto& [kernel, grid] : grids_) {
      const u32 jobs = grid.jobs.size(), offset = append(grid.jobs.data(), jobs * sizeof(Job));
      if (table_.size() > UINT32_MAX || grid.warps > UINT32_MAX - kWarps) throw std::bad_alloc();
      Launch& launch = launches.items.emplace_back();
      launch.kernel = kernel;
      launch.blocks = ceil_div(grid.warps, kWarps);
      new (launch.argument) BatchArguments{nullptr, jobs, offset, {}};
    }
    for (const int64_t fusion : fusions_) {
      const u32 distance = table_.size() - fusion;
      std::memcpy(&table_[fusion + offsetof(Fusion, data_offset)], &distance, sizeof distance);
    }
    table_.insert(table_.end(), data_.begin(), data_.end());
    if (table_.size() > sizeof(BatchArguments::own_table)) return launches.table.swap(table_);
    for (Launch& launch : launches.items) {
      std::copy(table_.begin(), table_.end(),
                launch.argument + offsetof(BatchArguments, own_table));
    }
  }

  int64_t reserve(int64_t bytes) {
    const int64_t offset = data_.size();
    data_.resize(offset + padded(bytes));
    return offset;
  }

  // Copies the part of a factor that the plan reads, and has the plan read that copy.
  void embed(FusedPlan& plan, Role role) {
    Operand& factor = plan.operand[role];
    const int64_t offset = reserve(factor_bytes(plan, role));
    char* out = data_.data() + offset;
    gather(plan, role, 0, factor.data + factor.start, out);
    int64_t stride = size_of(factor.type);
    for (int i = plan.ndim - 1; i >= 0; --i) {
      if (plan.axes[i].stride[role] == 0) continue;
      plan.axes[i].stride[role] = stride;
      stride *= plan.axes[i].size;
    }
    const Scalar type = factor.type;
    factor = {};
    factor.start = offset;
    factor.type = type;
  }

  static void gather(const FusedPlan& plan, Role role, int axis, const char* from, char*& out) {
    const Operand& factor = plan.operand[role];
    const auto next_axis = [&](int i) {
      while (i < plan.ndim && plan.axes[i].stride[role] == 0) ++i;
      return i;
    };
    int64_t bytes = size_of(factor.type);
    if ((axis = next_axis(axis)) < plan.ndim) {
      const FusedAxis& along = plan.axes[axis];
      if (along.indexed || along.stride[role] != bytes || next_axis(axis + 1) < plan.ndim) {
        for (int64_t i = 0; i < along.size; ++i) {
          const int64_t position = along.indexed ? factor.position(i) : i;
          gather(plan, role, axis + 1, from + position * along.stride[role], out);
        }
        return;
      }
      bytes *= along.size;
    }
    out = std::copy_n(from, bytes, out);
  }

  // Gives the indexed axis a list of offsets for each operand that does not simply step along it.
  void list_axis(const FusedPlan& plan, Axes<Index, true>& axes) {
    const FusedAxis& axis = *std::find_if(plan.axes, plan.axes + plan.ndim,
                                          [](const FusedAxis& axis) { return axis.indexed; });
    for (int role = 0; role < kRoles; ++role) {
      if (plan.operand[role].is_regular()) continue;
      axes.axis[axes.fusion.indexed_axis].stride[role] =
          list_offsets(plan.operand[role], axis.size, axis.stride[role]);
      axes.fusion.listed |= 1 << role;
    }
  }

  // The layers of a cache all share one list.
  int64_t list_offsets(const Operand& operand, int64_t count, int64_t stride) {
    const auto [entry, is_new] =
        lists_.try_emplace({address_of(operand.index.data), operand.index.width,
                            operand.index.extent, operand.phase, operand.block, count, stride});
    if (!is_new) return entry->second;
    entry->second = reserve(count * sizeof(Index));
    for (int64_t i = 0; i < count; ++i) {
      const Index offset = operand.position(i) * stride;
      std::memcpy(&data_[entry->second + i * sizeof offset], &offset, sizeof offset);
    }
    return entry->second;
  }

  const int word_;  // The bytes of what all plain bits move as.
  const bool is_small_;
  std::map<KernelId, Grid> grids_;
  std::vector<int64_t> fusions_;  // Their places in the table.
  std::map<std::tuple<int64_t, int, int64_t, int64_t, int64_t, int64_t, int64_t>, int64_t> lists_;
  std::vector<char> table_, data_;
};

}  // namespace

int64_t table_bytes_of(const FusedPlan& plan) {
  constexpr int64_t kAxisBytes = sizeof(Axes<u64, true>::axis[0]);
  const auto job_bytes = [&](int64_t with_all_axes) {
    return padded(with_all_axes - (kFusedAxes - plan.ndim) * kAxisBytes) + padded(sizeof(Job));
  };
  // A single axis may have a head and a tail.
  int64_t bytes = plan.ndim == 1 ? 3 * job_bytes(sizeof(StridedArguments<u64, true>))
                                 : job_bytes(sizeof(TransposeArguments<u64, true>));
  for (const Role role : {kDst, kSrc, kScale, kOffset}) {
    const Operand& operand = plan.operand[role];
    if (operand.data && operand.on_host) {
      bytes += padded(factor_bytes(plan, role));
      continue;
    }
    for (int i = 0; i < plan.ndim && !operand.is_regular(); ++i) {
      if (plan.axes[i].indexed) bytes += padded(plan.axes[i].size * sizeof(i64));
    }
  }
  return bytes;
}

void plan_fused(const FusedBatch& batch, BatchLaunches& launches) {
  int64_t bits = 0, count = 0, bytes = 0;
  bool wide = false;
  for (const FusedPlan& plan : batch.plans) {
    count += plan.count();
    bytes += table_bytes_of(plan);
    wide |= needs_wide_index(plan);
    if (!moves_bits(plan)) continue;
    const int run = dense_axis(plan);
    bits |= offset_bits(plan, kDst, run) | offset_bits(plan, kSrc, run) | run_bytes(plan);
  }
  const int word = alignment_of(bits, kVectorBytes);
  const bool is_small = count < kSmallCount;
  wide || bytes >> 31 ? TableBuilder<u64>(word, is_small).plan(batch, launches)
                      : TableBuilder<u32>(word, is_small).plan(batch, launches);
}

}  // namespace interop::cuda
