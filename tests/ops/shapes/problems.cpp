#include "tests/ops/shapes/problems.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "reprise/gradients.h"
#include "reprise/ops.h"

namespace reprise::test {
namespace {

using In = std::span<const Tensor>;

class Dice {
 public:
  explicit Dice(unsigned seed)
      : engine_(seed),
        dtype_(std::array{DType::float32, DType::bfloat16, DType::float16}[seed % 3]) {}

  std::int64_t among(std::initializer_list<std::int64_t> choices) {
    return std::data(choices)[engine_() % choices.size()];
  }
  bool flip() { return among({0, 1}) == 1; }

  /// Three or four axes, with enough elements for the kernels of large problems.
  Shape large_shape() {
    while (true) {
      Shape shape;
      for (std::int64_t axes = among({3, 4}); axes > 0; --axes) {
        shape.push_back(among({1, 2, 3, 4, 7, 12, 16, 30, 49, 64, 100, 197, 520}));
      }
      const std::int64_t count = Layout::dense(shape).element_count();
      if (count >= 40'000 && count <= 300'000) return shape;
    }
  }

  [[nodiscard]] Layout dense(const Shape& shape) const { return Layout::dense(shape, dtype_); }

  /// In any order of the axes, and sometimes with a gap after each run of the innermost.
  Layout shuffled(const Shape& shape) {
    std::vector<int> inward(shape.rank());
    std::iota(inward.begin(), inward.end(), 0);
    for (std::size_t i = inward.size(); i > 1; --i) std::swap(inward[i - 1], inward[engine_() % i]);
    Layout layout = dense(shape);
    std::int64_t stride = 1;
    std::int64_t gap = among({0, 0, 0, 1, 4});
    for (const int axis : inward) {
      layout.strides[axis] = stride;
      stride = stride * shape[axis] + std::exchange(gap, 0);
    }
    return layout;
  }

 private:
  std::mt19937 engine_;
  DType dtype_;
};

Problem mixed_orders(unsigned seed) {
  Dice dice(seed);
  const Shape shape = dice.large_shape();
  Shape repeated = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (dice.flip()) repeated[axis] = 1;
  }
  const bool drops = dice.flip();
  const bool masks = dice.flip();
  return {fmt::format("dropout {}, triu {}", drops, masks),
          {dice.shuffled(shape), dice.shuffled(shape), dice.shuffled(repeated)},
          [=](In x) {
            Tensor result = x[0] * x[2] + x[1];
            if (drops) result = dropout(result, 0.25);
            return contiguous(masks ? triu(result) : result);
          }};
}

Problem reduction(unsigned seed) {
  Dice dice(seed);
  const Shape shape = dice.large_shape();
  ReduceOptions options{.keep_axes = dice.flip()};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (dice.flip()) options.axes.push_back(axis);
  }
  const std::int64_t kind = dice.among({0, 0, 1, 2});
  return {fmt::format("kind {} over {}", kind, options.axes), {dice.shuffled(shape)}, [=](In x) {
            if (kind == 0) return mean(x[0] * x[0], options);
            return kind == 1 ? max(x[0], options) : variance(x[0], options, 0);
          }};
}

Problem softmax_along(unsigned seed) {
  Dice dice(seed);
  const Shape shape = dice.large_shape();
  const Layout layout = dice.shuffled(shape);
  const auto innermost = std::ranges::min_element(layout.strides) - layout.strides.begin();
  const auto axis = static_cast<int>(dice.among({0, innermost, innermost}));
  const bool logarithm = dice.flip();
  return {fmt::format("along {}, logarithm {}", axis, logarithm), {layout}, [=](In x) {
            return logarithm ? log_softmax(x[0], axis) : softmax(x[0], axis);
          }};
}

Problem grouped_norm(unsigned seed) {
  Dice dice(seed);
  const std::int64_t groups = dice.among({1, 3, 8});
  const std::int64_t channels = groups * dice.among({1, 2, 5, 12});
  const bool many = seed % 7 == 6;
  const Shape shape =
      many ? Shape{450, channels, 3, 4}
           : Shape{dice.among({1, 3}), channels, dice.among({3, 16, 97}), dice.among({2, 16, 90})};
  return {fmt::format("{} groups", groups),
          {dice.shuffled(shape), dice.dense({channels}), dice.dense({channels})},
          [=](In x) { return silu(group_norm(x[0], groups, x[1], x[2])); }};
}

Problem narrow_groups(unsigned seed) {
  Dice dice(seed);
  const std::int64_t groups = dice.among({3, 8, 36, 67, 160});
  const std::int64_t inputs = dice.among({1, 1, 1, 1, 2, 3, 4, 8});
  const std::int64_t outputs = dice.among({inputs, inputs, inputs, 1, 2});
  const std::int64_t height = dice.among({1, 2, 3, 3, 5, 7, 9});
  const std::int64_t width = dice.among({height, height, height, 1, 4, 31});
  const std::int64_t stride = dice.among({1, 1, 1, 2, 2, 3, 4});
  const std::int64_t dilation = stride == 1 ? dice.among({1, 1, 2, 5}) : 1;
  const Conv2dOptions options{.stride = {stride, dice.among({stride, stride, 1})},
                              .padding = {dice.among({0, 1, height / 2 * dilation}),
                                          dice.among({0, width / 2 * dilation, 3})},
                              .dilation = dilation,
                              .groups = groups};
  const Shape image{dice.among({1, 3}), groups * inputs,
                    (height - 1) * dilation + dice.among({1, 6, 13}),
                    (width - 1) * dilation + dice.among({1, 7, 18})};
  return {
      fmt::format("stride {} and {}, padding {} and {}, dilation {}", stride, options.stride.width,
                  options.padding.height, options.padding.width, dilation),
      {dice.shuffled(image), dice.dense({groups * outputs, inputs, height, width})},
      [=](In x) { return conv2d(x[0], x[1], {}, options); }};
}

