#include "cpu/row_runner.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "cpu/engine.h"

namespace interop::cpu {
namespace {

constexpr int64_t kLeadBytes = 4096;     // How far prefetches run ahead of the loads.
constexpr int64_t kLongRowBytes = 1024;  // From here on, part lines at its ends hardly matter.
constexpr int64_t kLineBytes = 64, kStreamedUnit = 16;
constexpr int64_t kShortestCastRow = 64;  // A shorter one costs more to start than to do.
constexpr int64_t kNearbyBytes = 256 << 10;
constexpr FusedAxis kUnitAxis{1, {}, false};

// The reader for the plan's rows as they are stored. False if there is none.
bool find_reader(const FusedPlan& plan, Reader& reader) {
  const Conversion& c = plan.conversion;
  const FusedAxis& last = plan.axes[plan.ndim - 1];
  const int64_t stride = last.stride[kSrc];
  if (c.swap_bytes || c.negate || last.indexed) return false;
  if (plan.packed_bits) {
    reader = Reader::Nibbles;
    return plan.packed_bits == 4 && runs_in_whole_bytes(plan, plan.ndim - 1);
  }
  if (c.source == Scalar::UInt8 && (stride == 3 || stride == 4)) {
    reader = Reader::Pixels;
    return last.size >= kShortestDecodedRow;
  }
  return stride == size_of(c.source) && find_dense_reader(c, reader);
}

uintptr_t first_read(const FusedPlan& plan) {
  const Operand& src = plan.operand[kSrc];
  uintptr_t address = reinterpret_cast<uintptr_t>(src.data) + src.start;
  for (int i = 0; i < plan.ndim; ++i) {
    if (plan.axes[i].indexed) address += src.position(0) * plan.axes[i].stride[kSrc];
  }
  return address;
}

bool varies_along(const FusedAxis& axis) { return axis.stride[kScale] || axis.stride[kOffset]; }

}  // namespace

bool find_dense_reader(Conversion c, Reader& reader) noexcept {
  constexpr std::pair<Scalar, Reader> kReaders[] = {{Scalar::Float32, Reader::Float32},
                                                    {Scalar::UInt8, Reader::UInt8},
                                                    {Scalar::Int8, Reader::Int8},
                                                    {Scalar::Int16, Reader::Int16},
                                                    {Scalar::Float16, Reader::Float16},
                                                    {Scalar::BFloat16, Reader::BFloat16},
                                                    {Scalar::Float8E4M3FN, Reader::Float8E4M3FN}};
  for (const auto& [type, its_reader] : kReaders) {
    if (type == c.source && !c.swap_bytes && !c.negate) return reader = its_reader, true;
  }
  return false;
}

bool has_factors(const FusedPlan& plan) noexcept {
  return plan.operand[kScale].data || plan.operand[kOffset].data;
}

bool picks_columns(const FusedPlan& plan) noexcept {
  const FusedAxis& last = plan.axes[plan.ndim - 1];
  const Operand& src = plan.operand[kSrc];
  if (!last.indexed || !src.index.data || src.phase != 0 || src.block != 1) return false;
  for (const Role role : {kDst, kScale, kOffset}) {
    if (!plan.operand[role].is_regular()) return false;
  }
  return !plan.packed_bits && src.index.extent * std::llabs(last.stride[kSrc]) <= INT32_MAX;
}

bool decodes_pixels(const FusedPlan& plan, const Kernels& kernels) noexcept {
  Reader reader;
  return has_factors(plan) && find_reader(plan, reader) && reader == Reader::Pixels &&
         kernels.rows->find_decoder(reader, Scalar::Float32, Factors::PerRow) &&
         !varies_along(plan.axes[plan.ndim - 1]);
}

void RowRunner::run(const FusedPlan& plan, bool may_stream, const FusedPlan* next) noexcept {
  plan_ = &plan;
  to_next_ = next ? first_read(*next) - first_read(plan) : 0;
  outer_axes_ = plan.ndim;
  const bool is_row_index = plan.axes[outer_axes_ - 1].indexed && !picks_columns(plan);
  columns_ = is_row_index ? kUnitAxis : plan.axes[--outer_axes_];
  first_pick_ = pick_count_ = 0;
  rows_ = outer_axes_ == 0 ? kUnitAxis : plan.axes[--outer_axes_];
  prepare(may_stream);
  int64_t start[kRoles];
  for (int role = 0; role < kRoles; ++role) start[role] = plan.operand[role].start;
  run_axis(0, start);
}

void RowRunner::prepare(bool may_stream) {
  const FusedPlan& plan = *plan_;
  Conversion in = plan.conversion;
  src_size_ = size_of(in.source);
  dst_size_ = size_of(in.destination);
  if (columns_.size == 1 && !columns_.indexed) columns_ = {1, {dst_size_, src_size_, 0, 0}, false};
  if (plan.scaled) {
    kernels_.prepare_cast(between(Scalar::Float32, in.destination, in.saturate), cast_out_);
    in.destination = Scalar::Float32;
    in.saturate = false;
  }
  kernels_.prepare_cast(in, cast_in_);
  decoder_ = nullptr;
  reader_ = Reader::Float32;
  per_element_ = joins_rows_ = takes_blocks_ = false;
  if (has_factors(plan)) {
    prepare_decoder();
  } else {
    const bool fills_dst = columns_.stride[kDst] == dst_size_;
    const bool dense = fills_dst && columns_.stride[kSrc] == src_size_ && !columns_.indexed;
    const bool casts_in_place = dense && columns_.size >= kShortestCastRow;
    buffers_in_ = buffers_out_ = plan.scaled || plan.packed_bits ||
                                 (cast_in_.stage_count > 0 && !casts_in_place) ||
                                 (columns_.indexed && !fills_dst);
  }

  const bool bounded = buffers_in_ || buffers_out_ || per_element_;
  most_length_ = bounded ? std::min(columns_.size, kBuffered) : columns_.size;
  if (columns_.indexed) most_length_ = std::min(most_length_, kMostPicks);
  most_rows_ = buffers_in_ || buffers_out_ || joins_rows_ ? kBuffered / most_length_ : kMostRows;
  if (per_element_ && !joins_rows_) {
    // The rows' last columns may be too few for a vector, and so be buffered.
    most_rows_ = varies_along(rows_) ? 1 : std::min(most_rows_, kBuffered / kShortestDecodedRow);
  }
  // A multiple of 16 rows ends on a whole vector.
  most_rows_ = std::min(most_rows_ > 16 ? most_rows_ / 16 * 16 : most_rows_, kMostRows);

  // Streaming pays only for lines that are finished at once.
  const int64_t row_bytes = columns_.size * dst_size_;
  const bool end_to_end = !plan.operand[kDst].index.data && rows_.stride[kDst] == row_bytes;
  const int64_t run_bytes = end_to_end ? rows_.size * row_bytes : row_bytes;
  int64_t starts = reinterpret_cast<intptr_t>(plan.operand[kDst].data) + plan.operand[kDst].start;
  for (int i = 0; i < outer_axes_; ++i) starts |= plan.axes[i].stride[kDst];
  if (!joins_rows_) starts |= rows_.stride[kDst];
  const bool aligned = starts % kStreamedUnit == 0;
  streams_ =
      may_stream && (aligned ? run_bytes >= kLongRowBytes || (starts | row_bytes) % kLineBytes == 0
                             : !decoder_ && row_bytes >= kLongRowBytes);
}

void RowRunner::prepare_decoder() {
  const FusedPlan& plan = *plan_;
  const auto find = kernels_.rows->find_decoder;
  joins_rows_ = columns_.size < kShortestDecodedRow;
  per_element_ = joins_rows_ || varies_along(columns_);
  const Factors factors = per_element_ ? Factors::PerElement : Factors::PerRow;
  // Rows can be joined where they lie if they follow each other.
  const auto is_usable = [&](Role role, int size) {
    return !joins_rows_ || (!plan.operand[role].index.data && columns_.stride[role] == size &&
                            rows_.stride[role] == columns_.size * size);
  };
  buffers_in_ = !find_reader(plan, reader_) || !find(reader_, Scalar::Float32, factors) ||
                !is_usable(kSrc, src_size_);
  if (buffers_in_) reader_ = Reader::Float32;
  decoder_ = find(reader_, plan.conversion.destination, factors);
  buffers_out_ = !decoder_ || plan.conversion.saturate || columns_.stride[kDst] != dst_size_ ||
                 !is_usable(kDst, dst_size_);
  if (buffers_out_) decoder_ = find(reader_, Scalar::Float32, factors);
  const auto lies_end_to_end = [&](Role role, int size) {
    return rows_.size == 1 ||
           (!plan.operand[role].index.data && rows_.stride[role] == columns_.size * size);
  };
  if (!per_element_ && !buffers_out_ && columns_.size % kShortestDecodedRow == 0 &&
      lies_end_to_end(kDst, dst_size_) && lies_end_to_end(kSrc, src_size_)) {
    const Decoder by_block = find(reader_, plan.conversion.destination, Factors::PerBlock);
    if ((takes_blocks_ = by_block)) decoder_ = by_block;
  }
  if (reader_ == Reader::Nibbles) {
    constexpr char kCodes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    run_cast(cast_in_, reinterpret_cast<char*>(table_), kCodes, 16);
  }
  for (const Role role : {kScale, kOffset}) {
    Factor& factor = factors_[role - kScale];
    factor.rows = 0;
    if (!plan.operand[role].data) continue;
    kernels_.prepare_cast(between(plan.operand[role].type, Scalar::Float32), factor.widen);
  }
}

void RowRunner::run_axis(int axis, const int64_t* start) {
  if (axis < outer_axes_) {
    const FusedAxis& outer = plan_->axes[axis];
    for (int64_t i = 0; i < outer.size; ++i) {
      int64_t inner[kRoles];
      for (int role = 0; role < kRoles; ++role) {
        const int64_t position = outer.indexed ? plan_->operand[role].position(i) : i;
        inner[role] = start[role] + position * outer.stride[role];
      }
      run_axis(axis + 1, inner);
    }
    return;
  }
  Block block;
  for (block.first_row = 0; block.first_row < rows_.size; block.first_row += most_rows_) {
    block.rows = std::min(most_rows_, rows_.size - block.first_row);
    for (int64_t column = 0; column < columns_.size; column += most_length_) {
      block.length = std::min(most_length_, columns_.size - column);
      block.first_column = column;
      for (int role = 0; role < kRoles; ++role) {
        block.start[role] = start[role] + column * columns_.stride[role];
      }
      if (columns_.indexed) block.start[kSrc] = start[kSrc];
      run_block(block);
    }
  }
}

void RowRunner::run_block(const Block& block) {
  if (decoder_) return decode_block(block);
  if (!buffers_in_) return copy_block(block);
  const int64_t count = block.rows * block.length;
  const char* values = read_stored(block);
  values = convert(cast_in_, values, plan_->scaled ? widened_ : converted_, count);
  write_results(block, plan_->scaled ? convert(cast_out_, values, converted_, count) : values);
}

// Writes the block's rows at these offsets from `dst`.
void RowRunner::pick_block(const Block& block, char* dst, const int64_t* dst_at) {
  const Operand& src = plan_->operand[kSrc];
  const int64_t stride = columns_.stride[kSrc], first = block.first_column;
  if (first < first_pick_ || first + block.length > first_pick_ + pick_count_) {
    first_pick_ = first, pick_count_ = std::min(kMostPicks, columns_.size - first);
    kernels_.rows->list_picks(picks_, src.index, first, pick_count_, stride);
  }
  find_rows(kSrc, block, block.rows, src_at_);
  Picking picking{{dst, src.data, dst_at, src_at_, block.rows, block.length},
                  picks_ + (first - first_pick_),
                  src_size_};
  // A row of which most lines are read comes sooner in order. Each block fetches its share.
  const int64_t reach = (src.index.extent - 1) * stride, span = std::llabs(reach) + src_size_;
  const bool fetches =
      span >= kLongRowBytes && span <= std::min(kNearbyBytes, columns_.size * kLineBytes);
  picking.rows.row_bytes = fetches ? span * block.length / columns_.size : 0;
  if (fetches)
    picking.rows.shift =
        rows_.stride[kSrc] + std::min<int64_t>(reach, 0) + span * first / columns_.size;
  kernels_.rows->pick(picking);
}

void RowRunner::copy_block(const Block& block) {
  if (columns_.indexed) {
    find_rows(kDst, block, block.rows, dst_at_);
    return pick_block(block, plan_->operand[kDst].data, dst_at_);
  }
  Rows rows = rows_of(block, false, false);
  if (cast_in_.stage_count > 0) return kernels_.rows->cast(rows, cast_in_);
  if (columns_.stride[kDst] != dst_size_ || columns_.stride[kSrc] != src_size_) {
    return transfer({rows.dst, dst_at_, columns_.stride[kDst]},
                    {plan_->operand[kSrc].data, src_at_, columns_.stride[kSrc]}, block.rows,
                    block.length, src_size_);
  }
  rows.length *= src_size_;
  if (rows.length >= kLineBytes || !move_runs(rows)) kernels_.rows->move(rows);
}

// Moves short rows that mostly follow each other on both sides as runs. False if few do.
bool RowRunner::move_runs(const Rows& rows) const {
  constexpr int64_t kRowsPerRun = 16;
  int64_t ends[kMostRows / kRowsPerRun + 1], runs = 0;
  for (int64_t i = 1; i < rows.count; ++i) {
    if (rows.src_at[i] - rows.src_at[i - 1] == rows.length &&
        rows.dst_at[i] - rows.dst_at[i - 1] == rows.length) {
      continue;
    }
    if (runs >= rows.count / kRowsPerRun) return false;
    ends[runs++] = i;
  }
  ends[runs++] = rows.count;
  for (int64_t run = 0, first = 0; run < runs; first = ends[run++]) {
    std::memcpy(rows.dst + rows.dst_at[first], rows.src + rows.src_at[first],
                (ends[run] - first) * rows.length);
  }
  return true;
}

void RowRunner::decode_block(const Block& block) {
  const int64_t count = block.rows * block.length;
  if (block.length < kShortestDecodedRow && (!joins_rows_ || count < kShortestDecodedRow)) {
    // Too few for a vector.
    char* const floats = const_cast<char*>(convert(cast_in_, read_stored(block), widened_, count));
    int64_t scale_step, offset_step;
    const char* scale = read_factor(kScale, block, scale_step);
    const char* offset = read_factor(kOffset, block, offset_step);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = i / block.length, at = joins_rows_ ? i : i % block.length;
      float value, times, plus;
      std::memcpy(&value, floats + 4 * i, 4);
      std::memcpy(&times, scale + (per_element_ ? 4 * at : row * scale_step), 4);
      std::memcpy(&plus, offset + (per_element_ ? 4 * at : row * offset_step), 4);
      value = value * times + plus;
      std::memcpy(decoded_ + 4 * i, &value, 4);
    }
    return write_results(block, convert(cast_out_, decoded_, converted_, count));
  }
  Decoding decoding{};
  decoding.scale = read_factor(kScale, block, decoding.scale_step);
  decoding.offset = read_factor(kOffset, block, decoding.offset_step);
  const char* floats =
      buffers_in_ ? convert(cast_in_, read_stored(block), widened_, count) : nullptr;
  Block shape = block;
  if (joins_rows_) shape.rows = 1, shape.length = count;
  decoding.rows = rows_of(shape, buffers_in_, buffers_out_);
  if (buffers_in_) decoding.rows.src = floats;
  decoding.table = table_;
  if (reader_ == Reader::Pixels) decoding.pixel_bytes = static_cast<int>(columns_.stride[kSrc]);
  decoder_(decoding);
  if (buffers_out_) write_results(block, convert(cast_out_, decoded_, converted_, count));
}

