#include "ops/matmul/matmul.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "base/layout.h"
#include "device/device_state.h"
#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/copy.h"
#include "ops/reduce/reduce.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/matmul.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

/// The libraries' kernels hold sizes and leading dimensions in 32 bits.
constexpr std::int64_t kMaxSize = std::numeric_limits<std::int32_t>::max();

std::int64_t batch_of(const Shape& shape) {
  return shape.rank() == 3 ? shape[0] : 1;
}

std::optional<Matrix> as_matrix(const Layout& layout) {
  const std::int64_t batch = batch_of(layout.shape);
  const std::int64_t step = batch == 1 ? 0 : layout.strides[0];
  for (const int inner : {-1, -2}) {
    const int outer = -3 - inner;
    const std::int64_t length = layout.shape[inner];
    // The stride of an axis of size 1 means nothing.
    const std::int64_t leading = layout.shape[outer] == 1 ? length : layout.strides[outer];
    // oneDNN takes matrices that follow each other or are interleaved, but none that overlap.
    const bool apart = step == 0 || step >= leading * layout.shape[outer] ||
                       (step >= length && leading >= step * batch);
    if ((length == 1 || layout.strides[inner] == 1) && leading >= length && leading <= kMaxSize &&
        apart) {
      return Matrix{.by_columns = inner == -2, .leading = leading, .batch_stride = step};
    }
  }
  return std::nullopt;
}

bool is_repeated(const Tensor& x) {
  return batch_of(x.shape()) > 1 && x.layout().strides[0] == 0;
}

Tensor dense_copy(const Call& call, const Tensor& x) {
  Label label = call.label();
  label.name += "/copy";
  return copy(Call("copy", call.device(), std::move(label)), x, x.dtype());
}

// cuBLASLt's fastest kernels hold a leading dimension in 32 bits as bytes. A copy shortens it,
// unless a row is that long.
bool has_far_rows(const Layout& layout, const Matrix& matrix) {
  return matrix.leading > layout.shape[matrix.by_columns ? -2 : -1] &&
         matrix.leading > kMaxSize / static_cast<std::int64_t>(size_bytes(layout.dtype));
}

Tensor for_library(const Call& call, const Tensor& x) {
  if (x.layout().element_count() == 0) return x;
  const std::optional<Matrix> matrix = as_matrix(x.layout());
  return matrix && !has_far_rows(x.layout(), *matrix) ? x : dense_copy(call, x);
}

Tensor shaped(const Tensor& x, const Shape& shape, SourceLine where) {
  return x.shape() == shape ? x : reshape(x, shape, where);
}

// All axes of `shape` but its last `count`.
Shape without_last(const Shape& shape, int count) {
  return Shape(std::span(shape.begin(), std::max(shape.rank() - count, 0)));
}

Tensor as_rows(const Tensor& x, SourceLine where) {
  const std::int64_t rows = Layout::dense(without_last(x.shape(), 1)).element_count();
  return shaped(x, {rows, x.shape()[-1]}, where);
}

// As [matrices, rows, columns], once its leading axes are broadcast to `batch`.
Tensor as_batch(const Call& call, const Tensor& x, const Shape& batch) {
  const SourceLine where = call.label().where;
  const std::int64_t count = dense_layout(call, batch, x.dtype()).element_count();
  Shape whole = batch;
  whole.push_back(x.shape()[-2]);
  whole.push_back(x.shape()[-1]);
  return shaped(x.shape() == whole ? x : broadcast_to(x, whole, where),
                {count, whole[-2], whole[-1]}, where);
}

std::vector<Tensor> matmul_gradients(const Backward& back);

