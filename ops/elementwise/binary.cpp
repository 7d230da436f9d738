#include "ops/elementwise/binary.h"

#include "ops/base/broadcast_gradient.h"
#include "ops/base/operands.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

std::array<Tensor, 2> tensors_of(std::string_view name, const Term& a, const Term& b) {
  if (a.is_number() && b.is_number()) {
    throw InvalidArgument(describe(name, scoped_label(name, a.where())) +
                          ": one operand must be a tensor");
  }
  return {(a.is_number() ? b : a).tensor(), (b.is_number() ? a : b).tensor()};
}

}  // namespace

Binary::Binary(std::string_view name, const Term& a, const Term& b)
    : tensors_(tensors_of(name, a, b)), call_(name, tensors_, a.where()) {}

Layout Binary::layout(DType dtype) const {
  const Shape shape = joint_shape(call_, tensors_[0].shape(), tensors_[1].shape());
  return layout_like(call_, tensors_, shape, dtype);
}

Tensor gradient_of(const Call& call, Value value, const Tensor& operand, const Backward& back) {
  Layout layout = back.outputs[0].layout();
  // Terms of a sum keep the result's precision. Without one, this saves a cast.
  if (operand.layout().element_count() == layout.element_count()) layout.dtype = operand.dtype();
  return sum_to(call, value.formula->evaluate(call, value, layout), operand.shape());
}

}  // namespace reprise::ops
