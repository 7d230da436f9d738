// Adds an op with a gradient to Reprise from outside, with kernels of its own. It checks the
// gradient against finite differences, and replay against eager work.
//
// Usage: custom-op [DEVICE]

#include <algorithm>
#include <cmath>
#include <exception>
#include <iostream>
#include <span>
#include <vector>

#include "reprise/reprise.h"
#include "snake.h"

namespace {

using reprise::BackwardArguments;
using reprise::Context;
using reprise::Device;
using reprise::Tensor;

bool on_gpu(const Tensor& tensor) {
  return tensor.device().id().kind == reprise::DeviceKind::cuda;
}

snake::Operands operands(const Context& context, const Tensor& x, const Tensor& a) {
  return {.x = context.read(x),
          .a = context.read(a),
          .count = x.layout().element_count(),
          .columns = a.layout().element_count()};
}

std::vector<Tensor> forward(std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  const Tensor& a = inputs[1];
  const Tensor y = x.device().empty(x.shape());
  const auto launch = [x, a, y](Context& context) {
    if constexpr (REPRISE_CUDA != 0) {
      if (on_gpu(x)) {
        snake::forward_on_gpu(operands(context, x, a), context.write(y), context);
        return;
      }
    }
    snake::forward_on_cpu(operands(context, x, a), context.write(y));
  };
  x.device().exec("forward", {.reads = {x, a}, .writes = {y}, .capturable = true}, launch);
  return {y};
}

std::vector<Tensor> backward(const BackwardArguments& arguments) {
  const Tensor& x = arguments.inputs[0];
  const Tensor& a = arguments.inputs[1];
  const Tensor& dy = arguments.output_gradients[0];
  const Tensor dx = x.device().empty(x.shape());
  const Tensor terms = x.device().empty(x.shape());
  const auto launch = [x, a, dy, dx, terms](Context& context) {
    const snake::Gradients gradients{
        .y = context.read(dy), .x = context.write(dx), .a_terms = context.write(terms)};
    if constexpr (REPRISE_CUDA != 0) {
      if (on_gpu(x)) {
        snake::backward_on_gpu(operands(context, x, a), gradients, context);
        return;
      }
    }
    snake::backward_on_cpu(operands(context, x, a), gradients);
  };
  x.device().exec("backward", {.reads = {x, a, dy}, .writes = {dx, terms}, .capturable = true},
                  launch);
  // Kernels and built-in ops mix freely.
  return {dx, arguments.wanted[1] ? reprise::sum(terms, {.axes = {0}}) : Tensor()};
}

/// The new op, for a dense float32 matrix `x` and a frequency `a` for each of its columns.
Tensor snake_activation(const Tensor& x, const Tensor& a,
                        reprise::SourceLine where = reprise::SourceLine::current()) {
  if (x.shape().rank() != 2 || a.shape() != reprise::Shape{x.shape()[1]} ||
      !x.layout().is_dense() || !a.layout().is_dense()) {
    throw reprise::InvalidArgument("snake takes a dense matrix and one frequency for each column");
  }
  return reprise::custom_op("snake", {x, a}, forward, backward, where)[0];
}

Tensor loss_of(const Tensor& x, const Tensor& a) {
  const Tensor y = snake_activation(x, a);
  return reprise::mean(y * y);
}

std::vector<Tensor> loss_gradients(const Tensor& x, const Tensor& a) {
  const std::vector targets{reprise::track_gradient(x), reprise::track_gradient(a)};
  return reprise::gradients(loss_of(targets[0], targets[1]), targets);
}

/// Whether `gradient` is that of the loss for `operand`, which is `x` or `a`.
bool matches_differences(const Tensor& x, const Tensor& a, const Tensor& operand,
                         const Tensor& gradient) {
  constexpr float kStep = 1e-2F;
  constexpr float kTolerance = 5e-4F;
  const std::vector<float> values = operand.to_vector();
  const std::vector<float> slopes = gradient.to_vector();
  bool matches = true;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto loss_after = [&](float change) {
      std::vector<float> moved = values;
      moved[i] += change;
      operand.upload(moved);
      return loss_of(x, a).item();
    };
    const float difference = (loss_after(kStep) - loss_after(-kStep)) / (2 * kStep);
    matches = matches && std::abs(difference - slopes[i]) <= kTolerance;
  }
  operand.upload(values);
  return matches;
}

bool check(const Device& device) {
  const Tensor x = device.tensor(std::vector{-1.5F, -0.8F, 0.1F, 0.4F, 0.9F, 1.3F}, {2, 3});
  const Tensor a = device.tensor(std::vector{0.7F, 1.2F, 2.0F}, {3});
  const std::vector<Tensor> eager = loss_gradients(x, a);
  const bool right =
      matches_differences(x, a, x, eager[0]) && matches_differences(x, a, a, eager[1]);

  reprise::Program program = device.record(loss_gradients);
  const bool same = std::ranges::equal(
      program.run({x, a}), eager,
      [](const Tensor& p, const Tensor& q) { return p.to_vector() == q.to_vector(); });

  std::cout << program.plan({x, a}).text() << '\n'
            << "The gradients " << (right ? "match" : "DO NOT match") << " finite differences.\n"
            << "Replay " << (same ? "matches" : "DOES NOT match") << " eager work.\n";
  return right && same;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return check(Device::open(argc > 1 ? argv[1] : "auto")) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "custom-op: " << error.what() << '\n';
    return 1;
  }
}