Tensor multiply(const Call& call, const Tensor& a, const Tensor& b, const Tensor& bias,
                const Shape& shape) {
  if (std::max({a.shape()[-2], a.shape()[-1], b.shape()[-1]}) > kMaxSize) {
    call.reject(fmt::format("a matrix has at most {} rows and columns, not {} × {}", kMaxSize,
                            to_string(a.shape()), to_string(b.shape())));
  }
  if (batch_of(a.shape()) > kMaxSize) {
    call.reject(fmt::format("a batch has at most {} matrices, not {}", kMaxSize, a.shape()[0]));
  }
  const Layout layout = dense_layout(call, shape, a.dtype());
  if (a.shape()[-1] == 0) {
    Formula formula;
    formula.add_input(a);
    formula.add_input(b);
    const Value value = bias.defined() ? formula.read(bias) : formula.real(0);
    return formula.evaluate(call, value, layout, differentiable(matmul_gradients));
  }
  std::vector inputs{for_library(call, a), for_library(call, b)};
  // oneDNN takes the size of the batch from an operand that is not repeated.
  if (is_repeated(inputs[0]) && is_repeated(inputs[1])) inputs[0] = dense_copy(call, a);
  if (bias.defined()) inputs.push_back(bias.layout().is_dense() ? bias : dense_copy(call, bias));
  return call.apply(make_op(Matmul{}), inputs, layout, differentiable(matmul_gradients));
}

// `left` × `right`, by columns if `operand` is. The gradient of a transposed weight is then dense
// once it is transposed back.
Tensor gradient_like(const Tensor& operand, std::string_view name, const Tensor& left,
                     const Tensor& right, SourceLine where) {
  const Call call(name, {left, right}, where);
  Shape shape = operand.shape();
  if (!as_matrix(operand.layout()).value_or(Matrix{}).by_columns) {
    return multiply(call, left, right, {}, shape);
  }
  const auto flip = [&](const Tensor& x) { return transpose(x, -2, -1, where); };
  std::swap(shape[-2], shape[-1]);
  return flip(multiply(call, flip(right), flip(left), {}, shape));
}

std::vector<Tensor> matmul_gradients(const Backward& back) {
  const Tensor& a = back.inputs[0];
  const Tensor& b = back.inputs[1];
  Tensor g = back.output_gradients[0];
  Shape shape = a.shape();
  shape[-1] = b.shape()[-1];
  g = shaped(g, shape, back.where);
  g = for_library(Call("gradient", {g}, back.where), g);

  // The input's gradient comes first, since the rest of the backward pass waits for it alone.
  std::vector<Tensor> gradients(back.inputs.size());
  if (back.wanted[0]) {
    gradients[0] =
        gradient_like(a, "input_gradient", g, transpose(b, -2, -1, back.where), back.where);
  }
  if (back.wanted[1]) {
    gradients[1] =
        gradient_like(b, "weight_gradient", transpose(a, -2, -1, back.where), g, back.where);
  }
  if (gradients.size() == 3 && back.wanted[2]) {
    gradients[2] = sum_to(Call("bias_gradient", {g}, back.where), g, back.inputs[2].shape());
  }
  return gradients;
}

Tensor general_matmul(const Call& call, const Tensor& a, const Tensor& b) {
  require_floating(call, a);
  require_same_dtype(call, a, b);
  const auto reject = [&](std::string_view problem) {
    call.reject(fmt::format("{}, {} × {}", problem, to_string(a.shape()), to_string(b.shape())));
  };
  if (a.shape().rank() == 0 || b.shape().rank() == 0) reject("both operands must have an axis");
  const bool has_rows = a.shape().rank() > 1;
  const bool has_columns = b.shape().rank() > 1;
  const std::int64_t k = a.shape()[-1];
  if (k != b.shape()[has_columns ? -2 : -1]) reject("inner sizes differ");
  const Shape batch = joint_shape(call, without_last(a.shape(), 2), without_last(b.shape(), 2));
  Shape shape = batch;
  if (has_rows) shape.push_back(a.shape()[-2]);
  if (has_columns) shape.push_back(b.shape()[-1]);

  const SourceLine where = call.label().where;
  // With one right matrix the batch is just more rows, and that matrix's gradient is one matmul.
  if (const Shape own = without_last(b.shape(), 2); std::ranges::count(own, 1) == own.rank()) {
    const Tensor rows = as_rows(a, where);
    return multiply(call, rows, shaped(b, {k, has_columns ? shape[-1] : 1}, where), {}, shape);
  }
  const Tensor left = as_batch(call, has_rows ? a : as_rows(a, where), batch);
  return multiply(call, left, as_batch(call, b, batch), {}, shape);
}

