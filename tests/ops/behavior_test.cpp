// What a comparison on ordinary numbers cannot show: special values, integers, aliasing and names.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "random/philox.h"
#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "reprise/random.h"
#include "tests/ops/arrays.h"
#include "tests/ops/edges.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using testing::HasSubstr;

template <class T>
using Limits = std::numeric_limits<T>;

REPRISE_ON_EACH_DEVICE(Elementwise);
REPRISE_ON_EACH_DEVICE(Dropout);
REPRISE_ON_EACH_DEVICE(Products);
REPRISE_ON_EACH_DEVICE(Classification);

TEST_P(Elementwise, IntegersAreExactAndWrap) {
  const Device device = open();
  constexpr std::int64_t kBig = (std::int64_t{1} << 53U) + 1;
  const Tensor wide = vector_of<std::int64_t>(device, {kBig, Limits<std::int64_t>::max(), -3});
  EXPECT_THAT((wide + 1).to_vector<std::int64_t>(),
              ElementsAre(kBig + 1, Limits<std::int64_t>::min(), -2));
  EXPECT_THAT((wide * wide).to_vector<std::int64_t>(), ElementsAre(2 * kBig - 1, 1, 9));
  EXPECT_THAT(cast(wide, DType::uint8).to_vector<std::uint8_t>(), ElementsAre(1, 255, 253));

  const Tensor narrow = vector_of<std::int32_t>(device, {Limits<std::int32_t>::min(), 7});
  EXPECT_THAT((-narrow).to_vector<std::int32_t>(), ElementsAre(Limits<std::int32_t>::min(), -7));
  EXPECT_THAT(relu(narrow).to_vector<std::int32_t>(), ElementsAre(0, 7));

  const Tensor bytes = full(device, {35}, 3, DType::uint8) - 5;
  EXPECT_EQ(cast(bytes, DType::float32).to_vector(), std::vector<float>(35, 254));
}

