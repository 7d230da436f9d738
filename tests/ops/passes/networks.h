#pragma once

// Small steps with the patterns that passes look for. Each returns a loss and its gradients.

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "tests/ops/arrays.h"

namespace reprise::test {

struct Network {
  std::vector<Shape> shapes;  ///< Of the operands, which all get gradients.
  std::function<Tensor(std::span<const Tensor>)> loss;
  std::optional<DType> autocast;

  [[nodiscard]] std::vector<Tensor> operands(const Device& device) const {
    std::vector<Tensor> tensors;
    tensors.reserve(shapes.size());
    for (unsigned seed = 0; const Shape& shape : shapes) {
      tensors.push_back(
          track_gradient(upload(device, random_array(shape, -0.5, 0.5, DType::bfloat16, ++seed))));
    }
    return tensors;
  }

  [[nodiscard]] std::vector<Tensor> operator()(std::span<const Tensor> in) const {
    const Tensor value = loss(in);
    std::vector<Tensor> results = gradients(value, {in.begin(), in.end()});
    results.push_back(value);
    return results;
  }
};

/// An LSTM, written cell by cell.
inline Network recurrent(std::int64_t steps, std::optional<DType> autocast = {},
                         std::int64_t width = 24) {
  const std::int64_t batch = width / 6;
  const auto loss = [=](std::span<const Tensor> in) {
    Tensor hidden = in[1];
    Tensor memory = in[1];
    for (const Tensor& x : unbind(in[0])) {
      const std::vector<Tensor> gates =
          split(linear(x, in[2], in[3]) + linear(hidden, in[4]), width, 1);
      memory = sigmoid(gates[1]) * memory + sigmoid(gates[0]) * tanh(gates[2]);
      hidden = sigmoid(gates[3]) * tanh(memory);
    }
    return sum(hidden);
  };
  return {
      {{steps, batch, width}, {batch, width}, {4 * width, width}, {4 * width}, {4 * width, width}},
      loss,
      autocast};
}

/// Transformer blocks with one set of weights.
inline Network transformer(int blocks, std::int64_t positions = 40) {
  constexpr std::int64_t kWidth = 64;
  const auto loss = [=](std::span<const Tensor> in) {
    Tensor x = in[0];
    for (int block = 0; block < blocks; ++block) {
      std::vector<Tensor> parts = split(linear(layer_norm(x, in[1], in[2]), in[3]), kWidth, 2);
      for (Tensor& part : parts) part = transpose(reshape(part, {2, positions, 2, -1}), 1, 2);
      const Tensor mixed = attention(parts[0], parts[1], parts[2], {.causal = true});
      x = x + reshape(transpose(mixed, 1, 2), x.shape());
      x = x + linear(gelu_tanh(linear(layer_norm(x, in[1], in[2]), in[4], in[5])), in[4], in[5]);
    }
    return mean(x * x);
  };
  return {{{2, positions, kWidth},
           {kWidth},
           {kWidth},
           {3 * kWidth, kWidth},
           {kWidth, kWidth},
           {kWidth}},
          loss,
          DType::bfloat16};
}

/// Residual blocks of convolutions with one set of weights.
inline Network residual(int blocks, std::optional<DType> autocast = {}) {
  const auto loss = [=](std::span<const Tensor> in) {
    const auto unit = [&](const Tensor& x) {
      return batch_norm(conv2d(x, in[1]), {}, {}, in[2], in[3], {.training = true});
    };
    // What `pad` makes has two writers, and so cannot be made again.
    Tensor x = relu(unit(pad(in[0], {1, 0})));
    for (int block = 0; block < blocks; ++block) x = relu(x + unit(relu(unit(x))));
    return mean(x * x);
  };
  return {{{4, 16, 15, 15}, {16, 16, 1, 1}, {16}, {16}}, loss, autocast};
}

}  // namespace reprise::test
