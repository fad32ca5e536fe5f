#include "cuda/launches.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "cuda/arithmetic.h"

namespace interop::cuda {
namespace {

// With fewer elements a launch costs more than the copy, so a few shared kernels serve them all.
constexpr int64_t kSmallCount = 1 << 14;
// From here on, realigning a row outweighs the single bytes at its ends.
constexpr int64_t kLongRowBytes = 256;
constexpr int kThreadsLog2 = log2_of(kThreads);

// A set of a plan's axes.
using AxisMask = uint64_t;
constexpr AxisMask only(int axis) { return AxisMask{1} << axis; }

// Describes all but the `taken` axes, and returns how many positions they have.
template <class Index>
int64_t describe_axes(const CopyPlan& plan, AxisMask taken, Axes<Index>& axes) {
  axes.dst = plan.dst;
  axes.src = plan.src;
  axes.ndim = 0;
  int64_t count = 1;
  for (int i = plan.ndim - 1; i >= 0; --i) {
    if (taken & only(i)) continue;
    const Axis& axis = plan.axes[i];
    axes.axis[axes.ndim++] = {divisor_of<Index>(axis.size),
                              {Index(axis.dst_stride), Index(axis.src_stride)}};
    count *= axis.size;
  }
  return count;
}

// The most elements, up to `limit`, to which every start of a run along `run` is aligned on a side.
int aligned_lanes(const CopyPlan& plan, int64_t Axis::* stride, AxisMask run, int limit) {
  const bool is_dst = stride == &Axis::dst_stride;
  const int size = size_of(is_dst ? plan.conversion.destination : plan.conversion.source);
  int64_t bits = address_of(is_dst ? plan.dst : plan.src);
  for (int i = 0; i < plan.ndim; ++i) bits |= run & only(i) ? 0 : plan.axes[i].*stride;
  return alignment_of(bits, limit * size) >> __builtin_ctz(size);
}

template <class Arguments>
Arguments& append(Launches& launches, Kernel kernel, int64_t blocks) {
  static_assert(sizeof(Arguments) <= sizeof(Launch::argument));
  Launch& launch = launches.items[launches.count++];
  launch.kernel = id_of(kernel);
  launch.blocks = blocks;
  return *new (launch.argument) Arguments;
}

// The kernels to choose from: all, or the batch kernel's routines, without or with the plan's cast.
enum class Menu { All, Batch, BatchWithCast };

// Chooses kernels for a plan, which it rewrites as it goes. catalogue.cpp lists what it can choose.
template <class Index>
class Chooser {
 public:
  Chooser(const CopyPlan& plan, Menu menu, Launches& launches)
      : plan_(plan), menu_(menu), launches_(launches) {}

  void choose() {
    if (is_plain(plan_.conversion)) {
      const bool dense = plan_.kind == CopyKind::Linear || plan_.kind == CopyKind::Rows;
      const int64_t run_bytes = (dense ? inner().size : 1) * src_size();
      int64_t bits = address_of(plan_.dst) | address_of(plan_.src) | run_bytes;
      for (int i = 0; i < plan_.ndim - dense; ++i) {
        bits |= plan_.axes[i].dst_stride | plan_.axes[i].src_stride;
      }
      const int word = alignment_of(bits, kVectorBytes);
      const bool realign = plan_.kind == CopyKind::Linear ? word < kVectorBytes
                                                          : word < 8 && run_bytes >= kLongRowBytes;
      if (realign) return bulk();
      recut(plan_.ndim - dense, run_bytes, word);
    } else if (is_small() || menu_ == Menu::Batch || dst_lanes(0, 1) == 0 || src_lanes(0, 1) == 0) {
      return convert();
    }
    if (is_small()) return strided(1, false);
    if (plan_.kind == CopyKind::Transpose && ((!is_batched() && channels()) || transpose())) return;
    vectors();
  }

 private:
  static constexpr bool kWide = sizeof(Index) == 8;

  bool is_batched() const { return menu_ != Menu::All; }
  bool is_small() const { return !is_batched() && plan_.count < kSmallCount; }
  int last() const { return plan_.ndim - 1; }
  Axis& inner() { return plan_.axes[last()]; }
  int src_size() const { return size_of(plan_.conversion.source); }
  int dst_size() const { return size_of(plan_.conversion.destination); }
  int widest_size() const { return larger(src_size(), dst_size()); }
  int dst_lanes(AxisMask run, int limit) const {
    return aligned_lanes(plan_, &Axis::dst_stride, run, limit);
  }
  int src_lanes(AxisMask run, int limit) const {
    return aligned_lanes(plan_, &Axis::src_stride, run, limit);
  }

  Kernel typed(Kind kind, u8 lanes, bool option = false, u8 parts = 0) const {
    const Conversion& c = plan_.conversion;
    return {kind, kWide, option, lanes, parts, c.source, c.destination, steps_of(c)};
  }

