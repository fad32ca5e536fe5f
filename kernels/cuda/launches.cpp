#include "cuda/launches.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "cuda/arithmetic.h"

namespace interop::cuda {
namespace {

// From here on, realigning a row outweighs the single bytes at its ends.
constexpr int64_t kLongRowBytes = 256;
constexpr int kThreadsLog2 = log2_of(kThreads);

// A set of a plan's axes.
using AxisMask = uint64_t;
constexpr AxisMask only(int axis) { return AxisMask{1} << axis; }

void lay_out(const CopyPlan& plan, Layout& layout) {
  layout.conversion = plan.conversion;
  layout.steps = 0;
  layout.has_offset = false;
  layout.start[kDst] = address_of(plan.dst);
  layout.start[kSrc] = address_of(plan.src);
  layout.start[kScale] = layout.start[kOffset] = 0;
  layout.source_axis = plan.source_axis;
  layout.ndim = plan.ndim;
  for (int i = 0; i < plan.ndim; ++i) {
    const Axis& axis = plan.axes[i];
    layout.axes[i] = {axis.size, {axis.dst_stride, axis.src_stride}, false};
  }
}

template <class Arguments>
Arguments& append(Launches& launches, Kernel kernel, int64_t warps) {
  static_assert(sizeof(Arguments) <= sizeof(Launch::argument));
  Launch& launch = launches.items[launches.count++];
  launch.kernel = id_of(kernel);
  launch.blocks = ceil_div(launch.warps = warps, kWarps);
  return *new (launch.argument) Arguments;
}

int64_t warps_for_pieces(int64_t count) { return ceil_div(count, kWarpThreads * kInFlight); }

// The kernels to choose from: all, or the batch kernel's routines, without or with the plan's cast.
enum class Menu { All, Batch, BatchWithCast };

// Chooses kernels for a layout, which it rewrites as it goes. catalogue.cpp lists what it can
// choose.
template <class Index, bool kFused = false>
class Chooser {
 public:
  Chooser(Menu menu, Launches& launches) : menu_(menu), launches_(launches) {}

  void choose(const CopyPlan& plan) {
    CopyKind kind = plan.kind;
    lay_out(plan, plan_);
    if (is_plain(plan.conversion)) {
      const bool dense = kind == CopyKind::Linear || kind == CopyKind::Rows;
      const int64_t run_bytes = (dense ? inner().size : 1) * size(kSrc);
      const AxisMask run = dense ? only(last()) : 0;
      const int word =
          alignment_of(offset_bits(kDst, run) | offset_bits(kSrc, run) | run_bytes, kVectorBytes);
      const bool realign =
          kind == CopyKind::Linear ? word < kVectorBytes : word < 8 && run_bytes >= kLongRowBytes;
      if (realign) return bulk();
      kind = recut(plan, plan.ndim - dense, run_bytes, word);
    } else if (is_small() || menu_ == Menu::Batch || !is_aligned()) {
      return convert();
    }
    if (is_small()) return strided(1, false);
    if (kind == CopyKind::Transpose && ((!is_batched() && channels()) || transpose())) return;
    vectors();
  }

  void choose(const Layout& layout, bool only_strided) {
    plan_ = layout;
    if (!is_aligned()) plan_.steps |= kUnaligned;
    if (!is_aligned() || inner().indexed) return strided(1, false);
    if (!only_strided && (channels() || (plan_.source_axis != last() && transpose()))) return;
    // The words of plain bits are already as wide as all the jobs allow.
    if (plan_.steps == 0 && is_plain(plan_.conversion)) return strided(1, false);
    vectors();
  }

 private:
  using Strides = Offsets<Index, kFused>;
  static constexpr bool kWide = sizeof(Index) == 8;

  bool is_batched() const { return menu_ != Menu::All; }
  bool is_small() const { return !is_batched() && count() < kSmallCount; }
  int last() const { return plan_.ndim - 1; }
  FusedAxis& inner() { return plan_.axes[last()]; }
  int size(Role role) const {
    return size_of(role == kDst ? plan_.conversion.destination : plan_.conversion.source);
  }
  int widest_size() const { return larger(size(kSrc), size(kDst)); }

  // The positions of all but the `taken` axes.
  int64_t count(AxisMask taken = 0) const {
    int64_t count = 1;
    for (int i = 0; i < plan_.ndim; ++i) count *= taken & only(i) ? 1 : plan_.axes[i].size;
    return count;
  }

