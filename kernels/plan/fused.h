// Plans for copies that do more in their one pass: look rows up in an index, read packed values, or
// apply a scale and an offset. Both devices execute the same plans.
//
// Whatever is not noexcept here may throw std::bad_alloc.
#pragma once

#include <cstdint>
#include <vector>

#include "element/role.h"
#include "plan/index.h"
#include "plan/plan.h"

namespace interop {

// Offsets and strides count bytes, or for a packed source, values.
struct Operand {
  char* data = nullptr;  // Null for a factor that is left out.
  int64_t start = 0;
  // Along the indexed axis.
  Index index;
  int64_t phase = 0, block = 1;
  // For a factor.
  Scalar type{};
  bool on_host = false;

  bool is_regular() const noexcept { return !index.data && block == 1; }

  // How many strides along the indexed axis its i-th element lies.
  int64_t position(int64_t i) const noexcept {
    const int64_t at = phase + (index.data ? index[i] : i);
    return block > 1 ? at / block : at;
  }
};

struct FusedAxis {
  int64_t size;
  int64_t stride[kRoles];
  bool indexed;  // At most one is.
};

// A scaled value is float32(value) * (float32(scale) * multiplier) + float32(offset), rounded after
// each step, and then cast to the destination's type.
struct FusedOperands {
  Conversion conversion{};
  int packed_bits = 0;  // Zero unless the source is packed.
  bool scaled = false;
  float multiplier = 1;
  Operand operand[kRoles];
};

// No two destination elements share a byte, even by way of the index, and none meets an operand
// that is read. Along an axis that is not indexed, one stride of a factor covers `block` elements,
// of which the first `phase` lie before the start.
struct FusedRequest : FusedOperands {
  int ndim = 0;
  FusedAxis axes[kMaxAxes];
  int64_t block[kMaxAxes], phase[kMaxAxes];
};

// Axes are sorted by falling destination stride, and there is at least one. None is empty.
struct FusedPlan : FusedOperands {
  int ndim = 0;
  FusedAxis axes[kFusedAxes];

  int64_t count() const noexcept;
};

struct FusedBatch {
  std::vector<FusedPlan> plans;
};

// Whole blocks become axes of their own, so a request with short blocks at its edges, or with a
// great many axes, gives several plans.
void add_request(const FusedRequest& request, FusedBatch& batch);

// The addresses that one side may touch: the lowest, and one past the highest.
void find_bounds(const FusedPlan& plan, Role role, uintptr_t& begin, uintptr_t& end) noexcept;

// The axis along which an operand steps least without standing still, or else the last.
int tightest_axis(const FusedPlan& plan, Role role) noexcept;

// Whether a packed source is dense along `axis`, in runs that begin and end between bytes.
bool runs_in_whole_bytes(const FusedPlan& plan, int axis) noexcept;

// Cuts a plan into boxes of one shape, which are short at its far edges. They start as one element.
class Boxes {
 public:
  explicit Boxes(const FusedPlan& plan) noexcept;

  // Enlarges them to at most `limit` elements, first along the axes where `role` steps least.
  // With `thin`, they keep to one position of the indexed axis.
  void grow(Role role, int64_t limit, bool thin = false) noexcept;

  int64_t count() const noexcept;
  void get(int64_t number, FusedPlan& box) const noexcept;

 private:
  const FusedPlan* plan_;
  int64_t shape_[kFusedAxes];
};

// Where in its pass a plan is split in two: at the values as they are stored, or at the results.
enum class Seam { Stored, Result };

// The two halves of a plan whose values pass through a block, densely, in the order of one side.
// `first` writes the block at `written`, and `second` reads it at `read`. Returns the block's size.
int64_t split(const FusedPlan& plan, Seam seam, Role order, char* written, char* read,
              FusedPlan& first, FusedPlan& second) noexcept;

// False unless the plan is an ordinary copy.
bool as_copy_plan(const FusedPlan& plan, CopyPlan& copy) noexcept;

}  // namespace interop
