#include "tests/ops/cases.h"

#include <cmath>
#include <string>
#include <utility>

#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/convolution.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"
#include "tests/ops/edges.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

struct Layer {
  /// In 1-D only the widths count.
  Conv2dOptions options;
  bool bias = false;
  bool transposed = false;
};

Shape in_two_dimensions(const Shape& shape) {
  return shape.rank() == 4 ? shape : Shape{shape[0], shape[1], 1, shape[2]};
}

// Calls `term(image, filter, result)` with the three indices of each product of a convolution.
template <class Term>
void for_each_term(const Shape& image, const Shape& filter, const Shape& result,
                   const Conv2dOptions& options, const Term& term) {
  const std::int64_t channels = image[1];
  const std::int64_t height = image[2];
  const std::int64_t width = image[3];
  const std::int64_t depth = filter[1];
  const std::int64_t rows = filter[2];
  const std::int64_t columns = filter[3];
  std::int64_t output = 0;
  (void)tabulate(result, [&](At p) {
    const std::int64_t first = p[0] * channels + p[1] / (filter[0] / options.groups) * depth;
    for (std::int64_t tap = 0; tap < rows * columns; ++tap) {
      const std::int64_t y = p[2] * options.stride.height - options.padding.height +
                             tap / columns * options.dilation.height;
      const std::int64_t x = p[3] * options.stride.width - options.padding.width +
                             tap % columns * options.dilation.width;
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      for (std::int64_t c = 0; c < depth; ++c) {
        term(((first + c) * height + y) * width + x, (p[1] * depth + c) * rows * columns + tap,
             output);
      }
    }
    return static_cast<double>(output++);
  });
}

Array convolved(Ref x, const Shape& shape, const Layer& layer) {
  Array y = tabulate(shape, [&](At p) { return layer.bias ? x[2].values[p[1]] : 0; });
  Shape image = in_two_dimensions(x[0].shape);
  Shape result = in_two_dimensions(shape);
  if (layer.transposed) std::swap(image, result);
  for_each_term(image, in_two_dimensions(x[1].shape), result, layer.options,
                [&](std::int64_t from, std::int64_t tap, std::int64_t to) {
                  if (layer.transposed) std::swap(from, to);
                  y.values[to] += x[0].values[from] * x[1].values[tap];
                });
  return y;
}

Tensor run_layer(In x, const Layer& layer) {
  const Tensor bias = layer.bias ? x[2] : Tensor();
  const Conv2dOptions& o = layer.options;
  if (x[0].shape().rank() == 4) {
    return layer.transposed ? conv_transpose2d(x[0], x[1], bias, o) : conv2d(x[0], x[1], bias, o);
  }
  const Conv1dOptions line{o.stride.width, o.padding.width, o.dilation.width, o.groups,
                           o.output_padding.width};
  return layer.transposed ? conv_transpose1d(x[0], x[1], bias, line)
                          : conv1d(x[0], x[1], bias, line);
}

OpCase row(std::string name, const Shape& input, const Shape& weight, const Shape& output,
           const Layer& layer = {}) {
  std::vector<Input> inputs{{input, -1, 2}, {weight, -1, 2}};
  if (layer.bias) inputs.push_back({{output[1]}});
  return {.name = std::move(name),
          .inputs = inputs,
          .run = [layer](In x) { return run_layer(x, layer); },
          .reference = [=](Ref x) { return convolved(x, output, layer); },
          .roundings = layer.bias ? 2.0 : 1.0};
}