  // Plain bits have no type: the dense run under the first `ndim` axes becomes aligned words.
  void recut(int ndim, int64_t run_bytes, int word) {
    const Scalar type = kWordTypes[__builtin_ctz(word)];
    int64_t shape[kMaxAxes], dst_strides[kMaxAxes], src_strides[kMaxAxes];
    for (int i = 0; i <= ndim; ++i) {
      const Axis axis = i < ndim ? plan_.axes[i] : Axis{run_bytes / word, word, word};
      shape[i] = axis.size;
      dst_strides[i] = axis.dst_stride;
      src_strides[i] = axis.src_stride;
    }
    const Conversion unchanged{type, false, false, false, type, false};
    make_plan({plan_.dst, plan_.src, ndim + 1, shape, dst_strides, src_strides, unchanged}, plan_);
  }

  void bulk() {
    const int64_t row_bytes = inner().size * src_size();
    const int64_t chunks = ceil_div(row_bytes + kVectorBytes - 1, kVectorBytes);
    const int64_t count = plan_.count / inner().size * chunks;
    auto& a = append<BulkArguments<Index>>(launches_, {Kind::Bulk, kWide},
                                           ceil_div(count, kThreads * kInFlight));
    a.count = count;
    a.chunks = divisor_of<Index>(chunks);
    a.row_bytes = row_bytes;
    describe_axes(plan_, only(last()), a.rows);
  }

  void convert() {
    auto& a = append<ConvertArguments<Index>>(launches_, {Kind::Convert, kWide},
                                              ceil_div(plan_.count, kThreads));
    a.conversion = plan_.conversion;
    a.count = describe_axes(plan_, 0, a.elements);
  }

  void strided(int lanes, bool gather) {
    const Axis run = inner();
    auto& a = append<StridedArguments<Index>>(launches_, typed(Kind::Strided, lanes, gather),
                                              ceil_div(plan_.count / lanes, kThreads * kInFlight));
    inner() = {run.size / lanes, run.dst_stride * lanes, run.src_stride * lanes};
    a.count = describe_axes(plan_, 0, a.vectors);
    a.lane_stride = run.src_stride;
    inner() = run;
  }

  // Copies the first `count` elements of a plan with one axis singly, and drops them from it.
  void peel(int64_t count) {
    if (count == 0) return;
    const int64_t rest = plan_.count - count;
    plan_.count = inner().size = count;
    strided(1, false);
    plan_.dst += count * inner().dst_stride;
    plan_.src += count * inner().src_stride;
    plan_.count = inner().size = rest;
  }

  void vectors() {
    if (inner().dst_stride != dst_size()) return strided(1, false);
    const int most_lanes = kVectorBytes / widest_size();
    if (is_batched() && (inner().src_stride != src_size() || plan_.count < kThreads)) {
      return strided(1, false);
    }
    int lanes = most_lanes;
    int64_t tail = 0;
    if (plan_.ndim == 1) {
      peel((-address_of(plan_.dst) & (lanes * dst_size() - 1)) / dst_size());
      tail = plan_.count % lanes;
      plan_.count = inner().size -= tail;
    }
    lanes = dst_lanes(only(last()), alignment_of(inner().size, lanes));
    const bool dense = inner().src_stride == src_size() && src_lanes(only(last()), lanes) == lanes;
    // Threads whose single loads lie far apart cost more cache lookups than a wide store saves.
    if (!dense && inner().src_stride != 0) {
      lanes = std::min(lanes, larger(kBankBytes / dst_size(), 1));
    }
    if (is_batched() && (!dense || lanes < most_lanes || is_plain(plan_.conversion))) lanes = 1;
    strided(lanes, lanes > 1 && !dense);
    if (tail == 0) return;
    plan_.dst += plan_.count * inner().dst_stride;
    plan_.src += plan_.count * inner().src_stride;
    peel(tail);
  }

  bool channels() {
    const bool to_planes = plan_.axes[plan_.source_axis].size < inner().size;
    const int channel_axis = to_planes ? plan_.source_axis : last();
    const int pixel_axis = to_planes ? last() : plan_.source_axis;
    Axis& channel = plan_.axes[channel_axis];
    const Axis& pixel = plan_.axes[pixel_axis];
    if (channel.size > kMostChannels || pixel.size < kThreads ||
        pixel.dst_stride != dst_size() * (to_planes ? 1 : channel.size) ||
        pixel.src_stride != src_size() * (to_planes ? channel.size : 1) ||
        (to_planes ? std::llabs(channel.src_stride) != src_size()
                   : channel.dst_stride != dst_size())) {
      return false;
    }
    if (to_planes && channel.src_stride < 0) {  // BGR to RGB: walk the planes backwards instead.
      plan_.dst += (channel.size - 1) * channel.dst_stride;
      plan_.src += (channel.size - 1) * channel.src_stride;
      channel = {channel.size, -channel.dst_stride, -channel.src_stride};
    }
    const AxisMask both = only(channel_axis) | only(pixel_axis);
    int lanes = alignment_of(pixel.size, kVectorBytes / widest_size());
    lanes = dst_lanes(to_planes ? only(pixel_axis) : both, lanes);
    lanes = src_lanes(to_planes ? both : only(pixel_axis), lanes);
    const int64_t blocks = ceil_div(pixel.size / lanes, kThreads);
    auto& a = append<ChannelsArguments<Index>>(
        launches_, typed(Kind::Channels, lanes, to_planes, channel.size),
        plan_.count / (channel.size * pixel.size) * blocks);
    a.vectors = pixel.size / lanes;
    a.blocks = divisor_of<Index>(blocks);
    a.plane_stride = to_planes ? channel.dst_stride : channel.src_stride;
    describe_axes(plan_, both, a.images);
    return true;
  }

