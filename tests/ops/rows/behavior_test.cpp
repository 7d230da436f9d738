// Special values, integers, Autocast and errors of the ops along axes.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/losses.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "tests/ops/edges.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using testing::FloatEq;

std::vector<std::int64_t> integers(const Tensor& x) {
  return x.to_vector<std::int64_t>();
}

REPRISE_ON_EACH_DEVICE(AlongAxes);

TEST_P(AlongAxes, SoftmaxTakesHugeAndMaskedLogits) {
  const Tensor x =
      tensor_of(open(), {2, 3}, {1e30f, -kInfinity, 1e30f, -kInfinity, -kInfinity, -kInfinity});
  EXPECT_THAT(softmax(x).to_vector(), ElementsAre(0.5f, 0, 0.5f, IsNan(), IsNan(), IsNan()));
  const auto half = FloatEq(std::log(0.5f));
  EXPECT_THAT(log_softmax(x).to_vector(),
              ElementsAre(half, -kInfinity, half, IsNan(), IsNan(), IsNan()));
}

TEST_P(AlongAxes, NaNIsTheExtremeInBothDirections) {
  const Tensor x =
      tensor_of(open(), {2, 3}, {kInfinity, kNaN, kNaN, -kInfinity, -kInfinity, -kInfinity});
  EXPECT_THAT(max(x, {.axes = {1}}).to_vector(), ElementsAre(IsNan(), -kInfinity));
  EXPECT_THAT(min(x, {.axes = {1}}).to_vector(), ElementsAre(IsNan(), -kInfinity));
  EXPECT_THAT(integers(argmax(x, {.axes = {1}})), ElementsAre(1, 0));
  EXPECT_THAT(integers(argmin(x, {.axes = {1}})), ElementsAre(1, 0));
}

TEST_P(AlongAxes, TiesShareTheGradientOfAnExtreme) {
  const Tensor x = track_gradient(tensor_of(open(), {6}, {3.0f, 1.0f, 3.0f, 3.0f, 1.0f, 3.0f}));
  EXPECT_THAT(gradients(max(x), {x})[0].to_vector(), ElementsAre(0.25f, 0, 0.25f, 0.25f, 0, 0.25f));
  EXPECT_THAT(gradients(min(x), {x})[0].to_vector(), ElementsAre(0, 0.5f, 0, 0, 0.5f, 0));
}

TEST_P(AlongAxes, TopKPutsNaNFirstAndTheZerosInTheirOrder) {
  const Tensor x = tensor_of(open(), {7}, {-0.0f, -kNaN, 0.0f, -kInfinity, kInfinity, -1.0f, kNaN});
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    EXPECT_THAT(integers(top_k(cast(x, dtype), 7).indices), ElementsAre(1, 6, 4, 0, 2, 5, 3));
  }
}

TEST_P(AlongAxes, IntegersAreExact) {
  const Device device = open();
  constexpr std::int64_t kBig = (std::int64_t{1} << 53U) + 1;
  const Tensor wide = tensor_of<std::int64_t>(device, {4}, {kBig - 1, -kBig, kBig, 2});
  EXPECT_THAT(integers(sum(wide)), ElementsAre(kBig + 1));
  EXPECT_THAT(integers(cumsum(wide, 0)), ElementsAre(kBig - 1, -1, kBig - 1, kBig + 1));
  EXPECT_THAT(integers(max(wide)), ElementsAre(kBig));
  EXPECT_THAT(integers(min(wide)), ElementsAre(-kBig));
  EXPECT_THAT(integers(argmax(wide)), ElementsAre(2));
  EXPECT_THAT(integers(top_k(wide, 3).values), ElementsAre(kBig, kBig - 1, 2));

  const Tensor narrow = tensor_of(device, {3}, {-5, std::numeric_limits<int>::min(), 4});
  EXPECT_THAT(integers(argmin(narrow)), ElementsAre(1));
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_THAT(integers(argmin(tensor_of<std::int64_t>(device, {3}, {-1, kLowest, kLowest}))),
              ElementsAre(1));
  EXPECT_EQ(max(narrow).item<std::int32_t>(), 4);
  EXPECT_THAT(integers(top_k(narrow, 3).indices), ElementsAre(2, 0, 1));
  EXPECT_THAT(integers(sum(full(device, {70001}, 255, DType::uint8))), ElementsAre(70001 * 255));
  const Tensor truths = full(device, {3}, 1, DType::boolean);
  EXPECT_THAT(integers(cumsum(truths, 0)), ElementsAre(1, 2, 3));
  EXPECT_TRUE(min(truths).item<bool>());
}