// The offsets of `count` rows, from the block's first. Any past the axis's end repeat the last.
void RowRunner::find_rows(Role role, const Block& block, int64_t count, int64_t* at) const {
  const Operand operand = plan_->operand[role];
  const int64_t start = block.start[role], stride = rows_.stride[role], first = block.first_row;
  const int64_t real = std::min(count, rows_.size - first);
  if (rows_.indexed && operand.index.width == 8 && operand.block == 1) {
    // The usual case, in a loop that has no choices left to make.
    const Index index{operand.index.data, 8, operand.index.extent};
    for (int64_t i = 0; i < real; ++i) at[i] = start + (operand.phase + index[first + i]) * stride;
  } else if (rows_.indexed && !operand.is_regular()) {
    for (int64_t i = 0; i < real; ++i) at[i] = start + operand.position(first + i) * stride;
  } else {
    for (int64_t i = 0; i < real; ++i) at[i] = start + (first + i) * stride;
  }
  std::fill(at + real, at + count, at[real - 1]);
}

// Whether the rows lie so close together that prefetching each would only cost time.
bool RowRunner::is_nearby() const {
  for (const Role role : {kDst, kSrc}) {
    const Index& index = plan_->operand[role].index;
    const int64_t rows = rows_.indexed && index.data ? index.extent : rows_.size;
    if ((rows - 1) * std::llabs(rows_.stride[role]) > kNearbyBytes) return false;
  }
  return true;
}