  // The axis that one side of a tile runs on into when its first is short: the free one along which
  // that side steps least, or one of size 1.
  Axis take_outer_axis(const Axis& first, int64_t Axis::* stride, AxisMask& taken) const {
    int best = -1;
    for (int i = 0; i < plan_.ndim && first.size < kThreads; ++i) {
      const int64_t step = std::llabs(plan_.axes[i].*stride);
      if (taken & only(i) || step == 0) continue;
      if (best < 0 || step < std::llabs(plan_.axes[best].*stride)) best = i;
    }
    if (best < 0) return {1, 0, 0};
    taken |= only(best);
    return plan_.axes[best];
  }

  static Side<Index> side_of(const Axis& first, const Axis& outer, int lanes, int tile_log2) {
    const int64_t size = first.size / lanes * outer.size;
    const Index dst_stride = first.dst_stride, src_stride = first.src_stride;
    return {Index(size),
            divisor_of<Index>(first.size / lanes),
            divisor_of<Index>(ceil_div(size, 1 << tile_log2)),
            {dst_stride * lanes, src_stride * lanes},
            {Index(outer.dst_stride) - Index(first.size) * dst_stride,
             Index(outer.src_stride) - Index(first.size) * src_stride},
            tile_log2};
  }

  bool transpose() {
    const Axis x = plan_.axes[plan_.source_axis], y = inner();
    AxisMask taken = only(plan_.source_axis) | only(last());
    // The shorter side has first pick.
    Axis x_outer, y_outer;
    if (x.size < y.size) x_outer = take_outer_axis(x, &Axis::src_stride, taken);
    y_outer = take_outer_axis(y, &Axis::dst_stride, taken);
    if (x.size >= y.size) x_outer = take_outer_axis(x, &Axis::src_stride, taken);
    const int64_t width = x.size * x_outer.size, height = y.size * y_outer.size;
    if (width * height < kThreads) return false;

    int lanes = 1;
    if (!is_batched() && x.src_stride == src_size() && y.dst_stride == dst_size()) {
      lanes = alignment_of(x.size | y.size, square_lanes(widest_size()));
      lanes = src_lanes(only(plan_.source_axis), dst_lanes(only(last()), lanes));
      // A tile should have a square for every thread.
      while (width * height < kThreads * lanes * lanes) lanes /= 2;
    }
    const int total_log2 = ceil_log2(squares_per_tile(lanes, widest_size()));
    const int x_most = std::min(ceil_log2(width / lanes), kThreadsLog2);
    const int y_most = std::min(ceil_log2(height / lanes), kThreadsLog2);
    const int y_log2 = std::min(y_most, total_log2 - std::min(x_most, total_log2 / 2));
    const int x_log2 = std::min(x_most, total_log2 - y_log2);
    const bool regular = !is_batched() && lanes <= kMostRegularLanes && x_outer.size == 1 &&
                         y_outer.size == 1 && x_log2 == total_log2 / 2 &&
                         x_log2 + y_log2 == total_log2;

    const Side<Index> across = side_of(x, x_outer, lanes, x_log2);
    const Side<Index> down = side_of(y, y_outer, lanes, y_log2);
    auto& a = append<TransposeArguments<Index>>(
        launches_, typed(Kind::Transpose, lanes, regular),
        plan_.count / (width * height) * across.tiles.value * down.tiles.value);
    a.x = across;
    a.y = down;
    a.row_stride = {Index(x.dst_stride), Index(y.src_stride)};
    describe_axes(plan_, taken, a.matrices);
    return true;
  }

  CopyPlan plan_;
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
  needs_wide_index(plan) ? Chooser<u64>(plan, Menu::All, launches).choose()
                         : Chooser<u32>(plan, Menu::All, launches).choose();
}

void add_batched_copy(const CopyPlan& plan, bool wide, bool has_cast, Launches& launches) noexcept {
  if (plan.kind == CopyKind::Nothing) return;
  const Menu menu = has_cast ? Menu::BatchWithCast : Menu::Batch;
  wide ? Chooser<u64>(plan, menu, launches).choose() : Chooser<u32>(plan, menu, launches).choose();
}

void add_zero(char* dst, int64_t bytes, Launches& launches) noexcept {
  if (bytes == 0) return;
  const int64_t chunks = ceil_div(address_of(dst) % kVectorBytes + bytes, kVectorBytes);
  append<ZeroArguments>(launches, {Kind::Zero}, ceil_div(chunks, kThreads * kInFlight)) = {
      dst, u64(bytes)};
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
  append<SubbyteArguments>(launches, kernel, ceil_div(threads, kThreads)) = {
      reinterpret_cast<u8*>(dst), reinterpret_cast<const u8*>(src), u64(count), u64(vectors)};
}

}  // namespace interop::cuda