Tensor layer_product(const Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  require_floating(call, x);
  require_same_dtype(call, x, weight);
  if (x.shape().rank() == 0 || weight.shape().rank() != 2 || x.shape()[-1] != weight.shape()[1]) {
    call.reject(fmt::format("it takes an input [..., in] and a weight [out, in], not {} and {}",
                            to_string(x.shape()), to_string(weight.shape())));
  }
  if (bias.defined()) {
    require_same_dtype(call, x, bias);
    if (bias.shape() != Shape{weight.shape()[0]}) {
      call.reject(fmt::format("a weight {} takes a bias [{}], not {}", to_string(weight.shape()),
                              weight.shape()[0], to_string(bias.shape())));
    }
  }
  Shape shape = x.shape();
  shape[-1] = weight.shape()[0];
  const SourceLine where = call.label().where;
  return multiply(call, as_rows(x, where), transpose(weight, 0, 1, where), bias, shape);
}

}  // namespace

MatmulProblem MatmulProblem::of(const Signature& signature) {
  const Layout& left = signature.inputs[0];
  const Layout& right = signature.inputs[1];
  return {.dtype = left.dtype,
          .result_dtype = signature.outputs[0].dtype,
          .batch = batch_of(left.shape),
          .m = left.shape[-2],
          .n = right.shape[-1],
          .k = left.shape[-1],
          .a = as_matrix(left).value(),
          .b = as_matrix(right).value(),
          .bias = signature.inputs.size() == 3,
          .aligned = signature.aligned};
}

// The libraries' algorithms, and so the order of the sums, follow the strides.
bool Matmul::takes(const Device& device, const Signature& signature) {
  const auto suits = [](const Layout& layout) {
    const std::optional<Matrix> matrix = as_matrix(layout);
    return matrix && !has_far_rows(layout, *matrix) &&
           (batch_of(layout.shape) == 1 || matrix->batch_stride != 0);
  };
  return !device.impl().deterministic() && suits(signature.inputs[0]) &&
         suits(signature.inputs[1]) &&
         (signature.inputs.size() == 2 || signature.inputs[2].is_dense()) &&
         signature.outputs[0].is_dense();
}

bool gains_from_padding(const Device& device, const MatmulProblem& p) {
  // Unaligned kernels are a few times slower, and so take longer than the copies from about this
  // many multiplications for each element of the operands.
  constexpr double kLeastIntensity = 32;
  constexpr double kLeastMultiplications = 0x1p29;
  constexpr std::int64_t kLongest = std::numeric_limits<std::int32_t>::max() / 8;
  const auto m = static_cast<double>(p.m);
  const auto n = static_cast<double>(p.n);
  const auto k = static_cast<double>(p.k);
  return (p.dtype != DType::float32 || device.impl().tf32()) &&
         std::max({p.m, p.n, p.k}) <= kLongest &&
         static_cast<double>(p.batch) * m * n * k >= kLeastMultiplications &&
         m * n * k >= kLeastIntensity * (m * k + k * n + m * n);
}

std::array<std::int64_t, 3> padded_sizes(const MatmulProblem& p) {
  const auto pack = static_cast<std::int64_t>(runtime::kOperandAlignment / size_bytes(p.dtype));
  const auto padded = [&](std::int64_t count, bool is_inner) {
    return is_inner ? divide_up(count, pack) * pack : count;
  };
  return {padded(p.m, p.a.by_columns), padded(p.n, true),
          padded(p.k, !p.a.by_columns || p.b.by_columns)};
}

double Matmul::flops(const Signature& signature) {
  return 2 * static_cast<double>(signature.outputs[0].element_count()) *
         static_cast<double>(signature.inputs[0].shape[-1]);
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
  const Tensor left = ops::narrowed(a, where);
  return ops::general_matmul(call, left, ops::narrowed(b, where));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, SourceLine where) {
  const ops::Call call("linear", {x, weight, bias.defined() ? bias : x}, where);
  const Tensor input = ops::narrowed(x, where);
  const Tensor matrix = ops::narrowed(weight, where);
  return ops::layer_product(call, input, matrix,
                            bias.defined() ? ops::narrowed(bias, where) : bias);
}

}  // namespace reprise
