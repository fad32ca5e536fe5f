#include "cpu/scaler.h"

#include <algorithm>
#include <cstring>

namespace interop::cpu {
namespace {

constexpr int64_t kDecodedAtOnce = 4096;  // Elements.

bool varies(const std::vector<int64_t>& offsets) {
  return std::any_of(offsets.begin(), offsets.end(), [](int64_t offset) { return offset != 0; });
}

}  // namespace

CopyPlan moves_of(const FusedPlan& plan) noexcept {
  const Operand &dst = plan.operand[kDst], &src = plan.operand[kSrc];
  CopyPlan copy;
  copy.kind = CopyKind::Transpose;
  copy.conversion = plan.conversion;
  copy.dst = dst.data + dst.start;
  copy.src = src.data + src.start;
  copy.count = plan.count();
  copy.ndim = plan.ndim;
  copy.source_axis = tightest_axis(plan, kSrc);
  for (int i = 0; i < plan.ndim; ++i) {
    const FusedAxis& axis = plan.axes[i];
    copy.axes[i] = {axis.size, axis.stride[kDst], axis.stride[kSrc]};
  }
  return copy;
}

Scaling::Scaling(const FusedPlan& plan, const Tiling& tiling, const Kernels& kernels)
    : plan_(plan), tiling_(tiling), kernels_(kernels) {
  for (const Role role : {kScale, kOffset}) {
    const Operand& operand = plan.operand[role];
    Factor& factor = factors_[role - kScale];
    factor.data = operand.data ? operand.data + operand.start : nullptr;
    if (operand.data) kernels.prepare_cast(between(operand.type, Scalar::Float32), factor.widen);
    int64_t strides[kFusedAxes] = {};
    for (int i = 0; i < plan.ndim && operand.data; ++i) strides[i] = plan.axes[i].stride[role];
    factor.rows = tiling.offsets(tiling.rows, strides, tiling.rows.pieces());
    factor.columns = tiling.offsets(tiling.columns, strides, tiling.columns.pieces());
    by_row_ |= varies(factor.rows), by_column_ |= varies(factor.columns);
  }
  const Factors factors = by_column_ ? Factors::PerElement : Factors::PerRow;
  const auto find = kernels.rows->find_decoder;
  Conversion in = plan.conversion;
  Reader reader;
  if (find_dense_reader(in, reader) && find(reader, Scalar::Float32, factors)) {
    in = between(in.source, in.source);
  } else {
    reader = Reader::Float32;
    in.destination = Scalar::Float32, in.saturate = false;
  }
  const Scalar to = plan.conversion.destination;
  const bool saturate = plan.conversion.saturate;
  const Scalar decoded = !saturate && find(reader, to, factors) ? to : Scalar::Float32;
  decoder_ = find(reader, decoded, factors);
  kernels.prepare_cast(in, cast_in_);
  kernels.prepare_cast(between(decoded, to, saturate), cast_out_);
}

void Scaler::Floats::assign(int64_t count, float value) {
  memory_.assign(count + kMostOverrun + kLineBytes / sizeof(float), value);
  data_ =
      memory_.data() + -reinterpret_cast<uintptr_t>(memory_.data()) % kLineBytes / sizeof(float);
}

Scaler::Scaler(const Scaling& scaling)
    : s_(scaling),
      most_rows_(std::max<int64_t>(1, kDecodedAtOnce / s_.tiling_.columns.pieces())),
      src_at_(most_rows_ + 1),
      dst_at_(most_rows_ + 1) {
  const int64_t columns = s_.tiling_.columns.pieces();
  const int64_t count = s_.by_column_ ? columns : s_.tiling_.rows.pieces();
  // These leave every value as it is, even a zero's sign.
  factors_[0].floats.assign(count, 1.0f);
  factors_[1].floats.assign(count, -0.0f);
  stored_factors_.resize(count * sizeof(double));
  if (s_.cast_in_.stage_count > 0) widened_.assign(most_rows_ * columns, 0);
  if (s_.cast_out_.stage_count > 0) decoded_.assign(most_rows_ * columns, 0);
}

void Scaler::start_tile(int64_t number, const Tile& tile) {
  for (int64_t row = 0; row <= most_rows_ && tile.columns != tile_.columns; ++row) {
    src_at_[row] = row * tile.columns * s_.cast_in_.dst_size;
    dst_at_[row] = row * tile.columns * s_.cast_out_.src_size;
  }
  tile_ = tile;
  factors_[0].tile = factors_[1].tile = 0;
  for (int i = s_.plan_.ndim - 1; i >= 0; --i) {  // Tiles are numbered as the axes are laid out.
    const FusedAxis& axis = s_.plan_.axes[i];
    const int64_t extent = s_.tiling_.extent(i), tiles = (axis.size + extent - 1) / extent;
    for (const Role role : {kScale, kOffset})
      factors_[role - kScale].tile += number % tiles * extent * axis.stride[role];
    number /= tiles;
  }
}

void Scaler::run(char* out, const char* in, int64_t first, int64_t count) {
  for (const int64_t end = first + count; first < end; first += count) {
    count = rows_alike(first, std::min(most_rows_, end - first));
    decode(out, in, first, count);
    in += count * tile_.columns * s_.cast_in_.src_size;
    out += count * tile_.columns * s_.cast_out_.dst_size;
  }
}

// How many rows one call of the decoder can take.
int64_t Scaler::rows_alike(int64_t first, int64_t most) const {
  if (!s_.by_column_ || !s_.by_row_) return most;
  const int64_t *scales = &s_.factors_[0].rows[first], *offsets = &s_.factors_[1].rows[first];
  int64_t count = 1;
  while (count < most && scales[count] == scales[0] && offsets[count] == offsets[0]) ++count;
  return count;
}

// The floats of one factor at the first `count` of these offsets from `start`.
const char* Scaler::read(int which, int64_t start, const std::vector<int64_t>& offsets,
                         int64_t count) {
  const Scaling::Factor& source = s_.factors_[which];
  Factor& factor = factors_[which];
  char* const floats = factor.floats.bytes();
  if (!source.data || (factor.count >= count && factor.start == start)) return floats;
  factor.start = start, factor.count = count;
  char* const stored = source.widen.stage_count > 0 ? stored_factors_.data() : floats;
  s_.kernels_.move_listed(stored, source.data + start, offsets.data(), count, 0, count,
                          source.widen.src_size);
  if (stored != floats) run_cast(source.widen, floats, stored, count);
  if (const float multiplier = s_.plan_.multiplier; which == 0 && multiplier != 1) {
    for (int64_t i = 0; i < count; ++i) factor.floats.values()[i] *= multiplier;
  }
  return floats;
}

void Scaler::decode(char* out, const char* in, int64_t first, int64_t count) {
  const char* floats[2];
  for (int which = 0; which < 2; ++which) {
    const Scaling::Factor& source = s_.factors_[which];
    const int64_t start = factors_[which].tile;
    floats[which] = s_.by_column_
                        ? read(which, start + source.rows[first], source.columns, tile_.columns)
                        : read(which, start, source.rows, tile_.rows) + first * sizeof(float);
  }
  const int64_t values = count * tile_.columns, step = s_.by_column_ ? 0 : sizeof(float);
  if (widened_) {
    run_cast(s_.cast_in_, widened_.bytes(), in, values);
    in = widened_.bytes();
  }
  char* const decoded = decoded_ ? decoded_.bytes() : out;
  Rows rows{decoded, in, dst_at_.data(), src_at_.data(), count, tile_.columns};
  if (!s_.by_row_ && !s_.by_column_) rows.count = 1, rows.length = values;
  s_.decoder_({rows, floats[0], floats[1], step, step, nullptr, 0, true});
  if (decoded != out) run_cast(s_.cast_out_, out, decoded, values);
}

}  // namespace interop::cpu
