#pragma once

// What ops of two terms share.

#include <array>
#include <string_view>

#include "ops/formula/formula.h"
#include "reprise/ops/elementwise.h"

namespace reprise::ops {

/// The checked operands of one call, of which at least one is a tensor.
class Binary {
 public:
  /// `name` is a literal.
  Binary(std::string_view name, const Term& a, const Term& b);

  [[nodiscard]] const Call& call() const { return call_; }
  /// Of a result in the shape to which both broadcast.
  [[nodiscard]] Layout layout(DType dtype) const;

 private:
  std::array<Tensor, 2> tensors_;  ///< A number's place is taken by the other operand.
  Call call_;
};

/// The gradient of `operand` from `value`, which has the shape of the op's result and is summed
/// over the axes along which `operand` was broadcast.
[[nodiscard]] Tensor gradient_of(const Call& call, Value value, const Tensor& operand,
                                 const Backward& back);

}  // namespace reprise::ops
