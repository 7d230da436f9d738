#include "ops/matmul/matmul.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "ops/elementwise/copy.h"
#include "ops/kernel/operands.h"
#include "ops/reduce/reduce.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/matmul.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

/// The libraries' kernels hold sizes and leading dimensions in 32 bits.
constexpr std::int64_t kMaxSize = std::numeric_limits<std::int32_t>::max();

std::optional<Matrix> as_matrix(const Layout& layout) {
  for (const int inner : {1, 0}) {
    const int outer = 1 - inner;
    const std::int64_t length = layout.shape[inner];
    // The stride of an axis of size 1 means nothing.
    const std::int64_t leading = layout.shape[outer] == 1 ? length : layout.strides[outer];
    if ((length == 1 || layout.strides[inner] == 1) && leading >= length && leading <= kMaxSize) {
      return Matrix{.by_columns = inner == 0, .leading = leading};
    }
  }
  return std::nullopt;
}

Tensor dense_copy(const Call& call, const Tensor& x) {
  Label label = call.label();
  label.name += "/copy";
  return copy(Call("copy", call.device(), std::move(label)), x, x.dtype());
}

Tensor for_library(const Call& call, const Tensor& x) {
  return x.layout().element_count() == 0 || as_matrix(x.layout()) ? x : dense_copy(call, x);
}

std::vector<Tensor> product_gradients(const Backward& back);

Tensor multiply(const Call& call, const Tensor& a, const Tensor& b, const Tensor& bias,
                const Shape& shape) {
  if (std::max({a.shape()[0], a.shape()[1], b.shape()[1]}) > kMaxSize) {
    call.reject(fmt::format("a matrix has at most {} rows and columns, not {} × {}", kMaxSize,
                            to_string(a.shape()), to_string(b.shape())));
  }
  const Layout layout = dense_layout(call, shape, a.dtype());
  if (a.shape()[1] == 0) {
    Formula formula;
    formula.add_input(a);
    formula.add_input(b);
    const Value value = bias.defined() ? formula.read(bias) : formula.real(0);
    return formula.evaluate(call, value, layout, product_gradients);
  }
  std::vector inputs{for_library(call, a), for_library(call, b)};
  if (bias.defined()) inputs.push_back(bias.layout().is_dense() ? bias : dense_copy(call, bias));
  return call.apply(make_op(Matmul{}), inputs, layout, product_gradients);
}

// `left` × `right`, by columns if `operand` is. The gradient of a transposed weight is then dense
// once it is transposed back.
Tensor gradient_like(const Tensor& operand, std::string_view name, const Tensor& left,
                     const Tensor& right, SourceLine where) {
  const Call call(name, {left, right}, where);
  const Shape& shape = operand.shape();
  if (!as_matrix(operand.layout()).value_or(Matrix{}).by_columns) {
    return multiply(call, left, right, {}, shape);
  }
  const auto flip = [&](const Tensor& x) { return transpose(x, 0, 1, where); };
  return flip(multiply(call, flip(right), flip(left), {}, {shape[1], shape[0]}));
}

std::vector<Tensor> product_gradients(const Backward& back) {
  const Tensor& a = back.inputs[0];
  const Tensor& b = back.inputs[1];
  Tensor g = back.output_gradients[0];
  if (g.shape().rank() != 2) g = reshape(g, {a.shape()[0], b.shape()[1]}, back.where);
  g = for_library(Call("gradient", {g}, back.where), g);

  // The input's gradient comes first, since the rest of the backward pass waits for it alone.
  std::vector<Tensor> gradients(back.inputs.size());
  if (back.wanted[0]) {
    gradients[0] =
        gradient_like(a, "input_gradient", g, transpose(b, 0, 1, back.where), back.where);
  }
  if (back.wanted[1]) {
    gradients[1] =
        gradient_like(b, "weight_gradient", transpose(a, 0, 1, back.where), g, back.where);
  }
  if (gradients.size() == 3 && back.wanted[2]) {
    gradients[2] = sum_to(Call("bias_gradient", {g}, back.where), g, back.inputs[2].shape());
  }
  return gradients;
}

}  // namespace

Product Product::of(const Signature& signature) {
  const Layout& left = signature.inputs[0];
  const Layout& right = signature.inputs[1];
  return {.dtype = left.dtype,
          .m = left.shape[0],
          .n = right.shape[1],
          .k = left.shape[1],
          .a = as_matrix(left).value(),
          .b = as_matrix(right).value(),
          .bias = signature.inputs.size() == 3,
          .aligned = signature.aligned};
}

std::shared_ptr<const graph::Operation> Matmul::followed_by(const graph::Operation& next) const {
  const auto* const elementwise = dynamic_cast<const OpOf<Elementwise>*>(&next);
  if (relu || elementwise == nullptr || !elementwise->settings().is_relu()) return nullptr;
  return make_op(Matmul{.relu = true});
}

double Matmul::flops(const Signature& signature) {
  return 2 * static_cast<double>(signature.outputs[0].element_count()) *
         static_cast<double>(signature.inputs[0].shape[1]);
}

Kernel with_separate_relu(Kernel product, const Device& device, const Signature& signature) {
  Kernel relu = kernel_for(
      Elementwise::relu(signature.outputs[0].dtype), device,
      {.inputs = signature.outputs, .outputs = signature.outputs, .aligned = signature.aligned});
  product.launch = [first = std::move(product.launch),
                    second = std::move(relu.launch)](const Launch& launch) {
    first(launch);
    second({.stream = launch.stream, .inputs = launch.outputs, .outputs = launch.outputs});
  };
  return product;
}

}  // namespace ops

Tensor matmul(const Tensor& a, const Tensor& b, SourceLine where) {
  const ops::Call call("matmul", {a, b}, where);
  ops::require_floating(call, a);
  ops::require_same_dtype(call, a, b);
  const auto reject = [&](std::string_view problem) {
    call.reject(fmt::format("{}, {} × {}", problem, to_string(a.shape()), to_string(b.shape())));
  };
  if (a.shape().rank() != 2 || b.shape().rank() != 2) reject("both operands must have two axes");
  if (a.shape()[1] != b.shape()[0]) reject("inner sizes differ");
  return ops::multiply(call, a, b, {}, {a.shape()[0], b.shape()[1]});
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, SourceLine where) {
  const ops::Call call("linear", {x, weight, bias.defined() ? bias : x}, where);
  ops::require_floating(call, x);
  ops::require_same_dtype(call, x, weight);
  if (x.shape().rank() == 0 || weight.shape().rank() != 2 || x.shape()[-1] != weight.shape()[1]) {
    call.reject(fmt::format("it takes an input [..., in] and a weight [out, in], not {} and {}",
                            to_string(x.shape()), to_string(weight.shape())));
  }
  if (bias.defined()) {
    ops::require_same_dtype(call, x, bias);
    if (bias.shape() != Shape{weight.shape()[0]}) {
      call.reject(fmt::format("a weight {} takes a bias [{}], not {}", to_string(weight.shape()),
                              weight.shape()[0], to_string(bias.shape())));
    }
  }
  Shape shape = x.shape();
  shape[-1] = weight.shape()[0];
  std::int64_t rows = 1;
  for (int axis = 0; axis + 1 < shape.rank(); ++axis) rows *= shape[axis];
  const Tensor matrix = shape.rank() == 2 ? x : reshape(x, {rows, x.shape()[-1]}, where);
  return ops::multiply(call, matrix, transpose(weight, 0, 1, where), bias, shape);
}

}  // namespace reprise