std::vector<OpCase> cases() {
  // clang-format off
  return {
      row("3 by 3", {2, 16, 6, 5}, {24, 16, 3, 3}, {2, 24, 6, 5}, {.options = {.padding = 1}}),
      row("1 by 1 with a stride", {2, 16, 6, 6}, {16, 16, 1, 1}, {2, 16, 3, 3}, {.options = {.stride = 2}}),
      row("three channels", {2, 3, 10, 10}, {8, 3, 7, 7}, {2, 8, 5, 5},
          {.options = {.stride = 2, .padding = 3}}),
      row("one channel", {3, 1, 6, 6}, {5, 1, 3, 3}, {3, 5, 4, 4}, {.bias = true}),
      row("unequal sides", {1, 3, 9, 8}, {5, 3, 2, 3}, {1, 5, 4, 8},
          {.options = {.stride = {2, 1}, .padding = {0, 2}, .dilation = {1, 2}}}),
      row("groups", {2, 4, 5, 4}, {6, 2, 2, 2}, {2, 6, 4, 3}, {.options = {.groups = 2}}),
      row("depthwise", {2, 8, 5, 5}, {8, 1, 3, 3}, {2, 8, 5, 5}, {.options = {.padding = 1, .groups = 8}}),
      row("most taps on the padding", {3, 64, 2, 3}, {66, 64, 3, 4}, {3, 66, 2, 2},
          {.options = {.stride = {1, 2}, .padding = {2, 2}, .dilation = {2, 1}}}),
      row("most taps on the padding in a larger batch", {8, 64, 2, 2}, {64, 64, 3, 3}, {8, 64, 2, 2},
          {.options = {.padding = 1}}),
      row("few pixels and a stride", {2, 64, 5, 4}, {65, 64, 2, 3}, {2, 65, 3, 2},
          {.options = {.stride = 2, .padding = 1}}),
      row("few pixels and one tap", {2, 70, 3, 2}, {30, 70, 1, 1}, {2, 30, 3, 2}),
      row("depthwise with ragged channels", {2, 67, 7, 6}, {67, 1, 5, 3}, {2, 67, 4, 2},
          {.options = {.stride = {2, 3}, .padding = 2, .dilation = {1, 2}, .groups = 67}}),
      row("depthwise in several bands", {2, 40, 19, 30}, {40, 1, 3, 3}, {2, 40, 19, 30},
          {.options = {.padding = 1, .groups = 40}}),
      row("depthwise with pixels that meet no tap", {1, 20, 8, 3}, {20, 1, 1, 2}, {1, 20, 4, 3},
          {.options = {.stride = {3, 2}, .padding = {1, 2}, .groups = 20}}),
      row("no images", {0, 2, 4, 4}, {3, 2, 3, 3}, {0, 3, 2, 2}, {.bias = true}),
      row("no channels", {2, 0, 4, 4}, {3, 0, 3, 3}, {2, 3, 2, 2}, {.bias = true}),
      row("conv1d", {2, 3, 11}, {4, 3, 3}, {2, 4, 6},
          {.options = {.stride = {1, 2}, .padding = {0, 1}}, .bias = true}),
      row("transposed", {2, 4, 3, 4}, {4, 3, 3, 3}, {2, 6, 6, 7},
          {.options = {.stride = 2, .padding = 1, .groups = 2, .output_padding = {1, 0}},
           .bias = true, .transposed = true}),
      row("transposed in 1-D", {2, 3, 5}, {3, 2, 2}, {2, 2, 16},
          {.options = {.stride = {1, 3}, .dilation = {1, 2}, .output_padding = {0, 1}}, .transposed = true}),
      row("output_padding below only the dilation", {1, 2, 3, 3}, {2, 3, 2, 2}, {1, 3, 6, 10},
          {.options = {.stride = {1, 2}, .padding = 1, .dilation = {3, 4}, .output_padding = {2, 3}},
           .transposed = true}),
  };
  // clang-format on
}

REPRISE_OP_CASES(Convolution, cases);
REPRISE_ON_EACH_DEVICE(Convolutions);

