#pragma once

#include "record/issue.h"

namespace reprise::ops {

/// The gradient of one value, as its parts arrive. A part for a region of the value costs the size
/// of that region, so a loop over the slices of a tensor takes linear time.
class GradientSum {
 public:
  /// Undefined until there is a part.
  [[nodiscard]] const Tensor& value() const { return value_; }

  [[nodiscard]] bool has_own_buffer() const { return is_own_; }

  void add(const Tensor& part, SourceLine where);

  // In these, `whole` is the value and has distinct elements, and `region` is a view of it.

  /// Adds `part`, which has the shape of `region`.
  void add_at(const Tensor& whole, const Tensor& region, Tensor part, SourceLine where);
  /// Returns the gradient of `region`. If the rest is still needed, it leaves zeros there.
  [[nodiscard]] Tensor take(const Tensor& whole, const Tensor& region, bool keeps_rest,
                            SourceLine where);

  /// The same gradient, which is copied before it is written.
  [[nodiscard]] GradientSum shared() const;
  void add(GradientSum other, SourceLine where);

 private:
  [[nodiscard]] Tensor own_region(const Tensor& whole, const Tensor& region, SourceLine where);

  Tensor value_;
  bool is_own_ = false;  // It is laid out as the value is, and nothing else reads it.
};

}  // namespace reprise::ops