Problem groups_of_packs(unsigned seed) {
  Dice dice(seed * 3 + 1 + seed % 2);
  const std::int64_t groups = dice.among({2, 5, 11, 16});
  const std::int64_t inputs = dice.among({8, 16, 24, 32, 56});
  const std::int64_t outputs = dice.among({inputs, inputs, 8, 24});
  const std::int64_t height = dice.among({1, 2, 3, 3, 3});
  const std::int64_t width = dice.among({height, height, 5});
  const std::int64_t stride = dice.among({1, 1, 2, 2, 3});
  const std::int64_t dilation = stride == 1 ? dice.among({1, 2}) : 1;
  const Conv2dOptions options{.stride = {stride, dice.among({stride, stride, 1})},
                              .padding = {dice.among({0, 1}), dice.among({0, 1, 2})},
                              .dilation = dilation,
                              .groups = groups};
  const Shape image{dice.among({1, 3}), groups * inputs, dice.among({5, 14, 19}),
                    dice.among({9, 14, 37})};
  return {fmt::format("stride {} and {}, dilation {}", stride, options.stride.width, dilation),
          {dice.dense(image), dice.dense({groups * outputs, inputs, height, width})},
          [=](In x) { return conv2d(x[0], x[1], {}, options); }};
}

Problem unaligned_matmul(unsigned seed) {
  Dice dice(seed);
  const std::int64_t batch = dice.among({1, 1, 3});
  const std::int64_t m = dice.among({640, 643});
  const std::int64_t k = batch == 1 ? dice.among({1024, 1021}) : dice.among({336, 338});
  const std::int64_t n = dice.among({901, 902, 904});
  if (batch == 1) {
    return {"linear", {dice.shuffled({m, k}), dice.shuffled({n, k}), dice.dense({n})}, [](In x) {
              return linear(x[0], x[1], x[2]);
            }};
  }
  return {"batch", {dice.dense({batch, m, k}), dice.shuffled({batch, k, n})}, [](In x) {
            return matmul(x[0], x[1]);
          }};
}

Problem masked_attention(unsigned seed) {
  Dice dice(seed * 3 + 1 + seed % 2);
  const std::int64_t queries = dice.among({17, 49, 130});
  const std::int64_t keys = dice.among({queries, 64, 77});
  const std::int64_t width = dice.among({20, 32, 64});
  const Shape mask{dice.among({1, 3}), dice.among({1, 4}), dice.among({1, queries, queries}), keys};
  const bool learned = dice.flip();
  const bool causal = dice.flip();
  return {fmt::format("learned {}, causal {}", learned, causal),
          {dice.dense({3, 4, queries, width}), dice.dense({3, 4, keys, width}),
           dice.dense({3, 4, keys, width}), dice.dense(mask)},
          [=](In x) {
            const Tensor y = attention(
                x[0], x[1], x[2], {.causal = causal, .mask = learned ? x[3] : stop_gradient(x[3])});
            return learned ? y : y * mean(x[3] * x[3]);
          }};
}

Problem resampling(unsigned seed) {
  Dice dice(seed);
  const Shape shape{2, dice.among({3, 8, 21, 72}), dice.among({7, 20}), dice.among({8, 33})};
  const std::int64_t kernel = dice.among({2, 3, 5});
  const PoolOptions window{.kernel = kernel,
                           .stride = dice.among({1, 2, kernel}),
                           .padding = dice.among({0, kernel / 2}),
                           .ceil_mode = dice.flip(),
                           .count_include_pad = dice.flip()};
  const Size2d size{dice.among({3, 14, 40}), dice.among({5, 16, 70})};
  const std::int64_t kind = dice.among({0, 1, 2, 3, 4});
  return {fmt::format("kind {}", kind), {dice.shuffled(shape)}, [=](In x) {
            if (kind == 0) return max_pool2d(x[0], window);
            if (kind == 1) return avg_pool2d(x[0], window);
            if (kind == 2) return adaptive_avg_pool2d(x[0], size);
            return resize(x[0], size,
                          {kind == 3 ? Interpolation::nearest : Interpolation::bilinear});
          }};
}

}  // namespace

std::vector<Tensor> Problem::with_gradients(std::span<const Tensor> given) const {
  std::vector<Tensor> tracked(given.size());
  std::ranges::transform(given, tracked.begin(), [](const Tensor& x) { return track_gradient(x); });
  const Tensor result = run(tracked);
  // Weights that are exact in every dtype, and in another order of axes than most results.
  const Tensor numbers =
      arange(result.device(), static_cast<double>(result.layout().element_count()),
             {.dtype = DType::int32});
  const Tensor weights = cast(reshape(remainder(numbers, 11) - 4, result.shape()), result.dtype());
  std::vector<Tensor> results = pull_back(result, weights, tracked);
  results.insert(results.begin(), result);
  for (Tensor& one : results) one = contiguous(stop_gradient(one));
  return results;
}

std::vector<ProblemKind> problem_kinds() {
  return {{"MixedOrders", mixed_orders},      {"Reductions", reduction},
          {"Softmax", softmax_along},         {"GroupNorm", grouped_norm},
          {"NarrowGroups", narrow_groups},    {"UnalignedMatmuls", unaligned_matmul},
          {"GroupsOfPacks", groups_of_packs}, {"MaskedAttention", masked_attention},
          {"Resampling", resampling}};
}

}  // namespace reprise::test