  // A side's address and its strides but for those of `run`, or-ed together.
  int64_t offset_bits(Role role, AxisMask run) const {
    int64_t bits = plan_.start[role];
    for (int i = 0; i < plan_.ndim; ++i) bits |= run & only(i) ? 0 : plan_.axes[i].stride[role];
    return bits;
  }

  // The most elements, up to `limit`, to which a side aligns every start of a run along `run`.
  int aligned_lanes(Role role, AxisMask run, int limit) const {
    return alignment_of(offset_bits(role, run), limit * size(role)) >> __builtin_ctz(size(role));
  }

  bool is_aligned() const { return aligned_lanes(kDst, 0, 1) && aligned_lanes(kSrc, 0, 1); }

  // Each width is one more kernel to compile, and fused ones have many steps besides.
  static int offered(int lanes, int most) { return kFused && lanes < most ? 1 : lanes; }

  static bool moves_factor(const FusedAxis& axis) {
    return axis.stride[kScale] != 0 || axis.stride[kOffset] != 0;
  }

  static Strides strides_of(const FusedAxis& axis) {
    Strides strides;
    for (int role = 0; role < Strides::kCount; ++role) strides[role] = axis.stride[role];
    return strides;
  }

  void skip(const FusedAxis& axis, int64_t count) {
    for (int role = 0; role < kRoles; ++role) plan_.start[role] += count * axis.stride[role];
  }

  Kernel typed(Kind kind, u8 lanes, u8 option = 0, u8 parts = 0) const {
    const Conversion& c = plan_.conversion;
    const u8 steps = steps_of(c) | plan_.steps;
    return {
        kFused ? fused(kind) : kind, kWide, option, lanes, parts, c.source, c.destination, steps};
  }

  // Ends the last launch's argument with all but the `taken` axes.
  void describe_axes(AxisMask taken, Axes<Index, kFused>& axes) {
    const int per_byte = plan_.steps & kPacked ? 8 / format_of(plan_.conversion.source).bits : 1;
    axes.dst = reinterpret_cast<char*>(plan_.start[kDst]);
    axes.src = reinterpret_cast<const char*>(plan_.start[kSrc] >> log2_of(per_byte));
    if constexpr (kFused) {
      axes.fusion = {};
      std::copy_n(plan_.start + kScale, 2, axes.fusion.address);
      axes.fusion.phase = plan_.start[kSrc] % per_byte;
      axes.fusion.indexed_axis = axes.kCapacity;
    }
    axes.ndim = 0;
    for (int i = last(); i >= 0; --i) {
      if (taken & only(i)) continue;
      if constexpr (kFused) {
        if (plan_.axes[i].indexed) axes.fusion.indexed_axis = axes.ndim;
      }
      axes.axis[axes.ndim++] = {divisor_of<Index>(plan_.axes[i].size), strides_of(plan_.axes[i])};
    }
    Launch& launch = launches_.items[launches_.count - 1];
    launch.axes_offset = reinterpret_cast<char*>(&axes) - launch.argument;
    launch.used_bytes = reinterpret_cast<char*>(axes.axis + axes.ndim) - launch.argument;
  }

  // Plain bits have no type: the dense run under the first `ndim` axes becomes aligned words.
  CopyKind recut(const CopyPlan& plan, int ndim, int64_t run_bytes, int word) {
    const Scalar type = kWordTypes[__builtin_ctz(word)];
    int64_t shape[kMaxAxes], dst_strides[kMaxAxes], src_strides[kMaxAxes];
    for (int i = 0; i <= ndim; ++i) {
      const Axis axis = i < ndim ? plan.axes[i] : Axis{run_bytes / word, word, word};
      shape[i] = axis.size;
      dst_strides[i] = axis.dst_stride;
      src_strides[i] = axis.src_stride;
    }
    const Conversion unchanged{type, false, false, false, type, false};
    CopyPlan words;
    make_plan({plan.dst, plan.src, ndim + 1, shape, dst_strides, src_strides, unchanged}, words);
    lay_out(words, plan_);
    return words.kind;
  }

