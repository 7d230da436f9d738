// Running statistics, precision, errors, and sizes at which finite differences take too long.

#include "reprise/ops/norms.h"

#include <omp.h>

#include <limits>

#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "tests/ops/edges.h"
#include "tests/ops/norms/reference.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using testing::FloatEq;

enum class Kind : std::uint8_t { batch, layer };

/// A matrix with a weight and a bias for each column, and a gradient for the result.
struct Problem {
  Kind kind;
  DType dtype;
  Array x;
  Array weight;
  Array bias;
  Array gradient;

  Problem(Kind which, const Shape& shape, DType type, double center = 1)
      : kind(which),
        dtype(type),
        x(random_array(shape, center - 2, center + 2, type, 1)),
        weight(random_array({shape[1]}, 0.5, 2, DType::float32, 2)),
        bias(random_array({shape[1]}, -1, 1, DType::float32, 3)),
        gradient(random_array(shape, -1, 2, type, 4)) {}

  /// The result, then the gradients of x, the weight and the bias.
  [[nodiscard]] std::vector<Array> run(const Device& device) const {
    const std::vector in{track_gradient(upload(device, x, dtype)),
                         track_gradient(upload(device, weight)),
                         track_gradient(upload(device, bias))};
    const Tensor y = kind == Kind::batch
                         ? batch_norm(in[0], {}, {}, in[1], in[2], {.training = true})
                         : layer_norm(in[0], in[1], in[2]);
    const std::vector<Tensor> out = gradients(sum(y * upload(device, gradient, dtype)), in);
    return {download(y), download(out[0]), download(out[1]), download(out[2])};
  }

  [[nodiscard]] std::vector<Array> reference() const {
    const Sets columns = Sets::columns(x.shape);
    const Sets sets = kind == Kind::batch ? columns : Sets::rows(x.shape, columns.count);
    const Moments moments = Moments::of(x, sets);
    const Array unit = moments.normalize(x);
    Array of_x = scale_and_shift(gradient, columns, &weight, nullptr);
    const auto offsets = sets.means(x, [&](std::size_t i) { return of_x.values[i]; });
    const auto slopes =
        sets.means(x, [&](std::size_t i) { return of_x.values[i] * unit.values[i]; });
    for (std::size_t i = 0; i < x.values.size(); ++i) {
      const std::size_t set = sets.of(i);
      of_x.values[i] -= offsets[set] + slopes[set] * unit.values[i];
      of_x.values[i] /= std::sqrt(moments.variance[set] + 1e-5);
    }
    const auto product = [&](std::size_t i) { return gradient.values[i] * unit.values[i]; };
    return {scale_and_shift(unit, columns, &weight, &bias),
            of_x,
            {weight.shape, columns.sums(x, product)},
            {bias.shape, columns.sums(x, [&](std::size_t i) { return gradient.values[i]; })}};
  }

  void expect_accurate(const Device& device, double tolerance) const {
    const std::vector<Array> actual = run(device);
    const std::vector<Array> expected = reference();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(first_difference(actual[i], expected[i], tolerance), "")
          << "result " << i << " for " << to_string(Layout::dense(x.shape, dtype));
    }
  }
};

REPRISE_ON_EACH_DEVICE(Norms);

TEST_P(Norms, BatchNormSumsManyParts) {
  const Device device = open();
  Problem(Kind::batch, {60001, 32}, DType::float32).expect_accurate(device, 5e-5);
  Problem(Kind::batch, {1501, 1032}, DType::bfloat16).expect_accurate(device, 0x1p-8);
  Problem(Kind::batch, {20001, 3}, DType::float16).expect_accurate(device, 0x1p-10);
}

TEST_P(Norms, LayerNormSumsManyParts) {
  const Device device = open();
  Problem(Kind::layer, {2201, 384}, DType::float32).expect_accurate(device, 1e-5);
  Problem(Kind::layer, {1101, 768}, DType::bfloat16).expect_accurate(device, 0x1p-8);
  Problem(Kind::layer, {301, 4104}, DType::float32).expect_accurate(device, 1e-5);
}

