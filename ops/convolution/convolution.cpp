#include "ops/convolution/convolution.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "ops/reduce/reduce.h"
#include "reprise/autocast.h"
#include "reprise/ops/convolution.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

/// The libraries' kernels hold sizes and offsets in 32 bits.
constexpr std::int64_t kMaxSize = std::numeric_limits<std::int32_t>::max();

Tensor with_channels_last(const Call& call, const Tensor& x, DType dtype, SourceLine where) {
  return arranged(x, channels_last_layout(call, x.shape(), dtype), where);
}

std::vector<Tensor> convolution_gradients(const Convolution& op, const Backward& back);

Tensor solve(const Call& call, const Convolution& op, std::span<const Tensor> operands,
             const Layout& layout) {
  const auto rule = [op](const Backward& back) { return convolution_gradients(op, back); };
  return call.apply(make_op(op), operands, layout, differentiable(rule));
}

// The gradient of an input is the same convolution solved for that input's role, with the output's
// gradient in the output's place.
std::vector<Tensor> convolution_gradients(const Convolution& op, const Backward& back) {
  const Tensor& given = back.output_gradients[0];
  const Tensor g =
      with_channels_last(Call("gradient", {given}, back.where), given, given.dtype(), back.where);
  std::vector<Tensor> gradients(2);
  // The weight's gradient comes last, since the rest of the backward pass does not wait for it.
  for (const Role role : {Role::image, Role::result, Role::filter}) {
    const std::size_t index = op.input_of(role);
    if (role == op.computed || !back.wanted[index]) continue;
    const Convolution solved{.computed = role, .sweep = op.sweep};
    std::array operands{back.inputs[1 - index], back.inputs[1 - index]};
    operands[solved.input_of(op.computed)] = g;
    const Call call(role == Role::filter ? "weight_gradient" : "input_gradient", operands,
                    back.where);
    gradients[index] = solve(call, solved, operands,
                             channels_last_layout(call, back.inputs[index].shape(), g.dtype()));
  }
  return gradients;
}

// `bias` keeps its dtype, which saves a node under Autocast.
Tensor with_bias(const Tensor& y, const Tensor& bias, SourceLine where) {
  Shape shape = bias.shape();
  while (shape.rank() + 1 < y.shape().rank()) shape.push_back(1);
  const Tensor column = reshape(bias, shape, where);
  Formula formula;
  const Value sums = formula.read(y);
  return formula.evaluate(Call("bias", {y, column}, where), sums + formula.read(column), y.layout(),
                          differentiable([shape](const Backward& back) {
                            const Tensor& g = back.output_gradients[0];
                            if (!back.wanted[1]) return std::vector{g};
                            return std::vector{
                                g, sum_to(Call("bias_gradient", {g}, back.where), g, shape)};
                          }));
}

/// What a public function asks for.
struct Request {
  std::string_view name;
  int rank = 4;
  bool transposed = false;
  Sweep sweep;
  std::array<std::int64_t, 2> output_padding{};
};

Request request_of(std::string_view name, bool transposed, const Conv2dOptions& options) {
  const auto pair = [](Size2d size) { return std::array{size.height, size.width}; };
  return {.name = name,
          .transposed = transposed,
          .sweep = {.stride = pair(options.stride),
                    .padding = pair(options.padding),
                    .dilation = pair(options.dilation),
                    .groups = options.groups},
          .output_padding = pair(options.output_padding)};
}

Request request_of(std::string_view name, bool transposed, const Conv1dOptions& options) {
  return {.name = name,
          .rank = 3,
          .transposed = transposed,
          .sweep = {.stride = {1, options.stride},
                    .padding = {0, options.padding},
                    .dilation = {1, options.dilation},
                    .groups = options.groups},
          .output_padding = {0, options.output_padding}};
}