  void bulk() {
    const int64_t row_bytes = inner().size * size(kSrc);
    const int64_t chunks = ceil_div(row_bytes + kVectorBytes - 1, kVectorBytes);
    const int64_t total = count(only(last())) * chunks;
    auto& a = append<BulkArguments<Index>>(launches_, {Kind::Bulk, kWide}, warps_for_pieces(total));
    a.count = total;
    a.chunks = divisor_of<Index>(chunks);
    a.row_bytes = row_bytes;
    describe_axes(only(last()), a.rows);
  }

  void convert() {
    auto& a = append<ConvertArguments<Index>>(launches_, {Kind::Convert, kWide},
                                              ceil_div(count(), kWarpThreads));
    a.conversion = plan_.conversion;
    a.count = count();
    describe_axes(0, a.elements);
  }

  void strided(int lanes, bool gather) {
    const FusedAxis run = inner();
    Kernel kernel = typed(Kind::Strided, lanes, gather ? +kGatherValues : 0);
    if (lanes > 1 && moves_factor(run)) kernel.option |= kGatherFactors;
    // Quantized weights are common enough for a kernel without that step.
    if (lanes > 1 && kernel.option == 0 && !plan_.has_offset) kernel.steps &= ~kAdd;
    inner().size /= lanes;
    for (int64_t& stride : inner().stride) stride *= lanes;
    const int cut = kFused ? axis_to_cut() : -1;
    if (cut >= 0) plan_.axes[cut].size /= kInFlight;
    auto& a = append<StridedArguments<Index, kFused>>(
        launches_, kernel, warps_for_pieces(count() * (cut >= 0 ? kInFlight : 1)));
    a.count = count();
    a.lane_stride = strides_of(run);
    if constexpr (kFused) {
      a.is_cut = cut >= 0;
      a.part_stride = a.is_cut ? strides_of(plan_.axes[cut]) * plan_.axes[cut].size : Strides{};
    }
    describe_axes(0, a.vectors);
    inner() = run;
  }

  // The innermost whose parts are equal, and each have a warp's worth of neighbours. Otherwise -1.
  int axis_to_cut() const {
    int64_t below = 1;
    for (int i = last(); i >= 0; --i) {
      const FusedAxis& axis = plan_.axes[i];
      below *= axis.size;
      if (!axis.indexed && axis.size % kInFlight == 0 && below >= kWarpThreads * kInFlight)
        return i;
    }
    return -1;
  }

  // Copies the first `count` elements of a plan with one axis singly, and drops them from it.
  void peel(int64_t count) {
    if (count == 0) return;
    const int64_t rest = inner().size - count;
    inner().size = count;
    strided(1, false);
    skip(inner(), count);
    inner().size = rest;
  }

  void vectors() {
    if (inner().stride[kDst] != size(kDst)) return strided(1, false);
    const int most_lanes = vector_lanes(widest_size());
    const int64_t step = inner().stride[kSrc];
    if (is_batched() && (step != size(kSrc) || count() < kThreads)) return strided(1, false);
    int lanes = most_lanes;
    int64_t tail = 0;
    if (plan_.ndim == 1 && !is_small()) {
      peel((-plan_.start[kDst] & (lanes * size(kDst) - 1)) / size(kDst));
      tail = inner().size % lanes;
      inner().size -= tail;
    }
    lanes = offered(aligned_lanes(kDst, only(last()), alignment_of(inner().size, lanes)), lanes);
    const bool dense = step == size(kSrc) && aligned_lanes(kSrc, only(last()), lanes) == lanes;
    // Threads whose single loads lie far apart cost more cache lookups than a wide store saves,
    // unless its lanes also share the work of finding factors and indices.
    if (!dense && step != 0 && !kFused) lanes = std::min(lanes, larger(kBankBytes / size(kDst), 1));
    if (is_batched() && (!dense || lanes < most_lanes || is_plain(plan_.conversion))) lanes = 1;
    strided(lanes, lanes > 1 && !dense);
    if (tail == 0) return;
    skip(inner(), inner().size);
    peel(tail);
  }

