#pragma once

// Steps whose matmuls have work for an epilogue, at sizes that fill no tile.

#include <string>
#include <vector>

#include "tests/ops/passes/networks.h"

namespace reprise::test {

struct FusedNetwork {
  std::string name;
  Network network;
  std::vector<std::string> epilogues;  ///< A part of the `detail` of some fused node each.
};

inline Tensor mean_square(const Tensor& x) {
  const Tensor wide = cast(x, DType::float32);
  return mean(wide * wide);
}

/// A linear layer, an activation and another linear layer.
inline Network perceptron(std::int64_t rows, std::int64_t inputs, std::int64_t width,
                          std::optional<DType> autocast,
                          const std::function<Tensor(const Tensor&)>& activation) {
  return {{{rows, inputs}, {width, inputs}, {width}, {inputs, width}},
          [=](std::span<const Tensor> in) {
            return mean_square(linear(activation(linear(in[0], in[1], in[2])), in[3]));
          },
          autocast};
}

/// Its first product is read in `parts` ranges of `width` columns.
inline Network gated(std::int64_t rows, std::int64_t width, int parts,
                     std::optional<DType> autocast) {
  constexpr std::int64_t kInputs = 40;
  return {{{rows, kInputs}, {parts * width, kInputs}, {parts * width}, {kInputs, width}},
          [=](std::span<const Tensor> in) {
            const std::vector<Tensor> gates = split(linear(in[0], in[1], in[2]), width, 1);
            Tensor x = silu(gates[0]) * gates[1];
            if (parts == 4) x = x + tanh(gates[2]) * gates[3];
            return mean_square(linear(x, in[3]));
          },
          autocast};
}

/// A residual block of 1 × 1 convolutions with batch norm, after one more.
inline Network bottleneck(const Shape& image, std::int64_t width, std::optional<DType> autocast) {
  const std::int64_t channels = image[1];
  return {{image,
           {channels, channels, 1, 1},
           {width, channels, 1, 1},
           {channels, width, 1, 1},
           {channels},
           {width}},
          [](std::span<const Tensor> in) {
            const auto unit = [](const Tensor& x, const Tensor& filter, const Tensor& scale) {
              return batch_norm(conv2d(x, filter), {}, {}, scale + 1, scale, {.training = true});
            };
            const Tensor x = silu(unit(in[0], in[1], in[4]));
            const Tensor y = relu(x + unit(silu(unit(x, in[2], in[5])), in[3], in[4]));
            return mean_square(conv2d(y, in[2]));
          },
          autocast};
}

/// Widens an image, and then has a depthwise convolution, a gate for each image and channel, and a
/// narrowing, as an inverted residual block does.
inline Network inverted(const Shape& image, std::int64_t width, std::int64_t taps,
                        std::int64_t stride, std::optional<DType> autocast) {
  const std::int64_t channels = image[1];
  return {{image,
           {width, channels, 1, 1},
           {width, 1, taps, taps},
           {channels, width, 1, 1},
           {width},
           {channels},
           {image[0], width, 1, 1}},
          [=](std::span<const Tensor> in) {
            const auto norm = [](const Tensor& x, const Tensor& scale) {
              return batch_norm(x, {}, {}, scale + 1, scale, {.training = true});
            };
            Tensor x = silu(norm(conv2d(in[0], in[1]), in[4]));
            x = conv2d(x, in[2], {}, {.stride = stride, .padding = taps / 2, .groups = width});
            x = silu(norm(x, in[4])) * cast(in[6], x.dtype());
            return mean_square(tanh(norm(conv2d(x, in[3]), in[5])));
          },
          autocast};
}

/// Two residual blocks, each with a layer norm.
inline Network normalized(std::int64_t rows, std::int64_t width, DType autocast) {
  return {{{rows, width}, {width, width}, {width}},
          [](std::span<const Tensor> in) {
            Tensor x = in[0];
            for (int block = 0; block < 2; ++block) {
              x = x + linear(layer_norm(x, in[2] + 1, in[2]), in[1] * (block + 1), in[2]);
            }
            return mean_square(x);
          },
          autocast};
}

/// The gradient of its relu needs nothing else of the forward pass.
inline Network masked(std::int64_t rows, std::int64_t width, std::optional<DType> autocast) {
  return {{{rows, width}, {8, width}},
          [=](std::span<const Tensor> in) {
            return mean_square(
                linear(relu(cast(in[0], autocast.value_or(DType::float32)) * 3 - 0.25), in[1]));
          },
          autocast};
}

inline std::vector<FusedNetwork> fused_networks() {
  const auto plain = [](const Tensor& x) { return gelu(x); };
  const std::vector<std::string> activation{"gelu", "gelu_slope", "column_sum"};
  const std::vector<std::string> norm{"batch_norm_statistics", "column_sum"};
  constexpr DType kBfloat16 = DType::bfloat16;
  return {
      {"ManyStrips", perceptron(1667, 200, 3336, kBfloat16, plain), activation},
      {"ManyBands", perceptron(35011, 24, 56, DType::float16, plain), activation},
      {"Gate", gated(2051, 264, 2, kBfloat16), {"silu"}},
      {"FourGates", gated(1290, 216, 4, kBfloat16), {"tanh"}},
      {"Bottleneck",
       bottleneck({22, 264, 25, 27}, 72, kBfloat16),
       {"batch_norm_statistics", "column_sum", "bit"}},
      {"TallBottleneck",
       bottleneck({52, 200, 25, 27}, 72, kBfloat16),
       {"before, batch_norm_statistics", "before, "}},
      {"TallInWholeBoxes", bottleneck({50, 128, 25, 27}, 40, kBfloat16), {"before, "}},
      {"Inverted", inverted({37, 40, 31, 29}, 136, 3, 1, DType::float16), {"silu", "before, "}},
      {"StridedDepthwise", inverted({5, 6, 23, 18}, 70, 5, 2, {}), {"batch_norm_statistics"}},
      {"OddDepthwise", inverted({3, 5, 9, 40}, 33, 3, 1, kBfloat16), {"batch_norm_statistics"}},
      {"NarrowRows", normalized(27011, 40, DType::float16), {"row_sum", "column_sum"}},
      {"WideRows", normalized(12007, 104, kBfloat16), {"row_sum", "column_sum"}},
      {"SmallAndOdd", perceptron(70, 515, 43, {}, plain), activation},
      {"SmallInPacks", perceptron(36, 1020, 76, {}, plain), activation},
      {"SmallGate", gated(45, 28, 2, {}), {"silu"}},
      {"SmallCell", gated(33, 44, 4, {}), {"tanh"}},
      {"SmallRecurrence", recurrent(3, {}, 132), {"tanh"}},
      {"SmallBottleneck", bottleneck({3, 300, 5, 3}, 20, {}), norm},
  };
}

}  // namespace reprise::test
