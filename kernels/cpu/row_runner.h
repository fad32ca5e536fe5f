// Runs a fused plan on one thread, a block of rows at a time.
//
// Rows lie along the plan's last axis. A kernel takes them from the source to the destination in
// registers where it can. A side that it cannot read or write passes through a small dense buffer.
#pragma once

#include "cpu/kernels.h"
#include "cpu/row_kernels.h"
#include "plan/fused.h"

namespace interop::cpu {

bool has_factors(const FusedPlan& plan) noexcept;

// Whether a kernel picks the plan's rows out of interleaved pixels.
bool decodes_pixels(const FusedPlan& plan, const Kernels& kernels) noexcept;

// Whether the source has an index along the last axis, which a kernel can apply to row after row.
bool picks_columns(const FusedPlan& plan) noexcept;

class RowRunner {
 public:
  explicit RowRunner(const Kernels& kernels) noexcept : kernels_(kernels) {}

  // After streaming, the thread must fence. `next` is the plan that it will run after this one.
  void run(const FusedPlan& plan, bool may_stream, const FusedPlan* next = nullptr) noexcept;

 private:
  static constexpr int64_t kMostRows = 1024, kMostLead = 32, kMostPicks = 4096;
  static constexpr int64_t kBuffered = 1024;  // Elements.

  using Offsets = int64_t[kMostRows + kMostLead + 1];

  // Rows of elements, wherever they lie.
  struct Side {
    char* data;
    const int64_t* at;
    int64_t stride;
  };

  // Part of the two innermost axes.
  struct Block {
    int64_t start[kRoles];  // Of each operand, at the block's first column, in row zero.
    int64_t first_row, first_column, rows, length;
  };

  struct Factor {
    Cast widen;
    // What `floats` holds, if that is the same in every row.
    int64_t start, rows, length;
    alignas(64) float floats[kBuffered];
  };

  void prepare(bool may_stream);
  void prepare_decoder();
  void run_axis(int axis, const int64_t* start);
  void run_block(const Block& block);
  void pick_block(const Block& block, char* dst, const int64_t* dst_at);
  void copy_block(const Block& block);
  void decode_block(const Block& block);

  void find_rows(Role role, const Block& block, int64_t count, int64_t* at) const;
  bool is_nearby() const;
  static void lead_by_rows(Rows& rows, int64_t row_bytes);
  Rows rows_of(const Block& block, bool buffered_in, bool buffered_out);
  Side dense(char* data, int64_t rows, int64_t length, int width);
  void transfer(const Side& to, const Side& from, int64_t rows, int64_t length, int width) const;
  bool move_runs(const Rows& rows) const;
  const char* read_stored(const Block& block);
  const char* convert(const Cast& cast, const char* values, char* out, int64_t count) const;
  void write_results(const Block& block, const char* results);
  const char* read_factor(Role role, const Block& block, int64_t& step);

  const Kernels& kernels_;
  const FusedPlan* plan_;
  int64_t to_next_;  // From the start of its source to that of the next plan's.
  FusedAxis rows_, columns_;
  int outer_axes_, src_size_, dst_size_;

  Cast cast_in_, cast_out_;  // To Float32 and from it, or unless the plan is scaled, only in.
  Decoder decoder_;          // Null if there is no arithmetic.
  Reader reader_;
  bool buffers_in_, buffers_out_, streams_;
  bool per_element_;  // The decoder takes factors for each element, and not for each row.
  bool joins_rows_;   // They are so short that the decoder takes a block as one row.
  bool takes_blocks_;
  int64_t most_rows_, most_length_;

  // Where so many of the columns, from that one on, lie in a row that has an index.
  int64_t pick_count_, first_pick_;
  int32_t picks_[kMostPicks];

  Factor factors_[2];
  float table_[16];
  Offsets dst_at_, src_at_, dense_at_, factor_at_;
  alignas(64) char stored_[kBuffered * 16], converted_[kBuffered * 16];
  alignas(64) char widened_[kBuffered * sizeof(float)], decoded_[kBuffered * sizeof(float)];
};

}  // namespace interop::cpu