// A float32 sum of squares would lose the whole variance here. The mean itself has steps of 2^-10.
TEST_P(Norms, ALargeMeanDoesNotCancelTheVariance) {
  const Device device = open();
  Problem(Kind::batch, {3000, 40}, DType::float32, 1e4).expect_accurate(device, 0.2);
  Problem(Kind::layer, {40, 768}, DType::float32, 1e4).expect_accurate(device, 1e-2);
  const Array x = random_array({3000, 40}, 9998, 10002, DType::float32, 1);
  const Tensor variance = device.zeros({40});
  (void)batch_norm(upload(device, x), device.zeros({40}), variance, {}, {},
                   {.training = true, .momentum = 1});
  const Array expected{{40}, Moments::of(x, Sets::channels(x.shape)).variance};
  EXPECT_EQ(first_difference(download(variance), expected, 1e-3), "");
}

TEST_P(Norms, NeitherAnOutlierNorALargeMeanCostsGroupNormItsDigits) {
  const Device device = open();
  constexpr std::int64_t kPixels = 128 * 128;
  for (const std::int64_t outlier : {std::int64_t{0}, kPixels * 2 / 7, kPixels * 3 / 7}) {
    Array x = random_array({1, 4, 128, 128}, 99, 101, DType::float32, 1);
    for (std::int64_t channel = 0; channel < 4; ++channel) {
      x.values[channel * kPixels + outlier] = 1e4;
    }
    const Array expected = Moments::of(x, Sets::rows(x.shape, 2 * kPixels)).normalize(x);
    const Tensor image = upload(device, x);
    for (const Tensor& operand : {image, to_channels_last(image)}) {
      EXPECT_EQ(first_difference(download(group_norm(operand, 2)), expected, 5e-5), "");
    }
  }
}

TEST_P(Norms, TrainingMovesTheRunningStatisticsOnceForEachCallOrReplay) {
  const Device device = open();
  const Tensor x = device.tensor(std::vector<float>{1, 10, 3, 10, 8, 10}, {3, 2});
  const Tensor mean = device.zeros({2});
  const Tensor spaced = full(device, {4}, 1);
  const Tensor variance = spaced.view({.shape = {2}, .strides = {2}});
  // The result is dropped, so only the declared write keeps the node.
  const auto step = [&](const Tensor& input) {
    (void)batch_norm(input, mean, variance, {}, {}, {.training = true, .momentum = 0.5});
    return input + 1;
  };
  (void)step(x);
  EXPECT_THAT(mean.to_vector(), ElementsAre(FloatEq(2), FloatEq(5)));
  EXPECT_THAT(spaced.to_vector(), ElementsAre(FloatEq(7), 1, FloatEq(0.5), 1));

  Program program = device.record(step);
  (void)program(x);
  (void)program(x);
  (void)batch_norm(x, mean, variance, {}, {});
  (void)step(slice(x, 0, 0, 0));
  EXPECT_THAT(mean.to_vector(), ElementsAre(FloatEq(3.5), FloatEq(8.75)));
  EXPECT_THAT(spaced.to_vector(), ElementsAre(FloatEq(11.5), 1, FloatEq(0.125), 1));
}

TEST_P(Norms, GradientsPassTwoUsesOfTheSameRunningStatistics) {
  const Device device = open();
  const Tensor x = upload(device, random_array({6, 2}, -1, 1, DType::float32, 1));
  const Tensor mean = device.zeros({2});
  const Tensor variance = device.zeros({2});
  const Tensor bias = track_gradient(device.zeros({2}));
  const auto use = [&] { return batch_norm(x, mean, variance, {}, bias, {.training = true}); };
  EXPECT_THAT(gradients(sum(use() + use()), {bias})[0].to_vector(), Each(12));
}

TEST_P(Norms, ANaNSpoilsOnlyItsOwnChannelOrRow) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const Tensor x = open().tensor(std::vector<float>{nan, 1, 5, 3}, {2, 2});
  EXPECT_THAT(batch_norm(x, {}, {}, {}, {}, {.training = true, .epsilon = 0}).to_vector(),
              ElementsAre(IsNan(), -1, IsNan(), 1));
  EXPECT_THAT(layer_norm(x, {}, {}, {.epsilon = 0}).to_vector(),
              ElementsAre(IsNan(), IsNan(), 1, -1));
}

class NormsOnCpu : public testing::Test {
 public:
  Device device = Device::open("cpu");
  Tensor x = device.zeros({2, 4, 3});
  Tensor three = device.zeros({3});
  Tensor four = device.zeros({4});
  Tensor other = device.zeros({4});
};