  bool channels() {
    // Pixels on both sides are a dense run, unless each channel has factors of its own.
    const bool is_permuted = plan_.source_axis != last();
    if (!is_permuted && (plan_.ndim < 2 || !moves_factor(inner()))) return false;
    const int other = is_permuted ? plan_.source_axis : last() - 1;
    const bool to_planes = is_permuted && plan_.axes[other].size < inner().size;
    const int channel_axis = to_planes ? other : last(), pixel_axis = to_planes ? last() : other;
    const u8 pixels = to_planes ? +kFromPixels : is_permuted ? +kToPixels : kFromPixels | kToPixels;
    FusedAxis& channel = plan_.axes[channel_axis];
    const FusedAxis& pixel = plan_.axes[pixel_axis];
    if (channel.size > kMostChannels || pixel.size < kThreads || pixel.indexed ||
        moves_factor(pixel) || plan_.steps & kPacked) {
      return false;
    }
    const bool flips = to_planes && channel.stride[kSrc] < 0;
    const auto is_interleaved = [&](Role role) {
      return pixels & (role == kDst ? kToPixels : kFromPixels);
    };
    for (const Role role : {kDst, kSrc}) {
      if (pixel.stride[role] != size(role) * (is_interleaved(role) ? channel.size : 1) ||
          (is_interleaved(role) && channel.stride[role] != (flips ? -size(role) : size(role)))) {
        return false;
      }
    }
    if (flips) {  // BGR to RGB: walk the planes backwards instead.
      skip(channel, channel.size - 1);
      for (int64_t& stride : channel.stride) stride = -stride;
    }
    const AxisMask both = only(channel_axis) | only(pixel_axis);
    int lanes = alignment_of(pixel.size, vector_lanes(widest_size()));
    for (const Role role : {kDst, kSrc}) {
      lanes = aligned_lanes(role, is_interleaved(role) ? both : only(pixel_axis), lanes);
    }
    lanes = offered(lanes, vector_lanes(widest_size()));
    const int64_t blocks = ceil_div(pixel.size / lanes, kThreads);
    auto& a = append<ChannelsArguments<Index, kFused>>(
        launches_, typed(Kind::Channels, lanes, pixels, channel.size),
        count(both) * blocks * kWarps);
    a.vectors = pixel.size / lanes;
    a.blocks = divisor_of<Index>(blocks);
    a.channel_stride = strides_of(channel);
    describe_axes(both, a.images);
    return true;
  }

  // The axis that one side of a tile runs on into when its first is short: the free one along which
  // that side steps least, or one of size 1.
  FusedAxis take_outer_axis(const FusedAxis& first, Role role, AxisMask& taken) const {
    int best = -1;
    for (int i = 0; i < plan_.ndim && first.size < kThreads; ++i) {
      const int64_t step = std::llabs(plan_.axes[i].stride[role]);
      if (taken & only(i) || step == 0 || plan_.axes[i].indexed) continue;
      if (best < 0 || step < std::llabs(plan_.axes[best].stride[role])) best = i;
    }
    if (best < 0) return {1, {}, false};
    taken |= only(best);
    return plan_.axes[best];
  }

  static Side<Index, kFused> side_of(const FusedAxis& first, const FusedAxis& outer, int lanes,
                                     int tile_log2) {
    const int64_t size = first.size / lanes * outer.size;
    return {Index(size),
            divisor_of<Index>(first.size / lanes),
            divisor_of<Index>(ceil_div(size, 1 << tile_log2)),
            strides_of(first) * lanes,
            strides_of(outer) + strides_of(first) * -first.size,
            tile_log2};
  }

