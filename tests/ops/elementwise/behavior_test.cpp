#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/element.h"
#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/losses.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "tests/ops/arrays.h"
#include "tests/ops/edges.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using enum DType;

Tensor row_of(const Device& device, const std::vector<double>& values, DType dtype = float32) {
  const Tensor row = upload(device, {{std::ssize(values)}, values});
  return dtype == float32 ? row : cast(row, dtype);
}

std::vector<float> values_of(const Tensor& x) {
  return (x.dtype() == float32 ? x : cast(x, float32)).to_vector();
}

std::vector<float> slopes(const Tensor& y, const Tensor& x) {
  return values_of(gradients(sum(y), {x})[0]);
}

struct Curve {
  std::string_view name;
  Tensor (*run)(const Tensor&, SourceLine);
  double (*reference)(double);
  double low = -6;
  double high = 6;
};

double tanh_approximation(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

REPRISE_ON_EACH_DEVICE(Functions);

// Dtypes and strides are the same to all of them, and are left to the table of cases.
TEST_P(Functions, AndTheirSlopesMatchFloat64) {
  const Device device = open();
  const std::vector<Curve> curves{
      {"abs", abs, std::abs},
      {"sign", sign, [](double x) { return std::copysign(1.0, x); }},
      {"floor", floor, std::floor},
      {"ceil", ceil, std::ceil},
      {"round", round, std::nearbyint},
      {"exp", exp, std::exp},
      {"expm1", expm1, std::expm1, -1e-3, 1e-3},
      {"log", log, std::log, 0.1},
      {"log1p", log1p, std::log1p, -1e-3, 1e-3},
      {"sqrt", sqrt, std::sqrt, 0.1},
      {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.1},
      {"sin", sin, std::sin},
      {"cos", cos, std::cos},
      {"erf", erf, std::erf},
      {"gelu", gelu, [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }},
      {"gelu_tanh", gelu_tanh, tanh_approximation},
      {"silu", silu, [](double x) { return x / (1 + std::exp(-x)); }, -12, 12},
      {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
  };
  for (const Curve& curve : curves) {
    SCOPED_TRACE(curve.name);
    const Array points = random_array({301}, curve.low, curve.high, float32, 1);
    const auto shifted = [&](const Position& p, double by) {
      return curve.reference(points[p] + by);
    };
    const Array expected = tabulate(points.shape, [&](const Position& p) { return shifted(p, 0); });
    const Array slope = tabulate(points.shape, [&](const Position& p) {
      return (shifted(p, 1e-7) - shifted(p, -1e-7)) / 2e-7;
    });
    const Tensor x = track_gradient(upload(device, points));
    const Tensor y = curve.run(x, SourceLine::current());
    EXPECT_EQ(first_difference(download(y), expected, 2e-6), "");
    EXPECT_EQ(first_difference(download(gradients(sum(y), {x})[0]), slope, 1e-5), "");
  }
}

TEST_P(Functions, OfGatesSaturateAndKeepNaN) {
  const Tensor x = track_gradient(row_of(open(), {kNaN, -1e10, -200, 0, 200, 1e10}));
  for (const auto gated : {gelu, gelu_tanh, silu}) {
    const Tensor y = gated(x, SourceLine::current());
    EXPECT_THAT(values_of(y), ElementsAre(IsNan(), 0, 0, 0, 200, 1e10));
    EXPECT_THAT(slopes(y, x), ElementsAre(IsNan(), 0, 0, 0.5, 1, 1));
  }
}

TEST_P(Functions, TreatNaNAndTiesAsPyTorchDoes) {
  const Device device = open();
  const Tensor x = track_gradient(row_of(device, {kNaN, 0, 1, 2, 2.5}));
  const Tensor y = row_of(device, {0, kNaN, 1, 3, 0});
  EXPECT_THAT(values_of(maximum(x, y)), ElementsAre(IsNan(), IsNan(), 1, 3, 2.5));
  EXPECT_THAT(values_of(minimum(x, y)), ElementsAre(IsNan(), IsNan(), 1, 2, 0));
  EXPECT_THAT(slopes(maximum(x, y), x), ElementsAre(1, 1, 0.5, 0, 1));
  EXPECT_THAT(slopes(minimum(y, x), x), ElementsAre(1, 1, 0.5, 1, 0));
  EXPECT_THAT(values_of(clamp(x, 1, 2)), ElementsAre(IsNan(), 1, 1, 2, 2));
  EXPECT_THAT(slopes(clamp(x, 1, 2), x), ElementsAre(0, 0, 1, 1, 0));
  EXPECT_THAT(values_of(sign(x)), ElementsAre(0, 0, 1, 1, 1));
  EXPECT_THAT(values_of(round(x)), ElementsAre(IsNan(), 0, 1, 2, 2));
  EXPECT_THAT(slopes(leaky_relu(x, 0.25), x), ElementsAre(0.25, 0.25, 1, 1, 1));
  EXPECT_THAT(slopes(pow(x, 0), x), ElementsAre(0, 0, 0, 0, 0));
  EXPECT_THAT(slopes(pow(0, x), x), ElementsAre(IsNan(), 0, 0, 0, 0));
}

TEST_P(Functions, CompareAndConnect) {
  const Device device = open();
  const Tensor x = row_of(device, {kNaN, 0, 1, kInfinity});
  EXPECT_THAT(equal(x, 1).to_vector<bool>(), ElementsAre(false, false, true, false));
  EXPECT_THAT(values_of(not_equal(x, 1)), ElementsAre(1, 1, 0, 1));
  EXPECT_THAT(values_of(less(x, 1)), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(values_of(less_equal(x, 1)), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(values_of(greater(x, 1)), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(values_of(greater_equal(1, x)), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(values_of(is_finite(x)), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(values_of(logical_not(x)), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(values_of(logical_and(x, is_finite(x))), ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(values_of(logical_or(less(x, 0), x)), ElementsAre(1, 0, 1, 1));
  EXPECT_THAT(values_of(where(is_finite(x), x, -1)), ElementsAre(-1, 0, 1, -1));
  EXPECT_THAT(values_of(row_of(device, {kNaN, -0.0, 0.25, 256}, boolean)), ElementsAre(1, 0, 1, 1));
  EXPECT_THAT(values_of(cast(row_of(device, {0, 256}, int32), boolean)), ElementsAre(0, 1));
  EXPECT_THAT(values_of(equal(row_of(device, {0.1, 0.2}, bfloat16), 0.1)), ElementsAre(1, 0));
  EXPECT_THAT(values_of(greater(row_of(device, {0, 255}, uint8), -1)), ElementsAre(1, 1));
}

TEST_P(Functions, OfIntegersAreExact) {
  const Device device = open();
  const Tensor x = row_of(device, {-3, -1, 0, 2}, int64);
  const auto exactly = [](const Tensor& y) { return y.to_vector<std::int64_t>(); };
  EXPECT_THAT(exactly(pow(x, 39)), ElementsAre(-4052555153018976267, -1, 0, 1LL << 39U));
  EXPECT_THAT(exactly(pow(x, x)), ElementsAre(0, -1, 1, 4));
  EXPECT_THAT(exactly(abs(x)), ElementsAre(3, 1, 0, 2));
  EXPECT_THAT(exactly(sign(x)), ElementsAre(-1, -1, 0, 1));
  EXPECT_THAT(exactly(clamp(x, -2, 1)), ElementsAre(-2, -1, 0, 1));
  constexpr std::int64_t kBig = (1LL << 62U) + 1;
  EXPECT_THAT(exactly(x + kBig), ElementsAre(kBig - 3, kBig - 1, kBig, kBig + 2));
  EXPECT_THAT(values_of(less(x + kBig, kBig)), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT((x / 2).to_vector(), ElementsAre(-1.5, -0.5, 0, 1));
  const Tensor truths = cast(x, boolean);
  EXPECT_THAT(values_of(truths + truths), ElementsAre(1, 1, 0, 1));
}

TEST_P(Functions, DivideDownwardAsPythonDoes) {
  const Device device = open();
  for (const DType dtype : {int32, float32}) {
    const Tensor a = row_of(device, {7, -7, 7, -7, 6, 5}, dtype);
    const Tensor b = row_of(device, {2, 2, -2, -2, -3, -1}, dtype);
    EXPECT_THAT(values_of(floor_divide(a, b)), ElementsAre(3, -4, -4, 3, -2, -5));
    EXPECT_THAT(values_of(remainder(a, b)), ElementsAre(1, 1, -1, -1, 0, 0));
  }
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  const Tensor traps = row_of(device, {0, -1}, int64);
  EXPECT_THAT(floor_divide(kLowest, traps).to_vector<std::int64_t>(), ElementsAre(0, kLowest));
  EXPECT_THAT(values_of(remainder(kLowest, traps)), ElementsAre(0, 0));

  // The float32 nearest 0.1 is above it, so it goes into 1 only nine times.
  const Tensor x = track_gradient(row_of(device, {0.1, -kInfinity, 0}));
  EXPECT_THAT(values_of(floor_divide(1, x)), ElementsAre(9, -1, kInfinity));
  EXPECT_THAT(slopes(remainder(1, x), x), ElementsAre(-9, 1, -kInfinity));
  EXPECT_THAT(slopes(remainder(x, 1), x), ElementsAre(1, 1, 1));
  EXPECT_THAT(slopes(floor_divide(x, 1), x), ElementsAre(0, 0, 0));
}

TEST_P(Functions, ClampGivesItsGradientToWhatDecides) {
  const Device device = open();
  const Tensor x = track_gradient(row_of(device, {0, 1, 3, 2, 0}));
  const Tensor low = track_gradient(row_of(device, {1, 1, 1, 5, kNaN}));
  const Tensor high = track_gradient(full(device, {}, 2));
  EXPECT_THAT(values_of(clamp(x, low, high)), ElementsAre(1, 1, 2, 2, IsNan()));
  EXPECT_THAT(slopes(clamp(x, low, high), x), ElementsAre(0, 1, 0, 0, 0));
  EXPECT_THAT(slopes(clamp(x, low, high), low), ElementsAre(1, 0, 0, 0, 0));
  EXPECT_THAT(slopes(clamp(x, low, high), high), ElementsAre(2));
  EXPECT_THAT(slopes(clamp(x, {}, high), high), ElementsAre(1));
  EXPECT_THAT(slopes(clamp(x, high * kInfinity, {}), high), ElementsAre(kInfinity));
}

TEST_P(Functions, OfPositionsCountAlongTheirAxes) {
  const Device device = open();
  EXPECT_THAT(arange(device, 0, {.start = 7, .step = -3}).to_vector<std::int64_t>(),
              ElementsAre(7, 4, 1));
  EXPECT_THAT(arange(device, 1.1, {.step = 0.25, .dtype = float32}).to_vector(),
              ElementsAre(0, 0.25, 0.5, 0.75, 1));
  EXPECT_EQ(arange(device, 0).shape(), Shape{0});
  EXPECT_THAT(values_of(tril(full(device, {2, 3}, 1, boolean))), ElementsAre(1, 0, 0, 1, 1, 0));
  EXPECT_THAT(values_of(triu(full(device, {3, 1}, kInfinity), -1)),
              ElementsAre(kInfinity, kInfinity, 0));
}

TEST_P(Functions, KeepChannelsLastForwardAndBackward) {
  const Device device = open();
  const Tensor image = track_gradient(permute(full(device, {2, 3, 5, 8}, 1), {0, 3, 1, 2}));
  const Tensor scale = full(device, {8, 1, 1}, 1);
  const Tensor inner = cast(scale * image, bfloat16);
  const Tensor dropped = dropout(relu(inner));
  EXPECT_EQ(dropped.layout().strides, image.layout().strides);
  const Tensor gradient = gradients(sum(dropped * full(device, image.shape(), 1)), {image})[0];
  EXPECT_EQ(values_of(gradient), values_of(dropped)) << "the gradient has another mask";
  EXPECT_EQ(cast(image, float32).layout(), image.layout());
}

TEST_P(Functions, OfOrderCopyOnlyWhatIsInAnother) {
  const Tensor dense = reshape(arange(open(), 12, {.dtype = float32}), {1, 2, 2, 3});
  const Tensor image = to_channels_last(dense);
  EXPECT_EQ(image.layout().strides, (Strides{12, 1, 6, 2}));
  EXPECT_EQ(to_channels_last(image).data(), image.data());
  EXPECT_EQ(contiguous(dense).data(), dense.data());
  EXPECT_EQ(contiguous(image).layout(), dense.layout());
  EXPECT_NE(clone(image).data(), image.data());
  const Tensor x = track_gradient(dense);
  const Tensor y = contiguous(clone(to_channels_last(x)));
  EXPECT_EQ(values_of(y), values_of(dense));
  EXPECT_EQ(slopes(y * dense, x), values_of(dense));
}

TEST_P(Functions, OfLossStayFiniteForLargeLogits) {
  const Device device = open();
  const Tensor loss = binary_cross_entropy_with_logits(
      row_of(device, {-512, 512, 512}, bfloat16), row_of(device, {1, 1, 0.5}), Reduction::none);
  EXPECT_THAT(loss.to_vector(), ElementsAre(512, 0, 256));
}

TEST(Promotion, FollowsPyTorch) {
  const Device device = Device::open("cpu");
  const auto row = [&](DType dtype) { return full(device, {2}, 1, dtype); };
  const auto single = [&](DType dtype) { return full(device, {}, 1, dtype); };
  const std::vector<std::pair<Tensor, DType>> results{
      {row(float32) + row(bfloat16), float32},
      {row(float16) + row(bfloat16), float32},
      {row(int64) * row(float16), float16},
      {row(uint8) - row(int32), int32},
      {row(boolean) * row(uint8), uint8},
      {single(float32) * row(bfloat16), bfloat16},
      {single(float32) * single(bfloat16), float32},
      {single(int64) + row(int32), int32},
      {single(bfloat16) + row(int64), bfloat16},
      {single(bfloat16) * 0.5, bfloat16},
      {row(int32) * 2, int32},
      {row(int32) * 2.0, float32},
      {row(uint8) * std::size_t{2}, uint8},
      {row(int64) * std::numeric_limits<std::uint64_t>::max(), float32},
      {pow(row(int32), 2.0F), float32},
      {row(boolean) * true, boolean},
      {floor_divide(row(uint8), 2), uint8},
      {row(boolean) + 1, int64},
      {row(uint8) / row(uint8), float32},
      {row(uint8) / 256, float32},
      {exp(row(int32)), float32},
      {floor(row(int32)), int32},
      {clamp(row(int32), 0, 1.0), float32},
      {clamp(row(int32), single(float32), row(float16)), float16},
      {where(row(boolean), row(float16), -kInfinity), float16},
      {where(row(boolean), 1, 0), int64},
      {where(row(boolean), 1.0, 0), float32},
  };
  for (int index = 0; const auto& [result, dtype] : results) {
    EXPECT_EQ(result.dtype(), dtype) << "row " << index;
    ++index;
  }
  const Tensor narrow = track_gradient(row(bfloat16));
  EXPECT_THAT(slopes(narrow * (3 * row(float32)) * row(int32), narrow), ElementsAre(3, 3));
}

TEST(Promotion, UnderAutocastWidensWhatNeedsRange) {
  const Tensor x = full(Device::open("cpu"), {2}, 1, float16);
  EXPECT_EQ(exp(x).dtype(), float16);
  const Autocast policy(float16);
  for (const Tensor& y : {exp(x), expm1(x), log(x), log1p(x), rsqrt(x), pow(x, 2)}) {
    EXPECT_EQ(y.dtype(), float32);
  }
  for (const Tensor& y : {sqrt(x), gelu(x), x * x}) EXPECT_EQ(y.dtype(), float16);
}

TEST(BadElements, AreRejectedByName) {
  const Device device = Device::open("cpu");
  const Tensor x = device.zeros({3});
  const Tensor truths = cast(x, boolean);
  EXPECT_REJECTED(where(x, x, 0), "where", "must be boolean, not float32");
  EXPECT_REJECTED(where(truths, 0, device.zeros({2})), "do not broadcast");
  EXPECT_REJECTED(-truths, "negate", "logical_not");
  EXPECT_REJECTED(truths - cast(x, boolean), "subtract", "no difference");
  EXPECT_REJECTED(pow(cast(x, int32), -1), "pow", "no negative power");
  EXPECT_REJECTED(clamp(x, {}, {}), "clamp", "at least one bound");
  EXPECT_REJECTED(cast(x, uint8) + 256, "add", "256 is not a value of uint8");
  EXPECT_REJECTED(to_channels_last(x), "to_channels_last", "[batch, channels, ...], not [3]");
  EXPECT_REJECTED(tril(x), "tril", "at least two axes");
  EXPECT_REJECTED(arange(device, 3, {.step = 0}), "arange", "do not lead from 0 to 3");
  EXPECT_REJECTED(arange(device, -3), "do not lead");
  EXPECT_REJECTED(arange(device, 3, {.step = 0.5}), "0.5 is not a value of int64");
  EXPECT_REJECTED(arange(device, 300, {.dtype = uint8}), "299 is not a value of uint8");
  EXPECT_REJECTED(squared_error(x, device.zeros({3, 1})), "squared_error", "shape [3], not [3, 1]");
  EXPECT_REJECTED(binary_cross_entropy_with_logits(x, truths), "not boolean");
}

#ifdef __FLT16_MAX__
// Rounding only changes its mind at a value or halfway between two, so these are all its cases.
TEST(Float16, ConvertsEveryValueAndEveryBoundaryAsTheCompilerDoes) {
  const auto agrees = [](float value) {
    const Float16 own = from_float<Float16>(value);
    if (std::isnan(value)) return std::isnan(to_float(own));
    return own.bits == std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
  };
  for (std::uint32_t pattern = 0; pattern <= 0xffffU; ++pattern) {
    const auto bits = static_cast<std::uint16_t>(pattern);
    const auto expected = static_cast<float>(std::bit_cast<_Float16>(bits));
    const float value = to_float(Float16{bits});
    ASSERT_TRUE(std::isnan(expected)
                    ? std::isnan(value)
                    : same_bits<std::uint32_t>(value) == same_bits<std::uint32_t>(expected))
        << pattern;
  }
  // A float16 has 13 bits fewer, so each of those points is a float32 that ends in 12 zeros.
  for (std::uint32_t upper = 0; upper < 1U << 20U; ++upper) {
    for (const std::uint32_t lower : {0U, 1U, 0xfffU}) {
      ASSERT_TRUE(agrees(same_bits<float>((upper << 12U) | lower))) << upper << ", " << lower;
    }
  }
}
#endif

}  // namespace
}  // namespace reprise::test
