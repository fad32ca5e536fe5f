// Many copy plans, stored compactly. Both devices execute the same batch.
//
// Whatever is not noexcept here may throw std::bad_alloc.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/plan.h"

namespace interop {

class Batch {
 public:
  // A plan without its pointers. Consecutive items that are alike share one.
  struct Form {
    CopyKind kind;
    Conversion conversion;
    int ndim;
    int source_axis;
    int64_t count;
    size_t first_axis;
  };

  struct Item {
    char* dst;
    const char* src;
    size_t form;
  };

  void reserve(size_t count) { items_.reserve(count); }
  void add(const CopyPlan& plan);

  const std::vector<Item>& items() const noexcept { return items_; }
  const Form& form_of(const Item& item) const noexcept { return forms_[item.form]; }
  const Axis* axes_of(const Form& form) const noexcept { return axes_.data() + form.first_axis; }
  void expand(const Item& item, CopyPlan& plan) const noexcept;

  // Drops the items that are marked.
  void remove(const std::vector<bool>& marked) noexcept;

  // Joins consecutive items that continue or interleave each other on both sides, and drops those
  // that copy nothing. No two items may conflict.
  void merge_neighbours();

 private:
  bool is_last_form(const CopyPlan& plan) const noexcept;

  std::vector<Item> items_;
  std::vector<Form> forms_;
  std::vector<Axis> axes_;
};

// Bytes read plus bytes written.
inline int64_t traffic_of(const Batch::Form& form) noexcept {
  return form.count * (size_of(form.conversion.source) + size_of(form.conversion.destination));
}

// Offsets from a side's first element: the lowest, and one past the highest.
struct Reach {
  int64_t begin, end;
};

Reach reach_of(const Batch& batch, const Batch::Item& item, bool destination) noexcept;

// A run of a batch's items, laid end to end in a block on their way between two memories. Each lies
// there densely, in its narrower type.
struct Staging {
  size_t first, end;
  int64_t bytes;
};

// Cuts up the items that would take more than `limit` bytes of a block, a multiple of 16, and drops
// those that copy nothing. The functions below take only such a batch.
void cut_to_fit(Batch& batch, int64_t limit);

// The items from `first` on that fit in `limit` bytes, and at least one.
Staging next_staging(const Batch& batch, size_t first, int64_t limit) noexcept;

// Adds the copies into, or out of, a block at `block`, which is aligned to 16 bytes. Between types
// of one size, `cast_on_entry` says which of the two converts.
void add_staged(const Batch& batch, const Staging& staging, char* block, bool entering,
                bool cast_on_entry, Batch& copies);

// Marks each item whose destination may share a byte with any other operand, its own source
// included, or whose source may share one with a destination. The rest can run in any order, or at
// once. Views that interleave regularly, such as columns or tiles, are told apart. O(n log n).
std::vector<bool> find_conflicts(const Batch& batch);

}  // namespace interop