void RowRunner::lead_by_rows(Rows& rows, int64_t row_bytes) {
  rows.row_bytes = row_bytes;
  if (row_bytes > kLeadBytes) {
    rows.shift = kLeadBytes;
  } else {
    rows.lead = std::min((kLeadBytes + row_bytes / 2) / row_bytes, kMostLead);
  }
}

// The rows for a kernel. A buffered side is dense floats.
Rows RowRunner::rows_of(const Block& block, bool buffered_in, bool buffered_out) {
  Rows rows{plan_->operand[kDst].data,
            plan_->operand[kSrc].data,
            dst_at_,
            src_at_,
            block.rows,
            block.length};
  const bool nibbles = reader_ == Reader::Nibbles;
  const int64_t span = block.length * columns_.stride[kSrc];
  if (buffered_in) {
    // Nothing is worth prefetching.
  } else if (reader_ == Reader::Pixels) {
    rows.shift = to_next_;
  } else if (joins_rows_ || takes_blocks_ || block.length < columns_.size || rows_.size == 1 ||
             (!rows_.indexed && rows_.stride[kSrc] == span)) {
    rows.shift = kLeadBytes;
  } else if (span >= kLineBytes || !is_nearby()) {
    lead_by_rows(rows, nibbles ? block.length / 2 : block.length * src_size_);
  }
  const int64_t count = takes_blocks_ ? 1 : block.rows + rows.lead + 1;
  if (buffered_in || buffered_out) dense(nullptr, block.rows, block.length, sizeof(float));
  if (buffered_in) {
    rows.src_at = dense_at_;
  } else {
    find_rows(kSrc, block, count, src_at_);
    for (int64_t i = 0; nibbles && i < count; ++i) src_at_[i] >>= 1;
  }
  if (buffered_out) {
    rows.dst = decoded_;
    rows.dst_at = dense_at_;
  } else {
    find_rows(kDst, block, count, dst_at_);
    rows.streamed = streams_;
  }
  return rows;
}