TEST_P(AlongAxes, NarrowIntegersAreReducedWhereTheyLie) {
  const Device device = open();
  const Tensor bytes = tensor_of<std::uint8_t>(device, {2, 3}, {200, 0, 255, 100, 7, 255});
  EXPECT_THAT(integers(sum(bytes, {.axes = {0}})), ElementsAre(300, 7, 510));
  EXPECT_THAT(min(bytes, {.axes = {1}}).to_vector<std::uint8_t>(), ElementsAre(0, 7));
  EXPECT_THAT(integers(argmin(bytes, {.axes = {0}})), ElementsAre(1, 0, 0));
  EXPECT_THAT(integers(argmin(greater(bytes, 100), {.axes = {1}})), ElementsAre(1, 0));
  Program count = device.record([](const Tensor& x) { return sum(x); });
  EXPECT_EQ(count.plan({bytes}).node_count(), 1);
}

// Vector loops have a body and ends of several widths, and a compiler has been wrong in one of
// them.
TEST_P(AlongAxes, IntegersOfEveryDTypeAreReducedRightAtEveryLength) {
  const Device device = open();
  for (const DType dtype : {DType::boolean, DType::uint8, DType::int32, DType::int64}) {
    for (std::int64_t length = 1; length <= 136; length += on_gpu() ? 45 : 1) {
      SCOPED_TRACE(to_string(Layout::dense({length}, dtype)));
      std::vector<std::int64_t> values(length);
      for (std::int64_t i = 0; i < length; ++i) {
        values[i] = dtype == DType::boolean ? (i * i + length) % 3 / 2 : (i * 37 + length) % 251;
      }
      const Tensor x = cast(device.tensor(values, {length}), dtype);
      const auto wide = [](const Tensor& result) { return integers(cast(result, DType::int64)); };
      const auto [least, largest] = std::ranges::minmax(values);
      std::vector<std::int64_t> running(length);
      std::inclusive_scan(values.begin(), values.end(), running.begin());
      ASSERT_THAT(integers(sum(x)), ElementsAre(running.back()));
      ASSERT_EQ(integers(cumsum(x, 0)), running);
      ASSERT_THAT(wide(min(x)), ElementsAre(least));
      ASSERT_THAT(wide(max(x)), ElementsAre(largest));
      ASSERT_THAT(integers(argmax(x)),
                  ElementsAre(std::ranges::find(values, largest) - values.begin()));
      ASSERT_EQ(wide(max(stack({x, x}), {.axes = {0}})), values);
    }
  }
}

TEST_P(AlongAxes, VarianceSurvivesALargeMeanAndNeedsTwoTerms) {
  const Tensor x = tensor_of(open(), {3}, {1e6f, 1e6f + 1, 1e6f + 2});
  EXPECT_EQ(variance(x).item(), 1);
  EXPECT_THAT(variance(slice(x, 0, 0, 1)).item(), IsNan());
}

TEST_P(AlongAxes, AutocastGivesFloat32WithoutRoundingOnTheWay) {
  const Device device = open();
  const Tensor x = track_gradient(full(device, {264}, 3, DType::bfloat16));
  const Autocast policy(DType::bfloat16);
  EXPECT_EQ(sum(slice(x, 0, 0, 257)).item(), 771);
  EXPECT_EQ(cumsum(x, 0).to_vector()[256], 771);
  EXPECT_THAT(softmax(x).to_vector(), Each(FloatEq(1.0f / 264)));
  EXPECT_THAT(log_softmax(x).to_vector(), Each(FloatEq(-std::log(264.0f))));
  const auto slopes = [&](const Tensor& y) {
    return cast(gradients(sum(slice(y, 0, 0, 2)), {x})[0], DType::float32).to_vector();
  };
  EXPECT_EQ(slopes(cumsum(x, 0))[0], 2);
  EXPECT_NEAR(slopes(log_softmax(x))[263], -2.0 / 264, 1e-4);
}