TEST_P(Elementwise, ACastToAnIntegerTruncatesAndHoldsToTheRange) {
  const Tensor x = vector_of(open(), {-2.9f, 2.9f, 3e9f, 0x1p63f, -kInfinity, kNaN});
  EXPECT_THAT(cast(x, DType::uint8).to_vector<std::uint8_t>(), ElementsAre(0, 2, 255, 255, 0, 0));
  using Int = Limits<std::int32_t>;
  EXPECT_THAT(cast(x, DType::int32).to_vector<std::int32_t>(),
              ElementsAre(-2, 2, Int::max(), Int::max(), Int::min(), 0));
  using Long = Limits<std::int64_t>;
  EXPECT_THAT(cast(x, DType::int64).to_vector<std::int64_t>(),
              ElementsAre(-2, 2, 3'000'000'000, Long::max(), Long::min(), 0));
}

TEST_P(Elementwise, ACastToBFloat16RoundsTiesToEven) {
  const Tensor x = vector_of(open(), {1 + 0x1p-8f, 1 + 0x3p-8f, Limits<float>::max(), kNaN});
  EXPECT_THAT(download(cast(x, DType::bfloat16)).values,
              ElementsAre(1, 1 + 0x1p-6, kInfinity, IsNan()));
}

TEST_P(Elementwise, ActivationsKeepNaNAndSaturate) {
  const Tensor x = track_gradient(vector_of(open(), {kNaN, -kInfinity, 0.0f, 200.0f}));
  EXPECT_THAT(relu(x).to_vector(), ElementsAre(IsNan(), 0, 0, 200));
  EXPECT_THAT(gradients(sum(relu(x)), {x})[0].to_vector(), ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(sigmoid(x).to_vector(), ElementsAre(IsNan(), 0, 0.5, 1));
  EXPECT_THAT(tanh(x).to_vector(), ElementsAre(IsNan(), -1, 0, 1));
}

TEST_P(Elementwise, AssignBroadcastsIntoAViewAndLeavesItsGaps) {
  const Device device = open();
  const Tensor matrix = full(device, {2, 4}, 9);
  assign(slice(matrix, 1, 1, 3), vector_of(device, {1.0f, 2.0f}));
  assign(slice(matrix, 1, 3, 4), 5);
  assign(matrix, matrix);
  EXPECT_THAT(matrix.to_vector(), ElementsAre(9, 1, 2, 5, 9, 1, 2, 5));
}

TEST_P(Elementwise, ADeviceMayEndWhileItsKernelsRun) {
  const Device owner = open();
  const Tensor counts = owner.zeros({1 << 18});
  owner.wait();
  {
    const Tensor borrowed = open().borrow(counts.data(), counts.layout());
    for (int i = 0; i < 50; ++i) assign(borrowed, borrowed + 1);
    owner.compute_stream().wait_for(borrowed.device().compute_stream());
  }
  EXPECT_EQ(mean(counts).item(), 50);
}

TEST_P(Dropout, FollowsTheDevicesSequenceEagerlyAndInReplay) {
  constexpr std::uint64_t kSeed = 7;
  const Device device = open({.seed = kSeed});
  // The numbers are dealt in the order of memory.
  const auto expected = [](const Tensor& x, std::uint64_t draw) {
    return tabulate(x.shape(), [&](const Position& p) {
      const std::uint64_t i = p[0] * x.layout().strides[0] + p[1] * x.layout().strides[1];
      const unsigned word = random::random_bits(kSeed, draw, i / 4).word[i % 4];
      return random::unit_interval(word) >= 0.75 ? 4 : 0;
    });
  };
  const Tensor ones = full(device, {37, 23}, 1);
  const Tensor turned = transpose(full(device, {23, 37}, 1));
  const Tensor half = cast(ones, DType::bfloat16);
  Program step = device.record([](const Tensor& x) { return dropout(x, 0.75); });
  for (std::uint64_t draw = 0; const Tensor& x : {ones, turned, half, ones}) {
    EXPECT_EQ(first_difference(download(dropout(x, 0.75)), expected(x, draw++), 0), "");
    EXPECT_EQ(first_difference(download(step(x)), expected(x, draw++), 0), "");
  }
}

TEST_P(Dropout, ZeroesItsShareAndItsGradientUsesTheSameMask) {
  const Device device = open();
  constexpr std::int64_t kCount = 100'003;
  const Tensor x = track_gradient(full(device, {kCount}, 1));
  const Tensor y = dropout(x, 0.3);
  const Tensor later = dropout(x, 0.3);
  const std::vector<float> values = y.to_vector();
  const auto zeros = static_cast<double>(std::ranges::count(values, 0.0f));
  EXPECT_NEAR(zeros / kCount, 0.3, 4 * std::sqrt(0.3 * 0.7 / kCount));
  EXPECT_FLOAT_EQ(std::ranges::max(values), 1 / 0.7f);
  EXPECT_TRUE(later.to_vector() != values);
  EXPECT_TRUE(gradients(sum(y), {x})[0].to_vector() == values);
}

TEST_P(Dropout, TakesOneDrawWhateverItsProbabilityOrSize) {
  const Device device = open();
  const Tensor x = full(device, {64}, 1);
  EXPECT_EQ(dropout(x, 0).to_vector(), std::vector<float>(64, 1));
  EXPECT_EQ(dropout(x, 1).to_vector(), std::vector<float>(64, 0));
  (void)dropout(slice(x, 0, 0, 0));
  const std::vector<float> fourth = dropout(x).to_vector();
  device.seed(0);
  for (int draw = 0; draw < 3; ++draw) EXPECT_NE(dropout(x).to_vector(), fourth);
  EXPECT_EQ(dropout(x).to_vector(), fourth);
}

struct Layer {
  std::int64_t rows;
  std::int64_t inputs;
  std::int64_t outputs;
  DType dtype = DType::float32;

  [[nodiscard]] std::vector<Tensor> operands(const Device& device) const {
    const auto make = [&](const Shape& shape, unsigned seed) {
      return upload(device, random_array(shape, -1, 1, dtype, seed), dtype);
    };
    return {make({rows, inputs}, 1), make({outputs, inputs}, 2), make({outputs}, 3)};
  }
};

constexpr std::array kLayers{Layer{128, 784, 512}, Layer{96, 512, 512},
                             Layer{128, 512, 10},  Layer{16, 8192, 16},
                             Layer{1, 33, 7},      Layer{128, 512, 256, DType::bfloat16}};

Tensor activated(std::span<const Tensor> x) {
  return relu(linear(x[0], x[1], x[2]));
}

TEST_P(Products, AFusedReluIsOneNodeWithTheBitsOfTwo) {
  for (const bool tf32 : {false, true}) {
    const Device device = open({.tf32 = tf32, .deterministic = true});
    Program step = device.record(activated);
    for (const Layer& layer : kLayers) {
      const std::vector<Tensor> operands = layer.operands(device);
      EXPECT_EQ(step.plan(operands).node_count(), 1);
      EXPECT_TRUE(identical(download(step.run(operands)[0]), download(activated(operands))))
          << layer.rows << " × " << layer.inputs << " × " << layer.outputs << ", tf32 " << tf32;
    }
  }
}

TEST_P(Products, AFusedReluKeepsNaN) {
  for (const bool tf32 : {false, true}) {
    const Device device = open({.tf32 = tf32});
    Program step = device.record(activated);
    for (const Layer& layer : kLayers) {
      const std::vector<Tensor> operands = layer.operands(device);
      assign(slice(slice(operands[0], 0, 0, 1), 1, 0, 1), kNaN);
      const auto is_nan = [](double value) { return std::isnan(value); };
      EXPECT_EQ(std::ranges::count_if(download(step.run(operands)[0]).values, is_nan),
                layer.outputs)
          << layer.rows << " × " << layer.inputs << " × " << layer.outputs << ", tf32 " << tf32;
    }
  }
}

TEST_P(Products, OperandsKeepAllTheirBitsUnlessTheDeviceAllowsTf32) {
  const Device device = open();
  const Tensor fine = full(device, {128, 128}, 1 + 0x1p-14);
  EXPECT_EQ(matmul(fine, full(device, {128, 128}, 1)).to_vector().back(), 128 + 0x1p-7f);
}

TEST_P(Products, GradientsAreNamedAfterTheirLayerAndCopyNothing) {
  const Device device = open();
  Program step = device.record([](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    const std::vector all{track_gradient(x), track_gradient(weight), track_gradient(bias)};
    const Scope scope("fc1");
    std::vector<Tensor> results = gradients(sum(activated(all)), all);
    EXPECT_TRUE(results[1].layout().is_dense());
    return results;
  });
  EXPECT_THAT(
      step.plan(Layer{4, 8, 6}.operands(device)).text(),
      testing::AllOf(HasSubstr("fc1/linear/input_gradient"),
                     HasSubstr("fc1/linear/weight_gradient"), HasSubstr("fc1/linear/bias_gradient"),
                     HasSubstr("fc1/relu/gradient"), testing::Not(HasSubstr("copy"))));
}

/// Two rows of `rest`, in which the first class and the last two have logits of their own.
Tensor logits_of(const Device& device, std::int64_t classes, float rest,
                 const std::array<float, 3>& own) {
  return upload(device, tabulate({2, classes}, [&](const Position& p) {
                  if (p[1] >= classes - 2) return own[p[1] - classes + 3];
                  return p[1] == 0 ? own[0] : rest;
                }));
}

Tensor labels_of(const Device& device, std::int64_t first, std::int64_t second) {
  return vector_of(device, {first, second});
}

/// For part of a warp, a warp, a block, and a block that loads packs.
constexpr std::array<std::int64_t, 4> kClassCounts{5, 200, 1001, 4096};

TEST_P(Classification, CrossEntropyTakesHugeAndMaskedLogits) {
  const Device device = open();
  for (const std::int64_t classes : kClassCounts) {
    SCOPED_TRACE(classes);
    const Tensor logits =
        track_gradient(logits_of(device, classes, -kInfinity, {-kInfinity, 1e30f, 1e30f}));
    const Tensor loss = cross_entropy(logits, labels_of(device, classes - 1, classes - 1));
    EXPECT_FLOAT_EQ(loss.item(), std::log(2.0f));
    const Tensor expected = logits_of(device, classes, 0, {0, 0.25f, -0.25f});
    EXPECT_EQ(first_difference(download(gradients(loss, {logits})[0]), download(expected), 1e-6),
              "");
    EXPECT_EQ(cross_entropy(logits, labels_of(device, 0, classes - 1)).item(), kInfinity);
    const Tensor spoiled = logits_of(device, classes, -kInfinity, {kNaN, 0, 0});
    EXPECT_THAT(cross_entropy(spoiled, labels_of(device, classes - 1, classes - 1)).item(),
                IsNan());
  }
}

TEST_P(Classification, AccuracyTakesTheFirstLargestLogit) {
  const Device device = open();
  for (const std::int64_t classes : kClassCounts) {
    SCOPED_TRACE(classes);
    const auto predicts = [&](std::int64_t label, float rest, const std::array<float, 3>& own) {
      return accuracy(logits_of(device, classes, rest, own), labels_of(device, label, label))
          .item();
    };
    EXPECT_EQ(predicts(0, 0, {1, 1, 1}), 1);
    EXPECT_EQ(predicts(classes - 2, 0, {0, 1, 1}), 1);
    EXPECT_EQ(predicts(classes - 1, 0, {0, 1, 1}), 0);
    EXPECT_EQ(predicts(0, -kInfinity, {-kInfinity, -kInfinity, -kInfinity}), 1);
    EXPECT_EQ(predicts(classes - 2, 0, {kInfinity, kNaN, kNaN}), 1);
  }
}

TEST_P(Classification, ALabelOutOfRangeIsAnErrorThatLeavesNaN) {
  const Device device = open();
  for (const std::int64_t classes : kClassCounts) {
    const Tensor logits = track_gradient(logits_of(device, classes, 0, {1, 2, 3}));
    for (const std::int64_t bad : {std::int64_t{-1}, classes, std::int64_t{1} << 32U}) {
      const Tensor labels = labels_of(device, 0, bad);
      const auto expect_error_and_nan = [&](const Tensor& result) {
        EXPECT_THROW(device.wait(), IndexOutOfRange);
        EXPECT_THAT(result.to_vector().back(), IsNan());
      };
      const Tensor loss = cross_entropy(logits, labels);
      expect_error_and_nan(loss);
      expect_error_and_nan(gradients(loss, {logits})[0]);
      expect_error_and_nan(accuracy(logits, labels));
    }
  }
}

struct RowOp {
  std::string_view name;
  /// From bfloat16 [rows, kRowWidth] to something with a row for each, which depends on no other.
  Tensor (*run)(const Tensor& x);
};

constexpr std::int64_t kRowWidth = 1024;

Tensor loss_gradient(const Tensor& x) {
  const Tensor logits = track_gradient(x);
  const Tensor labels = full(x.device(), {x.shape()[0]}, 5, DType::int32);
  return gradients(cross_entropy(logits, labels, {.reduction = Reduction::sum}), {logits})[0];
}

Tensor with_fixed_statistics(const Tensor& x) {
  return batch_norm(x, full(x.device(), {kRowWidth}, 1), full(x.device(), {kRowWidth}, 4), {}, {});
}

// 34 heads bring the longest batch within what the fused kernels take.
Tensor attention_within_rows(const Tensor& x) {
  const Tensor heads = reshape(x, {-1, std::gcd(x.shape()[0], 34), 16, kRowWidth / 16});
  return reshape(attention(heads, heads, heads), x.shape());
}

// clang-format off
constexpr std::array<RowOp, 12> kRowOps{{
    {"tanh", [](const Tensor& x) { return tanh(x); }},
    {"pad", [](const Tensor& x) { return pad(x, {1, 0}); }},
    {"sum", [](const Tensor& x) { return sum(x, {.axes = {1}}); }},
    {"softmax", [](const Tensor& x) { return softmax(x); }},
    {"cumsum", [](const Tensor& x) { return cumsum(x, 1); }},
    {"top_k", [](const Tensor& x) { return top_k(x, 2).values; }},
    {"embedding", [](const Tensor& x) { return embedding(arange(x.device(), static_cast<double>(x.shape()[0])), x); }},
    {"layer_norm", [](const Tensor& x) { return layer_norm(x); }},
    {"batch_norm", with_fixed_statistics},
    {"attention", attention_within_rows},
    {"cross_entropy", loss_gradient},
    {"matmul", [](const Tensor& x) { return matmul(x, full(x.device(), {kRowWidth, 8}, 1, x.dtype())); }},
}};
// clang-format on

/// Overwrites the last two rows of `x`, and expects each op to treat them as it does alone.
void expect_last_rows_are_reached(const Tensor& x) {
  const auto last_rows = [](const Tensor& y) {
    return slice(y, 0, y.shape()[0] - 2, y.shape()[0]);
  };
  const Tensor alone =
      upload(x.device(), random_array({2, kRowWidth}, 0, 2, x.dtype(), 1), x.dtype());
  assign(last_rows(x), alone);
  for (const auto& [name, run] : kRowOps) {
    EXPECT_EQ(first_difference(download(last_rows(run(x))), download(run(alone)), 0x1p-7), "")
        << name;
  }
}

REPRISE_ON_EACH_DEVICE(HugeStrides);

// The memory between the rows is never touched.
TEST_P(HugeStrides, OffsetsPassTwoToThe31) {
  constexpr std::int64_t kStride = std::int64_t{1} << 31U;
  const Tensor memory = open().empty({kStride + kRowWidth}, {.dtype = DType::bfloat16});
  expect_last_rows_are_reached(memory.view({memory.dtype(), {2, kRowWidth}, {kStride, 1}}));
}

// A CPU would take too long over these.
using HugeTensors = OnGpu;

TEST_F(HugeTensors, IndicesPassTwoToThe31) {
  const Device device = Device::open("cuda");
  constexpr std::int64_t kCount = (std::int64_t{1} << 31U) + 19;
  const Tensor bytes = full(device, {kCount}, 7, DType::uint8);
  EXPECT_EQ(slice(bytes, 0, kCount - 21, kCount).to_vector<std::uint8_t>(),
            std::vector<std::uint8_t>(21, 7));
  const Tensor ends = bytes.view({.dtype = DType::uint8, .shape = {2}, .strides = {kCount - 1}});
  EXPECT_THAT((ends + 1).to_vector<std::uint8_t>(), ElementsAre(8, 8));
  EXPECT_EQ(sum(bytes).item<std::int64_t>(), 7 * kCount);

  const Tensor row = device.zeros({1 << 20});
  assign(slice(row, 0, 0, 1), 1);
  EXPECT_EQ(sum(broadcast_to(row, {2049, 1 << 20})).item(), 2049);
}

TEST_F(HugeTensors, RowsPassTwoToThe31) {
  constexpr std::int64_t kRows = (std::int64_t{1} << 31U) / kRowWidth + 2;
  const Tensor x = Device::open("cuda").zeros({kRows, kRowWidth}, {.dtype = DType::bfloat16});
  expect_last_rows_are_reached(x);
  EXPECT_GE(argmax(x).item<std::int64_t>(), (kRows - 2) * kRowWidth);
  fill_bernoulli(x, 1);
  EXPECT_EQ(download(min(x)).values[0], 1);
}

}  // namespace
}  // namespace reprise::test