RowRunner::Side RowRunner::dense(char* data, int64_t rows, int64_t length, int width) {
  for (int64_t i = 0; i < rows; ++i) dense_at_[i] = i * length * width;
  std::fill_n(dense_at_ + rows, kMostLead + 1, 0);
  return {data, dense_at_, width};
}

// Both sides have an offset for one row more.
void RowRunner::transfer(const Side& to, const Side& from, int64_t rows, int64_t length,
                         int width) const {
  if (length == 1 || (to.stride == width && from.stride == width)) {
    kernels_.rows->move({to.data, from.data, to.at, from.at, rows, length * width});
  } else if (length >= std::min<int64_t>(rows, 16)) {
    for (int64_t i = 0; i < rows; ++i) {
      kernels_.move(to.data + to.at[i], to.stride, from.data + from.at[i], from.stride, length,
                    width);
    }
  } else {
    for (int64_t i = 0; i < length; ++i) {
      kernels_.rows->move(
          {to.data + i * to.stride, from.data + i * from.stride, to.at, from.at, rows, width});
    }
  }
}

// The block's values, dense and padded.
const char* RowRunner::read_stored(const Block& block) {
  char* const src = plan_->operand[kSrc].data;
  const int64_t stride = columns_.stride[kSrc];
  const int bits = plan_->packed_bits;
  if (columns_.indexed) {
    pick_block(block, stored_, dense(stored_, block.rows, block.length, src_size_).at);
    return stored_;
  }
  if (bits == 0 && stride == src_size_ && block.rows > 1) {
    const Side to = dense(stored_, block.rows, block.length, src_size_);
    Rows rows{to.data, src, to.at, src_at_, block.rows, block.length * src_size_};
    if (!is_nearby()) lead_by_rows(rows, rows.length);
    find_rows(kSrc, block, block.rows + rows.lead + 1, src_at_);
    kernels_.rows->move(rows);
    return stored_;
  }
  find_rows(kSrc, block, block.rows + 1, src_at_);
  if (bits == 0) {
    if (stride == src_size_) return src + src_at_[0];
    transfer(dense(stored_, block.rows, block.length, src_size_), {src, src_at_, stride},
             block.rows, block.length, src_size_);
    return stored_;
  }
  const auto* packed = reinterpret_cast<const uint8_t*>(src);
  auto* out = reinterpret_cast<uint8_t*>(stored_);
  for (int64_t row = 0; row < block.rows; ++row, out += block.length) {
    int64_t bit = src_at_[row] * bits;
    if (stride == 1 && bit % 8 == 0) {
      unpack(out, packed + bit / 8, block.length, bits);
      continue;
    }
    for (int64_t i = 0; i < block.length; ++i, bit += stride * bits) {
      out[i] = packed[bit >> 3] >> (bit & 7) & ((1 << bits) - 1);
    }
  }
  return stored_;
}

