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

  // Keeps only the first `count` items.
  void truncate(size_t count) noexcept { items_.resize(count); }

  // Joins consecutive items that continue or interleave each other on both sides, and drops those
  // that copy nothing. No two items may conflict.
  void merge_neighbours();

 private:
  bool is_last_form(const CopyPlan& plan) const noexcept;
  Item item_for(const CopyPlan& plan);  // It adds the plan's form, unless that is the last one.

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

// Marks each item whose destination may share a byte with any other operand, its own source
// included, or whose source may share one with a destination. The rest can run in any order, or at
// once. Views that interleave regularly, such as columns or tiles, are told apart. O(n log n).
std::vector<bool> find_conflicts(const Batch& batch);

}  // namespace interop
