// Copies that pass through a block of bounded size on their way between two memories. Values lie in
// the block densely, in the narrower of the copy's two types.
#pragma once

#include <cstdint>

#include "plan/plan.h"

namespace interop {

// The order of the values in the block.
enum class StagedOrder {
  Expanded,     // The destination's, with one value for each of its elements.
  Destination,  // The destination's, with a value that the source repeats staged once.
  Source,       // The source's, likewise.
};

// A box of a copy. Its axes are in the block's order, then come those that the block repeats along.
struct Piece {
  CopyPlan box;
  int staged_ndim;
};

// Cuts a copy, along the block's outermost axes, into pieces that each fit in `limit` bytes.
class Cutter {
 public:
  void start(const CopyPlan& plan, StagedOrder order, int64_t limit) noexcept;
  // False once all have been given.
  bool next(Piece& piece) noexcept;

 private:
  Piece whole_;
  int split_;     // The axis that is cut in runs. Those before it are walked one index at a time.
  int64_t step_;  // The length of a run.
  int64_t index_[kMaxAxes];
  bool done_;
};

// The copy of a piece into, or out of, the block at `place`. Between types of one size,
// `cast_on_entry` says which of the two converts. `half` may be the piece's own box.
void halve(const Piece& piece, char* place, bool entering, bool cast_on_entry,
           CopyPlan& half) noexcept;

}  // namespace interop