const char* RowRunner::convert(const Cast& cast, const char* values, char* out,
                               int64_t count) const {
  if (cast.stage_count == 0) return values;
  run_cast(cast, out, values, count);
  return out;
}

void RowRunner::write_results(const Block& block, const char* results) {
  const Side from = dense(const_cast<char*>(results), block.rows, block.length, dst_size_);
  const Side to{plan_->operand[kDst].data, dst_at_, columns_.stride[kDst]};
  find_rows(kDst, block, block.rows + 1, dst_at_);
  if (!streams_ || to.stride != dst_size_) {
    return transfer(to, from, block.rows, block.length, dst_size_);
  }
  Rows rows{to.data, from.data, to.at, from.at, block.rows, block.length * dst_size_};
  rows.streamed = true;
  kernels_.rows->move(rows);
}

// A factor's floats, as the decoder takes them.
const char* RowRunner::read_factor(Role role, const Block& block, int64_t& step) {
  const Operand& operand = plan_->operand[role];
  Factor& factor = factors_[role - kScale];
  char* const floats = reinterpret_cast<char*>(factor.floats);
  const bool by_row = rows_.stride[role] != 0;
  const int64_t rows = joins_rows_ || (by_row && !per_element_) ? block.rows : 1;
  const int64_t length = per_element_ ? block.length : 1, count = rows * length;
  step = by_row && !per_element_ ? sizeof(float) : 0;
  if (!by_row && factor.rows >= rows && factor.start == block.start[role] &&
      factor.length == length) {
    return floats;
  }
  factor.start = block.start[role], factor.rows = rows, factor.length = length;
  if (!operand.data) {  // These leave every value as it is, even a zero's sign.
    std::fill_n(factor.floats, count, role == kScale ? 1.0f : -0.0f);
    return floats;
  }
  const int width = factor.widen.src_size;
  const bool adjacent = (length == 1 || columns_.stride[role] == width) &&
                        (rows == 1 || (!rows_.indexed && rows_.stride[role] == length * width));
  find_rows(role, block, adjacent ? 1 : rows + 1, factor_at_);
  const char* stored = operand.data + factor_at_[0];
  if (!adjacent) {
    transfer(dense(converted_, rows, length, width),
             {operand.data, factor_at_, columns_.stride[role]}, rows, length, width);
    stored = converted_;
  }
  if (convert(factor.widen, stored, floats, count) != floats) {
    std::memcpy(floats, stored, count * sizeof(float));
  }
  if (const float multiplier = plan_->multiplier; role == kScale && multiplier != 1) {
    for (int64_t i = 0; i < count; ++i) factor.floats[i] *= multiplier;
  }
  return floats;
}

}  // namespace interop::cpu
