// Applies a scale and an offset to the rows of tiles, between their gather and their write.
#pragma once

#include <vector>

#include "cpu/row_kernels.h"
#include "cpu/schedule.h"
#include "plan/fused.h"

namespace interop::cpu {

// The copy that moves a scaled plan's values, with the same axes. The plan has no index and is not
// packed.
CopyPlan moves_of(const FusedPlan& plan) noexcept;

// Where the factors of each tile, row and column lie. All threads of a copy share it.
class Scaling {
 public:
  Scaling(const FusedPlan& plan, const Tiling& tiling, const Kernels& kernels);

 private:
  friend class Scaler;

  struct Factor {
    const char* data;  // Null if it is left out.
    Cast widen;
    std::vector<int64_t> rows, columns;
  };

  const FusedPlan& plan_;
  const Tiling& tiling_;
  const Kernels& kernels_;
  Factor factors_[2];
  // Whether a factor changes within a tile. The decoder takes one for each row, or each column.
  bool by_row_ = false, by_column_ = false;
  Decoder decoder_;
  Cast cast_in_, cast_out_;  // With no stages where the decoder does that itself.
};

// One thread's part.
class Scaler final : public RowStep {
 public:
  explicit Scaler(const Scaling& scaling);

  void start_tile(int64_t number, const Tile& tile) override;
  void run(char* out, const char* in, int64_t first, int64_t count) override;

 private:
  // Floats that start on a line, with room for a decoder to run on.
  class Floats {
   public:
    void assign(int64_t count, float value);
    explicit operator bool() const { return data_; }
    float* values() const { return data_; }
    char* bytes() const { return reinterpret_cast<char*>(data_); }

   private:
    std::vector<float> memory_;
    float* data_ = nullptr;
  };

  struct Factor {
    int64_t tile;              // Where this tile's lie.
    int64_t start, count = 0;  // Those that `floats` holds.
    Floats floats;
  };

  const char* read(int which, int64_t start, const std::vector<int64_t>& offsets, int64_t count);
  int64_t rows_alike(int64_t first, int64_t most) const;
  void decode(char* out, const char* in, int64_t first, int64_t count);

  const Scaling& s_;
  Tile tile_{};
  Factor factors_[2];
  const int64_t most_rows_;
  std::vector<int64_t> src_at_, dst_at_;
  std::vector<char> stored_factors_;
  Floats widened_, decoded_;
};

}  // namespace interop::cpu