void check_options(const Call& call, const Request& request) {
  const auto require = [&](std::string_view name, std::int64_t value, std::int64_t lowest) {
    if (value >= lowest && value <= kMaxSize) return;
    call.reject(fmt::format("{} must be from {} to {}, not {}", name, lowest, kMaxSize, value));
  };
  const Sweep& sweep = request.sweep;
  require("groups", sweep.groups, 1);
  for (const std::size_t i : {0U, 1U}) {
    require("stride", sweep.stride[i], 1);
    require("padding", sweep.padding[i], 0);
    require("dilation", sweep.dilation[i], 1);
    const std::int64_t extra = request.output_padding[i];
    require("output_padding", extra, 0);
    if (extra != 0 && !request.transposed) {
      call.reject("only a transposed convolution has an output_padding");
    }
    if (extra >= std::max(sweep.stride[i], sweep.dilation[i])) {
      call.reject(
          fmt::format("output_padding must be below the stride of {} or the dilation of {}, not {}",
                      sweep.stride[i], sweep.dilation[i], extra));
    }
  }
}

void check_size(const Call& call, const Layout& layout) {
  if (std::max(layout.element_count(), std::ranges::max(layout.shape)) <= kMaxSize) return;
  call.reject(fmt::format("its operands and result have at most {} elements each, unlike {}",
                          kMaxSize, to_string(layout.shape)));
}

Shape output_shape(const Call& call, const Request& request, const Shape& x, const Shape& weight) {
  const auto reject = [&](std::string_view problem) {
    call.reject(fmt::format("{}, with an input {} and a weight {}", problem, to_string(x),
                            to_string(weight)));
  };
  if (x.rank() != request.rank || weight.rank() != request.rank) {
    reject(fmt::format("both operands must have {} axes", request.rank));
  }
  const Sweep& sweep = request.sweep;
  if (weight[0] % sweep.groups != 0) {
    reject(fmt::format("{} groups do not divide {} channels", sweep.groups, weight[0]));
  }
  const std::int64_t grouped = weight[1] * sweep.groups;
  if (const std::int64_t taken = request.transposed ? weight[0] : grouped; x[1] != taken) {
    reject(fmt::format("the input must have {} channels", taken));
  }
  Shape shape{x[0], request.transposed ? grouped : weight[0]};
  for (int axis = 2; axis < request.rank; ++axis) {
    if (x[axis] == 0 || weight[axis] == 0) reject("only the batch and the channels may be empty");
    const auto i = static_cast<std::size_t>(axis + 2 - request.rank);
    const std::int64_t reach = (weight[axis] - 1) * sweep.dilation[i] + 1 - 2 * sweep.padding[i];
    if (request.transposed) {
      shape.push_back((x[axis] - 1) * sweep.stride[i] + reach + request.output_padding[i]);
      if (shape[axis] < 1) reject("the padding leaves nothing of the result");
    } else {
      if (reach > x[axis]) reject("the dilated kernel is larger than the padded input");
      shape.push_back((x[axis] - reach) / sweep.stride[i] + 1);
    }
  }
  return shape;
}

// The libraries take only an output_padding below the stride. Each whole stride of it is one more
// row or column of the input, of zeros.
Tensor with_whole_strides(const Request& request, const Tensor& x, SourceLine where) {
  const std::int64_t rows = request.output_padding[0] / request.sweep.stride[0];
  const std::int64_t columns = request.output_padding[1] / request.sweep.stride[1];
  return rows == 0 && columns == 0 ? x : pad(x, {0, columns, 0, rows}, 0, where);
}

