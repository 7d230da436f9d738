#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/resampling.h"
#include "tests/ops/edges.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

enum class Pooling : std::uint8_t { max, average };

/// With its padding, which may reach outside the image.
struct Window {
  Size2d begin;
  Size2d end;
};

double pooled(const Array& image, At p, const Window& window, Pooling pooling) {
  // Larger than the step of the finite differences, which then cannot break a tie.
  constexpr double kMargin = 3e-6;
  double largest = -std::numeric_limits<double>::infinity();
  double total = 0;
  double count = 0;
  for (std::int64_t y = window.begin.height; y < window.end.height; ++y) {
    for (std::int64_t x = window.begin.width; x < window.end.width; ++x) {
      ++count;
      if (y < 0 || y >= image.shape[2] || x < 0 || x >= image.shape[3]) continue;
      const double value = image[{p[0], p[1], y, x}];
      total += value;
      if (value > largest + kMargin) largest = value;
    }
  }
  return pooling == Pooling::max ? largest : total / count;
}

template <class Run, class Pixel>
OpCase row(std::string name, const Shape& shape, Size2d size, Run run, Pixel pixel) {
  return {std::move(name),
          {{shape, -1, 2}},
          [=](In x) { return run(x[0]); },
          [=](Ref x) {
            return tabulate({shape[0], shape[1], size.height, size.width},
                            [&](At p) { return pixel(x[0], p); });
          }};
}

OpCase sliding(std::string name, Pooling pooling, const Shape& shape, Size2d size,
               const PoolOptions& options) {
  const auto run = [=](const Tensor& x) {
    return pooling == Pooling::max ? max_pool2d(x, options) : avg_pool2d(x, options);
  };
  return row(std::move(name), shape, size, run, [=](const Array& x, At p) {
    const Size2d stride = options.stride.value_or(options.kernel);
    const Size2d pad = options.padding;
    const Size2d begin{p[2] * stride.height - pad.height, p[3] * stride.width - pad.width};
    const Size2d end{std::min(begin.height + options.kernel.height, shape[2] + pad.height),
                     std::min(begin.width + options.kernel.width, shape[3] + pad.width)};
    if (options.count_include_pad) return pooled(x, p, {begin, end}, pooling);
    const Window inside{
        {std::max<std::int64_t>(begin.height, 0), std::max<std::int64_t>(begin.width, 0)},
        {std::min(end.height, shape[2]), std::min(end.width, shape[3])}};
    return pooled(x, p, inside, pooling);
  });
}

double scaled(std::int64_t index, std::int64_t inputs, std::int64_t outputs) {
  return static_cast<double>(index * inputs) / static_cast<double>(outputs);
}

OpCase adaptive(std::string name, Pooling pooling, const Shape& shape, Size2d size) {
  const auto run = [=](const Tensor& x) {
    return pooling == Pooling::max ? adaptive_max_pool2d(x, size) : adaptive_avg_pool2d(x, size);
  };
  return row(std::move(name), shape, size, run, [=](const Array& x, At p) {
    const Size2d begin{p[2] * shape[2] / size.height, p[3] * shape[3] / size.width};
    const Size2d end{std::lround(std::ceil(scaled(p[2] + 1, shape[2], size.height))),
                     std::lround(std::ceil(scaled(p[3] + 1, shape[3], size.width)))};
    return pooled(x, p, {begin, end}, pooling);
  });
}

double source(std::int64_t index, std::int64_t inputs, std::int64_t outputs,
              const ResizeOptions& options) {
  if (options.interpolation == Interpolation::nearest) {
    return std::floor(scaled(index, inputs, outputs));
  }
  if (options.align_corners) return outputs == 1 ? 0 : scaled(index, inputs - 1, outputs - 1);
  return std::max(scaled(2 * index + 1, inputs, 2 * outputs) - 0.5, 0.0);
}

OpCase resized(std::string name, const Shape& shape, Size2d size,
               const ResizeOptions& options = {}) {
  const auto run = [=](const Tensor& x) { return resize(x, size, options); };
  return row(std::move(name), shape, size, run, [=](const Array& image, At p) {
    const double y = source(p[2], shape[2], size.height, options);
    const double x = source(p[3], shape[3], size.width, options);
    const auto at = [&](int down, int right) {
      return image[{p[0], p[1], std::min(static_cast<std::int64_t>(y) + down, shape[2] - 1),
                    std::min(static_cast<std::int64_t>(x) + right, shape[3] - 1)}];
    };
    const double across = x - std::floor(x);
    return std::lerp(std::lerp(at(0, 0), at(0, 1), across), std::lerp(at(1, 0), at(1, 1), across),
                     y - std::floor(y));
  });
}

