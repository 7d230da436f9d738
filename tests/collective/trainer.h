#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "reprise/reprise.h"

namespace reprise::test {

using Floats = std::vector<float>;

inline constexpr std::int64_t kRowsEach = 6;
inline constexpr std::int64_t kWidth = 24;

struct Recipe {
  std::function<Optimizer(const std::vector<Tensor>&, const StepOptions&)> optimizer =
      [](const std::vector<Tensor>& parameters, const StepOptions& options) {
        return Sgd(parameters, {.rate = 0.1, .momentum = 0.9}, options);
      };
  /// Of each layer's outputs.
  std::vector<std::int64_t> widths{kWidth, kWidth, kWidth, kWidth};
  DType dtype = DType::float32;
};

/// A network with its optimizer, and data that is the same wherever it is made.
class Trainer {
 public:
  Trainer(const Device& device, const StepOptions& options, const Recipe& recipe = {})
      : model_(device, recipe.dtype),
        layers_(make_layers(model_, recipe.widths)),
        optimizer_(recipe.optimizer(model_.parameters(), options)) {}

  void learn(const Tensor& x, const Tensor& labels) {
    Tensor hidden = model_.dtype() == x.dtype() ? x : cast(x, model_.dtype());
    for (const Linear& layer : layers_) hidden = tanh(layer(hidden));
    optimizer_.step(
        gradients(optimizer_.scale_loss(cross_entropy(hidden, labels)), optimizer_.parameters()));
  }

  [[nodiscard]] Program record(const ProgramOptions& options = {}) {
    return model_.device().record([this](const Tensor& x, const Tensor& y) { learn(x, y); },
                                  options);
  }

  [[nodiscard]] std::vector<Tensor> batch(std::int64_t first_row, std::int64_t rows) const {
    Floats values;
    std::vector<std::int32_t> labels;
    for (std::int64_t i = first_row * kWidth; i < (first_row + rows) * kWidth; ++i) {
      values.push_back(std::sin(static_cast<float>(i * i % 1009)));
      if (i % kWidth == 0) labels.push_back(static_cast<std::int32_t>(i / kWidth * 7 % kWidth));
    }
    return {model_.device().tensor(values, {rows, kWidth}), model_.device().tensor(labels, {rows})};
  }

  [[nodiscard]] Floats weights() const {
    Floats all;
    for (const Tensor& parameter : optimizer_.parameters()) {
      const Floats own = cast(parameter, DType::float32).to_vector();
      all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  }

  [[nodiscard]] NamedTensors state() const {
    NamedTensors state = model_.tensors();
    state.merge(optimizer_.state());
    return state;
  }

 private:
  static std::vector<Linear> make_layers(const Module& model,
                                         const std::vector<std::int64_t>& widths) {
    std::vector<Linear> layers;
    layers.reserve(widths.size());
    for (std::size_t i = 0; i < widths.size(); ++i) {
      layers.emplace_back(model, "layer" + std::to_string(i),
                          Linear::Options{i == 0 ? kWidth : widths[i - 1], widths[i]});
    }
    return layers;
  }

  Module model_;
  std::vector<Linear> layers_;
  Optimizer optimizer_;
};

inline void expect_on_all_ranks(const Communicator& ranks, const Floats& values) {
  const Tensor own = ranks.device().tensor(values, {std::ssize(values)});
  EXPECT_EQ(all_reduce(ranks, own, Combination::max).to_vector(), values);
}

}  // namespace reprise::test