Tensor convolve(const Request& request, const Tensor& x, const Tensor& weight, const Tensor& bias,
                SourceLine where) {
  const Call call(request.name, {x, weight, bias.defined() ? bias : x}, where);
  for (const Tensor* operand : {&x, &weight, bias.defined() ? &bias : &x}) {
    require_floating(call, *operand);
    if (!Autocast::current()) require_same_dtype(call, x, *operand);
    if (operand->shape().rank() > 0) check_size(call, operand->layout());
  }
  check_options(call, request);
  const DType dtype = Autocast::current().value_or(x.dtype());
  const Shape shape = output_shape(call, request, x.shape(), weight.shape());
  const Layout layout = channels_last_layout(call, shape, dtype);
  check_size(call, layout);
  if (bias.defined() && bias.shape() != Shape{shape[1]}) {
    call.reject(fmt::format("a weight {} takes a bias [{}], not {}", to_string(weight.shape()),
                            shape[1], to_string(bias.shape())));
  }

  // A transposed convolution is the gradient of an ordinary one's image.
  const Convolution op{.computed = request.transposed ? Role::image : Role::result,
                       .sweep = request.sweep};
  const Tensor input = with_whole_strides(request, x, where);
  check_size(call, input.layout());
  std::array operands{input, weight};
  for (Tensor& operand : operands) operand = with_channels_last(call, operand, dtype, where);
  if (request.transposed) std::swap(operands[0], operands[1]);
  const Tensor y = solve(call, op, operands, layout);
  return bias.defined() ? with_bias(y, bias, where) : y;
}

}  // namespace

ConvolutionProblem ConvolutionProblem::of(const Convolution& op, const Signature& signature) {
  ConvolutionProblem problem{.op = op, .dtype = signature.outputs[0].dtype};
  for (const Role role : kRoles) {
    const Shape& shape =
        (role == op.computed ? signature.outputs[0] : signature.inputs[op.input_of(role)]).shape;
    problem.shapes[static_cast<std::size_t>(role)] = {shape[0], shape[1],
                                                      shape.rank() == 4 ? shape[2] : 1, shape[-1]};
  }
  return problem;
}

ConvolutionProblem::Axes ConvolutionProblem::strides(Role role) const {
  const auto [count, channels, height, width] = shape(role);
  return {height * width * channels, 1, width * channels, channels};
}

std::size_t ConvolutionProblem::bytes(Role role) const {
  return static_cast<std::size_t>(shape(role)[0] * strides(role)[0]) * size_bytes(dtype);
}

bool ConvolutionProblem::is_empty() const {
  return std::ranges::any_of(kRoles, [this](Role role) { return bytes(role) == 0; });
}

Kernel ConvolutionProblem::zeros() const {
  return {.launch = [size = bytes(op.computed)](const Launch& launch) {
    launch.stream.clear(launch.outputs[0], size);
  }};
}

std::string ConvolutionProblem::description() const {
  constexpr std::array kPasses{"data gradient", "weight gradient", "forward pass"};
  return fmt::format("the {} of {}{} * {} with stride {}, padding {} and dilation {}",
                     kPasses[static_cast<std::size_t>(op.computed)], to_string(dtype),
                     shape(Role::image), shape(Role::filter), op.sweep.stride, op.sweep.padding,
                     op.sweep.dilation);
}

double Convolution::flops(const Signature& signature) const {
  const auto problem = ConvolutionProblem::of(*this, signature);
  const std::int64_t sums = problem.shape(Role::result)[0] * problem.strides(Role::result)[0];
  return 2 * static_cast<double>(sums) * static_cast<double>(problem.strides(Role::filter)[0]);
}

}  // namespace ops

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv1dOptions& options, SourceLine where) {
  return ops::convolve(ops::request_of("conv1d", false, options), x, weight, bias, where);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options, SourceLine where) {
  return ops::convolve(ops::request_of("conv2d", false, options), x, weight, bias, where);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const Conv1dOptions& options, SourceLine where) {
  return ops::convolve(ops::request_of("conv_transpose1d", true, options), x, weight, bias, where);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const Conv2dOptions& options, SourceLine where) {
  return ops::convolve(ops::request_of("conv_transpose2d", true, options), x, weight, bias, where);
}

}  // namespace reprise
