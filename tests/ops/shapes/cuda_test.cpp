// The GPU against the CPU, whose kernels the tables of cases hold to float64.

#include <gtest/gtest.h>

#include <cmath>

#include "reprise/program.h"
#include "tests/ops/arrays.h"
#include "tests/ops/shapes/problems.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

constexpr unsigned kSeeds = 30;

class GpuShapes : public OnGpu, public testing::WithParamInterface<ProblemKind> {};

// The result and the gradients, from a replay. The operands lie amid NaN.
std::vector<Array> solve(const Problem& problem, const Device& device, int skew) {
  std::vector<Tensor> operands;
  operands.reserve(problem.operands.size());
  for (unsigned seed = 0; const Layout& layout : problem.operands) {
    const Array values = random_array(layout.shape, -1, 1, DType::bfloat16, ++seed);
    operands.push_back(Guarded(device, layout, skew, &values).tensor());
  }
  device.seed(1);
  Program step =
      device.record([&](std::span<const Tensor> in) { return problem.with_gradients(in); },
                    {.without = {Pass::tune}});
  const std::vector<Tensor> results = step.run(operands);
  std::vector<Array> arrays(results.size());
  std::ranges::transform(results, arrays.begin(), download);
  return arrays;
}

TEST_P(GpuShapes, GiveTheResultsAndGradientsOfTheCpu) {
  const Device cpu = Device::open("cpu");
  const Device exact = Device::open("cuda");
  const Device quick = Device::open("cuda", {.tf32 = true});
  const bool multiplies = GetParam().name == "UnalignedMatmuls";
  for (unsigned seed = 0; seed < (multiplies ? kSeeds / 3 : kSeeds); ++seed) {
    const Problem problem = GetParam().make(seed);
    std::string text = std::to_string(seed) + ": " + problem.name;
    for (const Layout& layout : problem.operands) text += ", " + to_string(layout);
    SCOPED_TRACE(text);
    const bool is_wide = problem.operands[0].dtype == DType::float32 && !multiplies;
    // A mask's gradient is a difference of two sums, of which a GPU has one in 16 bits.
    const double of_mask = 0.3;
    const int skew = seed % 5 == 4 ? 1 : 0;
    const std::vector<Array> expected = solve(problem, cpu, skew);
    const std::vector<Array> found = solve(problem, multiplies ? quick : exact, skew);
    for (std::size_t i = 0; i < found.size(); ++i) {
      EXPECT_EQ(first_difference(found[i], expected[i],
                                 is_wide  ? 2e-4
                                 : i == 4 ? of_mask
                                          : 0.06),
                "")
          << "result " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, GpuShapes, testing::ValuesIn(problem_kinds()),
                         [](const auto& run) { return run.param.name; });

}  // namespace
}  // namespace reprise::test