std::vector<OpCase> cases() {
  using enum Pooling;
  const ResizeOptions bilinear{.interpolation = Interpolation::bilinear};
  const ResizeOptions corners{.interpolation = Interpolation::bilinear, .align_corners = true};
  const PoolOptions overlapping{.kernel = 3, .stride = 2, .padding = 1};
  // clang-format off
  return {
      sliding("max of bundles", max, {2, 16, 8, 7}, {4, 4}, overlapping),
      sliding("max of wide bundles", max, {2, 64, 8, 7}, {4, 4}, overlapping),
      sliding("max of odd channels", max, {2, 3, 5, 6}, {3, 3}, overlapping),
      sliding("max of long rows", max, {1, 3, 2, 701}, {1, 350}, {.kernel = 2}),
      sliding("max that skips pixels", max, {1, 2, 8, 9}, {3, 2}, {.kernel = {1, 2}, .stride = Size2d(3, 4)}),
      sliding("max with ceil_mode", max, {1, 2, 6, 5}, {3, 3},
              {.kernel = {3, 2}, .stride = 2, .padding = {0, 1}, .ceil_mode = true}),
      sliding("max of no images", max, {0, 2, 4, 4}, 2, {.kernel = 2}),
      sliding("average of bundles", average, {2, 8, 5, 6}, {3, 3}, overlapping),
      sliding("average of wide bundles", average, {2, 64, 5, 6}, {3, 3}, overlapping),
      sliding("average with ceil_mode", average, {1, 3, 6, 2}, {4, 1},
              {.kernel = 3, .stride = 2, .padding = {1, 0}, .ceil_mode = true}),
      sliding("average without the padding", average, {2, 8, 5, 6}, {3, 3},
              {.kernel = 3, .stride = 2, .padding = 1, .count_include_pad = false}),
      adaptive("global average", average, {3, 16, 7, 7}, 1),
      adaptive("adaptive average", average, {1, 8, 7, 3}, {3, 5}),
      adaptive("adaptive max", max, {1, 8, 7, 3}, {3, 5}),
      adaptive("max of a large window", max, {2, 8, 24, 25}, 1),
      resized("nearest", {2, 8, 3, 7}, {7, 3}),
      resized("bilinear", {1, 8, 3, 8}, {7, 3}, bilinear),
      resized("bilinear of one row", {2, 3, 1, 4}, {3, 8}, bilinear),
      resized("bilinear between corners", {1, 3, 4, 7}, {7, 3}, corners),
      resized("bilinear to one corner", {1, 3, 4, 1}, {1, 3}, corners),
  };
  // clang-format on
}

REPRISE_OP_CASES(Resampling, cases);
REPRISE_ON_EACH_DEVICE(Pools);

TEST_P(Pools, AMaximumKeepsNanAndGivesItsGradientToTheFirstOfEquals) {
  constexpr double kLowest = -std::numeric_limits<double>::infinity();
  const Tensor x =
      track_gradient(upload(open(), {{1, 1, 1, 8}, {NAN, 1, 1, NAN, kLowest, kLowest, 3, 3}}));
  const Tensor y = max_pool2d(x, {.kernel = {1, 2}});
  EXPECT_EQ(first_difference(download(y), {{1, 1, 1, 4}, {NAN, NAN, kLowest, 3}}, 0), "");
  EXPECT_THAT(download(gradients(sum(y), {x})[0]).values,
              testing::ElementsAre(1, 0, 0, 1, 1, 0, 1, 0));
}

TEST_P(Pools, ResultsHaveTheirChannelsLastAndAutocastWidensOnlyResizing) {
  const Tensor x = open().zeros({2, 3, 4, 4}, {.dtype = DType::bfloat16});
  const Autocast policy(DType::bfloat16);
  EXPECT_EQ(avg_pool2d(x, {.kernel = 2}).layout(),
            (Layout{DType::bfloat16, {2, 3, 2, 2}, {12, 1, 6, 3}}));
  EXPECT_EQ(adaptive_avg_pool2d(x, 1).dtype(), DType::bfloat16);
  EXPECT_EQ(resize(x, 8).dtype(), DType::float32);
}

TEST(BadResamplings, AreRejectedWithTheirCause) {
  const Device device = Device::open("cpu");
  const Tensor x = device.zeros({1, 2, 4, 4});
  EXPECT_REJECTED(max_pool2d(device.zeros({4, 4}), {.kernel = 2}), "max_pool2d", "not [4, 4]");
  EXPECT_REJECTED(max_pool2d(x, {}), "kernel must be from 1");
  EXPECT_REJECTED(max_pool2d(x, {.kernel = 2, .stride = 0}), "stride must be from 1");
  EXPECT_REJECTED(avg_pool2d(x, {.kernel = 3, .padding = 2}), "at most half of the kernel");
  EXPECT_REJECTED(avg_pool2d(x, {.kernel = 5}), "larger than an input of 4");
  EXPECT_REJECTED(adaptive_max_pool2d(x, {1, 0}), "size must be from 1");
  EXPECT_REJECTED(adaptive_avg_pool2d(device.zeros({1, 2, 0, 4}), 1), "height must be from 1");
  EXPECT_REJECTED(resize(device.zeros({1, 1, 2, 2}, {.dtype = DType::int32}), 4), "int32");
  EXPECT_REJECTED(resize(x, 8, {.align_corners = true}), "bilinear interpolation only");
  EXPECT_REJECTED(resize(x, 40000), "at most 2147483647 elements");
}

}  // namespace
}  // namespace reprise::test
