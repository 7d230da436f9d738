// Runs every row of a family's table on each backend, in each dtype and arrangement of memory.

#include "tests/ops/cases.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "reprise/gradients.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

enum class Placement : std::uint8_t { dense, unaligned, gaps, column_major };

struct Variant {
  std::string_view name;
  DType dtype;
  Placement placement;

  [[nodiscard]] int skew() const { return placement == Placement::unaligned ? 1 : 0; }
  /// A 16-bit result may be off by one rounding in 2^8.
  [[nodiscard]] double tolerance() const { return dtype == DType::float32 ? 1e-5 : 0x1p-8; }
  /// A gradient passes through several roundings, and some are of terms that then cancel.
  [[nodiscard]] double gradient_tolerance() const {
    return dtype == DType::float32 ? 1e-4 : 0x1p-5;
  }

  [[nodiscard]] Layout layout_of(const Input& input) const {
    Layout layout = Layout::dense(input.shape, input.dtype.value_or(dtype));
    std::int64_t column_stride = 1;
    for (int axis = 0; axis < layout.shape.rank(); ++axis) {
      if (placement == Placement::gaps) layout.strides[axis] *= 2;
      if (placement == Placement::column_major) layout.strides[axis] = column_stride;
      column_stride *= layout.shape[axis];
    }
    return layout;
  }
};

constexpr std::array kVariants{
    Variant{"float32, dense", DType::float32, Placement::dense},
    Variant{"float32, unaligned", DType::float32, Placement::unaligned},
    Variant{"float32, with gaps", DType::float32, Placement::gaps},
    Variant{"float32, column-major", DType::float32, Placement::column_major},
    Variant{"bfloat16, dense", DType::bfloat16, Placement::dense},
    Variant{"bfloat16, unaligned", DType::bfloat16, Placement::unaligned},
    Variant{"bfloat16, column-major", DType::bfloat16, Placement::column_major},
    Variant{"float16, dense", DType::float16, Placement::dense},
};