TEST_F(NormsOnCpu, NoResultDependsOnTheNumberOfThreads) {
  const int threads = omp_get_max_threads();
  for (const Kind kind : {Kind::batch, Kind::layer}) {
    const Problem problem(kind, {700, 300}, DType::float32);
    omp_set_num_threads(1);
    const std::vector<Array> alone = problem.run(device);
    omp_set_num_threads(3);
    EXPECT_TRUE(std::ranges::equal(problem.run(device), alone, identical));
  }
  omp_set_num_threads(threads);
}

TEST_F(NormsOnCpu, AutocastWidensAllButBatchNorm) {
  const Tensor narrow = cast(x, DType::bfloat16);
  EXPECT_EQ(layer_norm(narrow, three).dtype(), DType::bfloat16);
  EXPECT_EQ(group_norm(narrow, 2, four).dtype(), DType::bfloat16);
  const Autocast policy(DType::bfloat16);
  EXPECT_EQ(layer_norm(narrow, three).dtype(), DType::float32);
  EXPECT_EQ(rms_norm(narrow, three).dtype(), DType::bfloat16);
  EXPECT_EQ(group_norm(narrow, 2).dtype(), DType::float32);
  EXPECT_EQ(batch_norm(narrow, four, other, four, four).layout(),
            (Layout{.dtype = DType::bfloat16, .shape = {2, 4, 3}, .strides = {12, 1, 4}}));
}

TEST_F(NormsOnCpu, RmsNormsDefaultEpsilonIsThatOfFloat32) {
  EXPECT_FLOAT_EQ(rms_norm(full(device, {1}, 0x1p-12)).item(), 1 / std::sqrt(3.0F));
}

TEST_F(NormsOnCpu, BadOperandsAreRejectedByName) {
  const BatchNormOptions training{.training = true};
  const Tensor half = cast(four, DType::float16);
  const Tensor repeated = broadcast_to(device.zeros({1}), {4});
  const std::vector<std::pair<std::function<Tensor()>, std::string>> calls{
      {[&] { return batch_norm(four, {}, {}, {}, {}, training); }, "[batch, channels, ...]"},
      {[&] { return batch_norm(reshape(four, {1, 4, 1}), {}, {}, {}, {}, training); },
       "more than one value for each channel"},
      {[&] { return batch_norm(x, {}, {}, {}, {}); }, "needs the running statistics"},
      {[&] { return batch_norm(x, four, {}, {}, {}, training); }, "or neither"},
      {[&] { return batch_norm(x, four, three, {}, {}); }, "must be float32[4], not float32[3]"},
      {[&] { return batch_norm(x, half, four, {}, {}); }, "must be float32[4], not float16[4]"},
      {[&] { return batch_norm(x, four, four, {}, {}, training); }, "memory of its own"},
      {[&] { return batch_norm(x, four, other, four, {}, training); }, "memory of its own"},
      {[&] { return batch_norm(x, four, repeated, {}, {}, training); }, "overlap each other"},
      {[&] { return batch_norm(x, four, other, {}, {}, {.training = true, .momentum = 2}); },
       "momentum must be from 0 to 1"},
      {[&] { return batch_norm(x, four, other, three, {}); }, "weight must be [4], not [3]"},
      {[&] { return layer_norm(x, three, four); }, "bias must be [3], not [4]"},
      {[&] { return layer_norm(four, half); }, "not float16"},
      {[&] { return layer_norm(x, {}, {}, {.axes = 4}); }, "last 4 axes"},
      {[&] { return rms_norm(x, {}, {.axes = 0}); }, "last 0 axes"},
      {[&] { return rms_norm(x, {}, {.epsilon = -1}); }, "epsilon"},
      {[&] { return rms_norm(cast(x, DType::int32)); }, "floating dtype"},
      {[&] { return group_norm(x, 3); }, "3 groups do not divide the 4 channels"},
      {[&] { return group_norm(x, 0); }, "0 groups"},
  };
  for (const auto& [call, message] : calls) {
    EXPECT_THAT(call, fails_with<InvalidArgument>("_norm", message));
  }
}

}  // namespace
}  // namespace reprise::test