TEST_P(Convolutions, AutocastNarrowsTheResultAndLeavesTheGradientsInFloat32) {
  const Device device = open();
  const Layer layer{.options = {.stride = 2, .padding = 3}, .bias = true};
  std::vector<Array> arrays;
  std::vector<Tensor> tensors;
  for (const Shape& shape : {Shape{4, 3, 32, 32}, Shape{64, 3, 7, 7}, Shape{64}}) {
    arrays.push_back(random_array(shape, 0, 1, DType::bfloat16, 1));
    tensors.push_back(track_gradient(upload(device, arrays.back())));
  }
  const std::vector<Tensor> exact = gradients(sum(run_layer(tensors, layer)), tensors);

  const Autocast policy(DType::bfloat16);
  const Tensor y = run_layer(tensors, layer);
  EXPECT_EQ(y.layout(), (Layout{DType::bfloat16, {4, 64, 16, 16}, {16384, 1, 1024, 64}}));
  EXPECT_EQ(first_difference(download(y), convolved(arrays, y.shape(), layer), 0x1p-7), "");
  const std::vector<Tensor> mixed = gradients(sum(y), tensors);
  for (std::size_t i = 0; i < mixed.size(); ++i) {
    EXPECT_EQ(mixed[i].dtype(), DType::float32);
    EXPECT_EQ(first_difference(download(mixed[i]), download(exact[i]), 0x1p-7), "");
  }
}

using GpuConvolutions = OnGpu;

TEST_F(GpuConvolutions, ANanThatNoResultReadsReachesNoGradient) {
  const Device device = Device::open("cuda");
  for (const std::int64_t width : {1, 8}) {
    const Array image =
        tabulate({2, 4 * width, 8, 12}, [](At p) { return p[2] == 7 || p[3] == 11 ? NAN : 1; });
    const Tensor filter =
        track_gradient(full(device, {4 * width, width, 3, 3}, 1, DType::bfloat16));
    const Tensor y =
        conv2d(upload(device, image, DType::bfloat16), filter, {}, {.stride = 2, .groups = 4});
    EXPECT_THAT(download(gradients(sum(y), {filter})[0]).values, testing::Each(2 * 3 * 5));
  }
}

TEST(BadConvolutions, AreRejectedWithTheirCause) {
  const Device device = Device::open("cpu");
  const Tensor x = device.zeros({1, 4, 5, 5});
  const Tensor w = device.zeros({6, 4, 3, 3});
  const Tensor square = device.zeros({4, 4, 1, 1});
  EXPECT_REJECTED(conv1d(x, w), "conv1d", "must have 3 axes");
  EXPECT_REJECTED(conv2d(x, cast(w, DType::float16)), "conv2d", "float16");
  EXPECT_REJECTED(conv2d(cast(x, DType::int32), w), "int32");
  EXPECT_REJECTED(conv2d(x, w, device.zeros({4})), "takes a bias [6], not [4]");
  EXPECT_REJECTED(conv2d(x, w, {}, {.stride = {1, 0}}), "stride must be from 1");
  EXPECT_REJECTED(conv2d(x, w, {}, {.padding = -1}), "padding must be from 0");
  EXPECT_REJECTED(conv2d(x, w, {}, {.dilation = 3}), "larger than the padded input");
  EXPECT_REJECTED(conv2d(x, w, {}, {.groups = 4}), "4 groups do not divide 6 channels");
  EXPECT_REJECTED(conv2d(x, w, {}, {.groups = 2}), "must have 8 channels");
  EXPECT_REJECTED(conv2d(x, w, {}, {.output_padding = 1}), "only a transposed convolution");
  EXPECT_REJECTED(conv2d(x, w, {}, {.padding = 20000}), "at most 2147483647 elements");
  EXPECT_REJECTED(conv2d(device.zeros({1, 4, 0, 5}), w), "may be empty");
  EXPECT_REJECTED(conv_transpose2d(x, w), "must have 6 channels");
  EXPECT_REJECTED(conv_transpose2d(x, square, {}, {.output_padding = 1}), "below the stride");
  EXPECT_REJECTED(conv_transpose2d(x, square, {}, {.padding = 3}), "leaves nothing");
}

}  // namespace
}  // namespace reprise::test