double dot(const Array& a, const Array& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

/// One case in one variant. Its gradients are those of the sum of its result times `weights`.
struct Trial {
  const OpCase* op;
  Variant variant;
  Device device;
  std::vector<Array> arrays;
  std::vector<Tensor> tensors;
  Array expected;
  Array weights;

  Trial(const OpCase& row, const Variant& chosen, Device on)
      : op(&row), variant(chosen), device(std::move(on)) {
    for (unsigned seed = 1; const Input& input : row.inputs) {
      const Layout layout = variant.layout_of(input);
      arrays.push_back(random_array(input.shape, input.low, input.high, layout.dtype, seed++));
      tensors.push_back(Guarded(device, layout, variant.skew(), &arrays.back()).tensor());
    }
    expected = row.reference(arrays);
    weights = random_array(expected.shape, 0.5, 2, DType::bfloat16, 0);
  }

  /// The result, then the gradient of each floating input. Those come first in every case.
  [[nodiscard]] std::vector<Tensor> step(std::span<const Tensor> inputs,
                                         const Tensor& weight_tensor) const {
    std::vector<Tensor> operands(inputs.begin(), inputs.end());
    if (!op->differentiable) return {op->run(operands)};
    std::vector<Tensor> targets;
    for (std::size_t i = 0; i < operands.size() && !op->inputs[i].dtype; ++i) {
      targets.push_back(operands[i] = track_gradient(operands[i]));
    }
    const Tensor result = op->run(operands);
    std::vector<Tensor> results = gradients(sum(result * weight_tensor), targets);
    results.insert(results.begin(), result);
    return results;
  }

  [[nodiscard]] Tensor upload_weights() const {
    return upload(device, weights, op->run(tensors).dtype());
  }

  [[nodiscard]] double slope(std::size_t input, const Array& direction) const {
    constexpr double kStep = 1e-6;
    const auto at = [&](double distance) {
      std::vector<Array> moved = arrays;
      for (std::size_t i = 0; i < direction.values.size(); ++i) {
        moved[input].values[i] += distance * direction.values[i];
      }
      return op->reference(moved);
    };
    Array change = at(kStep);
    const Array before = at(-kStep);
    for (std::size_t i = 0; i < change.values.size(); ++i) change.values[i] -= before.values[i];
    return dot(change, weights) / (2 * kStep);
  }

  [[nodiscard]] double curvature(const std::array<std::vector<Array>, 2>& directions) const {
    constexpr double kStep = 1e-5;
    const auto& [first, second] = directions;
    Array change{expected.shape, std::vector<double>(expected.values.size())};
    for (const auto& [a, b] : {std::pair(1, 1), {1, -1}, {-1, 1}, {-1, -1}}) {
      std::vector<Array> moved = arrays;
      for (std::size_t input = 0; input < first.size(); ++input) {
        for (std::size_t i = 0; i < first[input].values.size(); ++i) {
          moved[input].values[i] +=
              kStep * (a * first[input].values[i] + b * second[input].values[i]);
        }
      }
      const Array at = op->reference(moved);
      for (std::size_t i = 0; i < at.values.size(); ++i) {
        change.values[i] += a * b * at.values[i] * at.values[i];
      }
    }
    return dot(change, weights) / (4 * kStep * kStep);
  }
};

// Each element of a small input, and a few of a large one. One random direction covers the others.
void expect_slopes(const Trial& trial, std::size_t input, const Array& gradient) {
  ASSERT_EQ(gradient.shape, trial.arrays[input].shape);
  const std::size_t count = gradient.values.size();
  if (count == 0) return;
  const double tolerance = trial.variant.gradient_tolerance() * trial.op->roundings;
  const double typical = std::sqrt(dot(gradient, gradient) / static_cast<double>(count));
  const std::size_t probes = count <= 200 ? count : 3;
  for (std::size_t probe = 0; probe < probes; ++probe) {
    const std::size_t element = probes == count ? probe : probe * (count - 1) / (probes - 1);
    Array direction{gradient.shape, std::vector<double>(count)};
    direction.values[element] = 1;
    const double slope = trial.slope(input, direction);
    ASSERT_NEAR(gradient.values[element], slope, tolerance * (std::abs(slope) + typical))
        << "at element " << element << " of input " << input;
  }
  const Array direction = random_array(gradient.shape, -1, 1, DType::float32, 99);
  EXPECT_NEAR(dot(gradient, direction), trial.slope(input, direction),
              tolerance * std::sqrt(dot(gradient, gradient)))
      << "along a random direction of input " << input;
}

// A device keeps its generated kernels, so the tests share one.
std::map<std::string, Device>& devices() {
  static std::map<std::string, Device> opened;
  return opened;
}

// An error in one trial leaves the others to be reported too.
void for_each_trial(void (*check)(const Trial&)) {
  const OpTable& table = OpCases::GetParam();
  if (!devices().contains(table.backend)) {
    devices().emplace(table.backend, Device::open(table.backend, {.deterministic = true}));
  }
  for (const OpCase& row : table.cases()) {
    for (const Variant& variant : kVariants) {
      SCOPED_TRACE(fmt::format("{} ({})", row.name, variant.name));
      EXPECT_NO_THROW(check(Trial(row, variant, devices().at(table.backend))));
    }
  }
}

}  // namespace

void OpCases::SetUp() {
  if (GetParam().backend != "cuda") return;
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
}

void OpCases::TearDownTestSuite() {
  devices().clear();
}

TEST_P(OpCases, ResultsMatchAFloat64Reference) {
  for_each_trial([](const Trial& trial) {
    const Array result = download(trial.op->run(trial.tensors));
    EXPECT_EQ(
        first_difference(result, trial.expected, trial.variant.tolerance() * trial.op->roundings),
        "");
  });
}

