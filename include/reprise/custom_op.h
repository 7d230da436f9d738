#pragma once

// An op of your own, with a gradient:
//
//   Tensor reverse_gradient(const Tensor& x) {
//     return custom_op(
//         "reverse_gradient", {x},
//         [](std::span<const Tensor> inputs) { return std::vector{inputs[0]}; },
//         [](const BackwardArguments& b) { return std::vector{-b.output_gradients[0]}; })[0];
//   }

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "reprise/scope.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// One call of a custom op, as its gradient sees it. These tensors carry no history.
struct BackwardArguments {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  /// For each output, a dense tensor of its shape and dtype: zeros if the loss does not depend on
  /// it. It is undefined for an output that is not floating. It may be shared, so do not write it.
  std::vector<Tensor> output_gradients;
  /// For each input, whether its gradient is wanted.
  std::vector<bool> wanted;
};

/// Computes at least one output, with ops or with `Device::empty` and `Device::exec`. What the
/// gradient needs beside the inputs and the results can be a further output.
using ForwardFunction = std::function<std::vector<Tensor>(std::span<const Tensor> inputs)>;

/// Computes one gradient for each input, in the same ways. A wanted one has its input's shape and
/// any floating dtype; the others may be undefined. It is kept, so it must capture by value.
using BackwardFunction = std::function<std::vector<Tensor>(const BackwardArguments&)>;

/// Calls `forward` now and returns its outputs, whose gradients `gradients` takes by calling
/// `backward`. Both run at once or are recorded like any other code, and their nodes are named
/// under `name`. `forward` gets `inputs`, at least one, without their history, and may compute from
/// no other tracked tensor. An output that shares memory with an input or another output is copied.
[[nodiscard]] std::vector<Tensor> custom_op(std::string_view name,
                                            const std::vector<Tensor>& inputs,
                                            const ForwardFunction& forward,
                                            BackwardFunction backward,
                                            SourceLine where = SourceLine::current());

}  // namespace reprise