TEST_P(AlongAxes, SamplesFollowTheSoftmaxAndNeverAMaskedLogit) {
  constexpr std::int64_t kRows = 40000;
  const Tensor row =
      tensor_of(open(), {4}, {-kInfinity, std::log(0.7f), std::log(0.1f), std::log(0.2f)});
  const Tensor logits = broadcast_to(row, {kRows, 4});
  const std::vector<std::int64_t> drawn = integers(sample_categorical(logits));
  const auto share = [&](int index) {
    return static_cast<double>(std::ranges::count(drawn, index)) / kRows;
  };
  EXPECT_EQ(share(0), 0);
  EXPECT_NEAR(share(1), 0.7, 0.01);
  EXPECT_NEAR(share(2), 0.1, 0.01);
  EXPECT_NEAR(share(3), 0.2, 0.01);
  EXPECT_NE(integers(sample_categorical(logits)), drawn);
}

TEST_P(AlongAxes, IgnoredRowsHaveNoLossAndNoGradientWhateverTheyHold) {
  const Device device = open();
  const Tensor labels = full(device, {2}, -100, DType::int64);
  for (const std::int64_t classes : {3, 2001}) {
    const Tensor logits = track_gradient(full(device, {2, classes}, kNaN));
    const Tensor loss = cross_entropy(logits, labels);
    EXPECT_THAT(loss.item(), IsNan());
    EXPECT_THAT(gradients(loss, {logits})[0].to_vector(), Each(0));
    EXPECT_EQ(cross_entropy(logits, labels, {.reduction = Reduction::sum}).item(), 0);
  }
}

TEST_P(AlongAxes, ClassesAreTheSecondAxisOfAnImage) {
  const Device device = open();
  // Three pixels, at which the first of two classes has the probabilities 1/2, 1/4 and 3/4.
  const Tensor logits =
      track_gradient(log(tensor_of(device, {1, 2, 1, 3}, {2.0f, 1.0f, 3.0f, 2.0f, 3.0f, 1.0f})));
  const Tensor labels = tensor_of(device, {1, 1, 3}, {1, 0, 0});
  const Tensor each = cross_entropy(logits, labels, {.reduction = Reduction::none});
  EXPECT_EQ(each.shape(), labels.shape());
  const auto near = [](const std::vector<float>& values) {
    return testing::Pointwise(testing::FloatNear(1e-6f), values);
  };
  EXPECT_THAT(exp(-each).to_vector(), near({0.5f, 0.25f, 0.75f}));
  EXPECT_THAT(gradients(3 * cross_entropy(logits, labels), {logits})[0].to_vector(),
              near({0.5f, -0.75f, -0.25f, -0.5f, 0.75f, 0.25f}));
  EXPECT_FLOAT_EQ(accuracy(logits, labels).item(), 1.0f / 3);
}

TEST(BadAxes, AreRejectedByName) {
  const Device device = Device::open("cpu");
  const Tensor x = device.zeros({2, 3});
  const Tensor empty = device.zeros({2, 0});
  const Tensor labels = device.zeros({2}, {.dtype = DType::int32});
  EXPECT_REJECTED(softmax(x, 2), "softmax", "[2, 3] has no axis 2");
  EXPECT_REJECTED(log_softmax(labels), "not int32");
  EXPECT_REJECTED(cumsum(x, -3), "cumsum", "no axis -3");
  EXPECT_REJECTED(max(empty, {.axes = {1}}), "the reduced axes of [2, 0] hold no elements");
  EXPECT_REJECTED(variance(x, {}, kNaN), "the correction must be finite");
  EXPECT_REJECTED(top_k(x, 4), "k must be from 0 to the size of axis 1 of [2, 3], not 4");
  EXPECT_REJECTED(top_k(x, -1), "not -1");
  EXPECT_REJECTED(top_k(broadcast_to(device.zeros({1}), {std::int64_t{1} << 31U}), 1), "2^31");
  EXPECT_REJECTED(sample_categorical(empty), "[2, 0] has no last axis with a class");
  EXPECT_REJECTED(cross_entropy(x, labels, {.label_smoothing = 1.5}), "from 0 to 1, not 1.5");
}

}  // namespace
}  // namespace reprise::test