  bool transpose() {
    const FusedAxis x = plan_.axes[plan_.source_axis], y = inner();
    AxisMask taken = only(plan_.source_axis) | only(last());
    // The shorter side has first pick.
    FusedAxis x_outer, y_outer;
    if (x.size < y.size) x_outer = take_outer_axis(x, kSrc, taken);
    y_outer = take_outer_axis(y, kDst, taken);
    if (x.size >= y.size) x_outer = take_outer_axis(x, kSrc, taken);
    const int64_t width = x.size * x_outer.size, height = y.size * y_outer.size;
    if (width * height < kThreads) return false;

    Strides row_stride;
    unsigned along_x = 0;
    bool has_squares =
        !is_batched() && x.stride[kSrc] == size(kSrc) && y.stride[kDst] == size(kDst);
    for (int role = 0; role < Strides::kCount; ++role) {
      const bool takes_x = role == kDst || (role != kSrc && y.stride[role] == 0);
      row_stride[role] = (takes_x ? x : y).stride[role];
      along_x |= takes_x << role;
      has_squares &= role < kScale || x.stride[role] == 0 || y.stride[role] == 0;
    }
    int lanes = 1;
    if (has_squares) {
      lanes = alignment_of(x.size | y.size, square_lanes(widest_size()));
      lanes =
          aligned_lanes(kSrc, only(plan_.source_axis), aligned_lanes(kDst, only(last()), lanes));
      // A tile should have a square for every thread.
      while (width * height < kThreads * lanes * lanes) lanes /= 2;
      lanes = offered(lanes, square_lanes(widest_size()));
    }
    const int total_log2 = ceil_log2(squares_per_tile(lanes, widest_size()));
    const int x_most = std::min(ceil_log2(width / lanes), kThreadsLog2);
    const int y_most = std::min(ceil_log2(height / lanes), kThreadsLog2);
    const int y_log2 = std::min(y_most, total_log2 - std::min(x_most, total_log2 / 2));
    const int x_log2 = std::min(x_most, total_log2 - y_log2);
    const bool regular = !kFused && !is_batched() && lanes <= kMostRegularLanes &&
                         x_outer.size == 1 && y_outer.size == 1 && x_log2 == total_log2 / 2 &&
                         x_log2 + y_log2 == total_log2;

    const auto across = side_of(x, x_outer, lanes, x_log2);
    const auto down = side_of(y, y_outer, lanes, y_log2);
    auto& a = append<TransposeArguments<Index, kFused>>(
        launches_, typed(Kind::Transpose, lanes, regular),
        count(taken) * across.tiles.value * down.tiles.value * kWarps);
    a.x = across;
    a.y = down;
    a.row_stride = row_stride;
    a.along_x = along_x;
    describe_axes(taken, a.matrices);
    return true;
  }

  Layout plan_;
  const Menu menu_;
  Launches& launches_;
};

}  // namespace

bool needs_wide_index(const CopyPlan& plan) noexcept {
  uint64_t dst_span = kVectorBytes, src_span = kVectorBytes;
  for (int i = 0; i < plan.ndim; ++i) {
    dst_span += (plan.axes[i].size - 1) * plan.axes[i].dst_stride;
    src_span += (plan.axes[i].size - 1) * std::llabs(plan.axes[i].src_stride);
  }
  // One axis is kept spare, for cutting misaligned elements into words.
  return (dst_span | src_span | plan.count) >> 31 || plan.ndim >= Axes<u32>::kCapacity;
}

void add_copy(const CopyPlan& plan, Launches& launches) noexcept {
  if (plan.kind == CopyKind::Nothing) return;
  needs_wide_index(plan) ? Chooser<u64>(Menu::All, launches).choose(plan)
                         : Chooser<u32>(Menu::All, launches).choose(plan);
}

void add_batched_copy(const CopyPlan& plan, bool wide, bool has_cast, Launches& launches) noexcept {
  if (plan.kind == CopyKind::Nothing) return;
  const Menu menu = has_cast ? Menu::BatchWithCast : Menu::Batch;
  wide ? Chooser<u64>(menu, launches).choose(plan) : Chooser<u32>(menu, launches).choose(plan);
}

void add_fused_copy(const Layout& layout, bool wide, bool is_small, Launches& launches) noexcept {
  wide ? Chooser<u64, true>(Menu::All, launches).choose(layout, is_small)
       : Chooser<u32, true>(Menu::All, launches).choose(layout, is_small);
}

void add_zero(char* dst, int64_t bytes, Launches& launches) noexcept {
  if (bytes == 0) return;
  const int64_t chunks = ceil_div(address_of(dst) % kVectorBytes + bytes, kVectorBytes);
  append<ZeroArguments>(launches, {Kind::Zero}, warps_for_pieces(chunks)) = {dst, u64(bytes)};
}

void add_repack(char* dst, const char* src, int64_t count, int bits, bool pack,
                Launches& launches) noexcept {
  if (count == 0) return;
  const int per_byte = 8 / bits;
  const bool aligned = address_of(pack ? src : dst) % kVectorBytes == 0 &&
                       address_of(pack ? dst : src) % (kVectorBytes / per_byte) == 0;
  const int64_t vectors = aligned ? count / kVectorBytes : 0;
  const int64_t threads = vectors + ceil_div(count - vectors * kVectorBytes, per_byte);
  Kernel kernel{Kind::Subbyte};
  kernel.option = pack;
  kernel.parts = bits;
  append<SubbyteArguments>(launches, kernel, ceil_div(threads, kWarpThreads)) = {
      reinterpret_cast<u8*>(dst), reinterpret_cast<const u8*>(src), u64(count), u64(vectors)};
}

}  // namespace interop::cuda