TEST_P(OpCases, GradientsMatchFiniteDifferences) {
  for_each_trial([](const Trial& trial) {
    const std::vector<Tensor> results = trial.step(trial.tensors, trial.upload_weights());
    for (std::size_t input = 0; input + 1 < results.size(); ++input) {
      EXPECT_EQ(results[input + 1].dtype(), trial.variant.dtype);
      expect_slopes(trial, input, download(results[input + 1]));
    }
  });
}

// The curvature of the weighted sum of the squared result, along two random directions.
TEST_P(OpCases, SecondDerivativesMatchFiniteDifferencesOrNameTheirOp) {
  for_each_trial([](const Trial& trial) {
    // Among more elements, one would lie at a kink.
    constexpr std::size_t kMostElements = 2000;
    const auto is_unfit = [](const Array& array) {
      return array.values.size() > kMostElements || array.values.empty();
    };
    if (!trial.op->differentiable || trial.variant.dtype != DType::float32 ||
        trial.variant.placement == Placement::unaligned || is_unfit(trial.expected) ||
        std::ranges::any_of(trial.arrays, is_unfit)) {
      return;
    }
    std::vector<Tensor> operands = trial.tensors;
    std::vector<Tensor> targets;
    std::array<std::vector<Array>, 2> directions;
    for (unsigned i = 0; i < operands.size() && !trial.op->inputs[i].dtype; ++i) {
      targets.push_back(operands[i] = track_gradient(operands[i]));
      for (const unsigned which : {0U, 1U}) {
        directions[which].push_back(
            random_array(operands[i].shape(), -1, 1, DType::float32, 50 + 2 * i + which));
      }
    }
    const Tensor result = trial.op->run(operands);
    Tensor along = sum(result * result * trial.upload_weights());
    std::vector<Tensor> found;
    try {
      for (const std::vector<Array>& direction : directions) {
        found = gradients(along, targets, {.keep_history = true});
        along = full(trial.device, {}, 0);
        for (std::size_t i = 0; i < found.size(); ++i) {
          along = along + sum(found[i] * upload(trial.device, direction[i]));
        }
      }
    } catch (const InvalidArgument& error) {
      EXPECT_THAT(
          error.what(),
          testing::ContainsRegex("the gradient of \"[a-z_/]*(attention|_norm|pool2d|resize|top_k|"
                                 "gather|scatter|scatter_add|dynamic_slice|"
                                 "dynamic_update_slice|embedding|cross_entropy)\""));
      return;
    }
    double scale = 0;
    for (const Tensor& gradient : found) scale += dot(download(gradient), download(gradient));
    EXPECT_NEAR(along.item(), trial.curvature(directions),
                1e-3 * trial.op->roundings * (std::sqrt(scale) + 1));
  });
}

TEST_P(OpCases, AReplayHasTheBitsOfEagerWorkAndWritesOnlyItsOutputs) {
  for_each_trial([](const Trial& trial) {
    const auto body = [&, weights = trial.upload_weights()](std::span<const Tensor> inputs) {
      std::vector<Tensor> results = trial.step(inputs, weights);
      // `run_into` takes no result with gaps.
      for (Tensor& result : results) {
        result = contiguous(result);
      }
      return results;
    };
    const std::vector<Tensor> eager = body(trial.tensors);
    std::vector<Guarded> guarded;
    std::vector<Tensor> outputs;
    for (const Tensor& result : eager) {
      // An unaligned gradient could take another algorithm than the eager one, which is aligned.
      const int skew = outputs.empty() ? trial.variant.skew() : 0;
      outputs.push_back(guarded.emplace_back(trial.device, result.layout(), skew).tensor());
    }
    trial.device.record(body).run_into(trial.tensors, outputs);
    for (std::size_t i = 0; i < eager.size(); ++i) {
      const Array replayed = download(outputs[i]);
      EXPECT_TRUE(identical(replayed, download(eager[i])))
          << "result " << i << ": " << first_difference(replayed, download(eager[i]), 0);
      EXPECT_TRUE(guarded[i].guards_intact()) << "result " << i;
    }
  });
}

}  // namespace reprise::test
