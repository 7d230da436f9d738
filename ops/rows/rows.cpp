#include "ops/rows/rows.h"

#include <array>

#include "base/layout.h"
#include "ops/kernel/operands.h"
#include "ops/kernel/precision.h"
#include "reprise/ops/reductions.h"

namespace reprise {
namespace ops {
namespace {

int axis_of(const Call& call, const Tensor& x, int axis) {
  return call.guard([&] { return resolve_axis(axis, x.shape()); });
}

double count_inputs(const Signature& signature) {
  return static_cast<double>(signature.inputs[0].element_count());
}

Tensor normalize(const Call& call, const Tensor& x, int axis, bool logarithm) {
  require_floating(call, x);
  const Softmax op{.axis = axis_of(call, x, axis), .logarithm = logarithm};
  const auto rule = [op](const Backward& back) {
    const std::array inputs{back.outputs[0], back.output_gradients[0]};
    const SoftmaxGradient gradient{.axis = op.axis, .logarithm = op.logarithm};
    const Layout layout = Layout::dense(back.inputs[0].shape(), back.inputs[0].dtype());
    return std::vector{
        Call("gradient", inputs, back.where).apply(make_op(gradient), inputs, layout)};
  };
  return call.apply(make_op(op), {&x, 1}, dense_layout(call, x.shape(), widened(x.dtype())), rule);
}

}  // namespace

RowLayout RowLayout::of(const Layout& layout, int axis) {
  Shape others = layout.shape;
  others[axis] = 1;
  return {.starts = collapse(others, {&layout.strides, 1}).front(),
          .length = layout.shape[axis],
          .stride = layout.strides[axis]};
}

bool RowLayout::divides_into_packs(int width) const {
  return stride == 1 && length % width == 0 && starts.inner_stride() % width == 0 &&
         starts.runs_start_at_multiples_of(width);
}

bool RowLayout::interleaved() const {
  return starts.count > 1 && starts.inner_stride() < stride;
}

// For each logit: a comparison, a subtraction, an exponential, an addition and a division.
double Softmax::flops(const Signature& signature) {
  return 5 * count_inputs(signature);
}

double SoftmaxGradient::flops(const Signature& signature) {
  return 4 * count_inputs(signature);
}

}  // namespace ops

Tensor softmax(const Tensor& x, int axis, SourceLine where) {
  return ops::normalize(ops::Call("softmax", {x}, where), x, axis, false);
}

Tensor log_softmax(const Tensor& x, int axis, SourceLine where) {
  return ops::normalize(ops::Call("log_softmax", {x}, where), x, axis, true);
}

}  // namespace reprise
