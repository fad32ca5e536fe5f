#include "cuda/fused_launches.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <new>
#include <tuple>

#include "cuda/arithmetic.h"

namespace interop::cuda {
namespace {

constexpr int64_t kMostElements = 1 << 26;  // Of one job, so that even its bytes fit in a u32.

int64_t padded(int64_t bytes) { return ceil_div(bytes, kVectorBytes) * kVectorBytes; }

int64_t record_bytes(int ndim) {
  return padded(offsetof(FusedArguments, axis) + ndim * sizeof(FusedArguments::Axis));
}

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

// The most that a plan can add to a table.
int64_t table_bytes(const FusedPlan& plan) {
  int64_t bytes = record_bytes(plan.ndim + 1) + padded(sizeof(Job));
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

// A table holds each kernel's records and jobs, and then the data that they refer to: lists of
// offsets for indexed axes, and the factors that were on the host.
class TableBuilder {
 public:
  explicit TableBuilder(int word) : word_(word) {}

  void add(FusedPlan plan) {
    FusedArguments a{};
    a.packed = plan.packed_bits != 0;
    a.multiplier = plan.multiplier;
    a.new_nan = new_nan();
    for (const Role role : {kScale, kOffset}) {
      Operand& factor = plan.operand[role];
      a.factor[role - kScale] = {!factor.data     ? kAbsent
                                 : factor.on_host ? kInTable
                                                  : kInMemory,
                                 factor.type};
      if (factor.data && factor.on_host) embed(plan, role);
    }
    for (int role = 0; role < kRoles; ++role) a.address[role] = start_of(plan.operand[role]);
    a.address[kSrc] -= a.src_start = plan.operand[kSrc].start;

    Kernel kernel{Kind::Fused};
    FusedAxis axes[kFusedAxes + 1];
    int ndim = std::copy_n(plan.axes, plan.ndim, axes) - axes;
    if (moves_bits(plan)) {
      ndim -= dense_axis(plan) >= 0;
      axes[ndim++] = {run_bytes(plan) / word_, {word_, word_, 0, 0}, false};
      kernel.source = kernel.destination = kWordTypes[__builtin_ctz(word_)];
      kernel.lanes = 1;
    } else {
      kernel = typed_kernel(plan, a);
      FusedAxis& last = axes[ndim - 1];
      last.size /= kernel.lanes;
      for (int role = 0; role < kRoles; ++role) {
        a.lane_stride[role] = last.stride[role];
        last.stride[role] *= kernel.lanes;
      }
    }
    a.count = 1;
    for (int i = ndim - 1; i >= 0; --i) {
      if (axes[i].size == 1 && !axes[i].indexed) continue;
      describe_axis(plan, axes[i], a.axis[a.ndim++]);
      a.count *= axes[i].size;
    }
    records_[id_of(kernel)].push_back(a);
  }

  void finish(BatchLaunches& launches) {
    int64_t data_offset = 0;
    for (const auto& [kernel, records] : records_) {
      for (const FusedArguments& a : records) data_offset += record_bytes(a.ndim);
      data_offset += padded(records.size() * sizeof(Job));
    }
    if (data_offset > UINT32_MAX) throw std::bad_alloc();
    std::vector<char> table(data_offset);
    table.insert(table.end(), data_.begin(), data_.end());
    const bool by_value = table.size() <= sizeof(BatchArguments::own_table);
    u32 offset = 0;
    for (auto& [kernel, records] : records_) {
      Launch& launch = launches.items.emplace_back();
      launch.kernel = kernel;
      launch.blocks = 0;
      auto& batch = *new (launch.argument) BatchArguments{nullptr, u32(records.size()), offset, {}};
      offset += padded(records.size() * sizeof(Job));
      for (size_t i = 0; i < records.size(); ++i) {
        const Job job{launch.blocks, offset};
        records[i].data_offset = data_offset;
        std::memcpy(&table[batch.jobs_offset + i * sizeof job], &job, sizeof job);
        std::memcpy(&table[offset], &records[i],
                    std::min<size_t>(record_bytes(records[i].ndim), sizeof(FusedArguments)));
        offset += record_bytes(records[i].ndim);
        launch.blocks += ceil_div(records[i].count, kThreads * kInFlight);
      }
    }
    if (!by_value) return launches.table.swap(table);
    for (Launch& launch : launches.items) {
      std::memcpy(launch.argument + offsetof(BatchArguments, own_table), table.data(),
                  table.size());
    }
  }

 private:
  static Kernel typed_kernel(const FusedPlan& plan, FusedArguments& a) {
    const Conversion& c = plan.conversion;
    const int run = plan.ndim - 1, dst_size = size_of(c.destination), src_size = size_of(c.source);
    const FusedAxis& last = plan.axes[run];
    a.aligned = offset_bits(plan, kDst, -1) % dst_size == 0 &&
                (a.packed || offset_bits(plan, kSrc, -1) % src_size == 0);
    int lanes = fused_lanes(c);
    bool fits = a.aligned && !last.indexed && last.stride[kDst] == dst_size &&
                last.size % lanes == 0 && offset_bits(plan, kDst, run) % (lanes * dst_size) == 0;
    for (const Role role : {kScale, kOffset}) {
      fits &= last.stride[role] == 0 || plan.operand[role].type == Scalar::Float32;
    }
    if (!fits) lanes = 1;
    // A vector of packed values starts at a multiple of their number, in aligned memory.
    const int64_t base = address_of(plan.operand[kSrc].data);
    int64_t src_bits = a.packed ? base * (8 / plan.packed_bits) + plan.operand[kSrc].start
                                : start_of(plan.operand[kSrc]);
    for (int i = 0; i < run; ++i) src_bits |= plan.axes[i].stride[kSrc];
    a.whole_vectors = last.stride[kSrc] == src_size && src_bits % (lanes * src_size) == 0;
    Kernel kernel{Kind::Fused, false,    plan.scaled,   u8(lanes),
                  0,           c.source, c.destination, steps_of(c)};
    if (!plan.scaled && is_plain(c)) {  // Unpacking is the same for all types of one width.
      kernel.source = kernel.destination = plan.packed_bits == 2 ? Scalar::UInt2 : Scalar::UInt4;
      kernel.steps = 0;
    }
    return kernel;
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

  void describe_axis(const FusedPlan& plan, const FusedAxis& axis, FusedArguments::Axis& out) {
    out.size = divisor_of<u32>(axis.size);
    for (int role = 0; role < kRoles; ++role) {
      const Operand& operand = plan.operand[role];
      out.stride[role] = axis.stride[role];
      if (!axis.indexed || operand.is_regular()) continue;
      out.stride[role] = list_offsets(operand, axis.size, axis.stride[role]);
      out.listed |= 1 << role;
    }
  }

  // The layers of a cache all share one list.
  int64_t list_offsets(const Operand& operand, int64_t count, int64_t stride) {
    const auto [entry, is_new] =
        lists_.try_emplace({address_of(operand.index.data), operand.index.width,
                            operand.index.extent, operand.phase, operand.block, count, stride});
    if (!is_new) return entry->second;
    entry->second = reserve(count * sizeof(i64));
    for (int64_t i = 0; i < count; ++i) {
      const i64 offset = operand.position(i) * stride;
      std::memcpy(&data_[entry->second + i * sizeof offset], &offset, sizeof offset);
    }
    return entry->second;
  }

  const int word_;  // The bytes of what all plain bits move as.
  std::map<KernelId, std::vector<FusedArguments>> records_;
  std::map<std::tuple<int64_t, int, int64_t, int64_t, int64_t, int64_t, int64_t>, int64_t> lists_;
  std::vector<char> data_;
};

}  // namespace

int64_t table_bytes_of(const FusedPlan& plan) { return table_bytes(plan); }

void plan_fused(const FusedBatch& batch, BatchLaunches& launches) {
  std::vector<FusedPlan> jobs;
  int64_t bits = 0;
  for (const FusedPlan& plan : batch.plans) {
    Boxes boxes(plan);
    boxes.grow(kDst, kMostElements);
    for (int64_t i = 0, count = boxes.count(); i < count; ++i) {
      FusedPlan& box = jobs.emplace_back();
      boxes.get(i, box);
      if (!moves_bits(box)) continue;
      const int run = dense_axis(box);
      bits |= offset_bits(box, kDst, run) | offset_bits(box, kSrc, run) | run_bytes(box);
    }
  }
  TableBuilder builder(alignment_of(bits, kVectorBytes));
  for (const FusedPlan& job : jobs) builder.add(job);
  builder.finish(launches);
}

}  // namespace interop::cuda
