// What a GPU would be given for the problems, which needs none.

#include <gmock/gmock.h>

#include <set>
#include <string>

#include "compile/rewriting.h"
#include "execute/program_state.h"
#include "ops/codegen/compiler.h"
#include "ops/codegen/cuda_source.h"
#include "ops/convolution/generated.h"
#include "reprise/ops.h"
#include "tests/ops/shapes/problems.h"

namespace reprise::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr int kProcessors = 132;

std::vector<graph::Node> nodes_of(const Problem& problem) {
  const Device device = Device::open("cpu", {.plan_only = true});
  std::vector<Tensor> operands;
  operands.reserve(problem.operands.size());
  for (const Layout& layout : problem.operands) {
    const Shape bytes{static_cast<std::int64_t>(layout.extent_bytes())};
    operands.push_back(device.empty(bytes, {.dtype = DType::uint8}).view(layout));
  }
  const Program step =
      device.record([&](std::span<const Tensor> in) { return problem.with_gradients(in); });
  return step.impl().plan(operands)->graph.nodes;
}

std::set<std::string> sources_of(const Problem& problem) {
  std::set<std::string> sources;
  for (const graph::Node& node : nodes_of(problem)) {
    const runtime::Signature signature = runtime::layouts_of(node);
    if (const auto* const op = ops::settings_of<ops::Elementwise>(node)) {
      sources.insert(
          generate_kernel(op->expression, op->maps(signature), true, kProcessors).source);
    } else if (const auto* const convolution = ops::settings_of<ops::Convolution>(node)) {
      const auto generated = ops::GeneratedConvolution::of(
          ops::ConvolutionProblem::of(*convolution, signature), true, kProcessors);
      if (generated) sources.insert(generated->source);
    }
  }
  return sources;
}

TEST(SourcesOfShapes, ReachEveryFrameAndCompile) {
  std::set<std::string> sources;
  for (const ProblemKind& kind : problem_kinds()) {
    for (unsigned seed = 0; seed < 30; ++seed) sources.merge(sources_of(kind.make(seed)));
  }
  for (const char* const part :
       {"kCrossWidth = 4", "kCrossWidth = 1", "store<float16, Access::transposed", "kRuns = 4",
        "kSlabAxes = 1, kSums = 2", "kSlabAxes = 1, kSums = 0", "at.row_max", "kOfImage = true",
        "REPRISE_OF_FILTER 1", "kReadOfGroup = 3", "kRowDilation = 5", "kTapColumns = 31",
        "kWarpPacks = 1", "kWarpPacks = 2", "kWarpPacks = 3"}) {
    const auto found = std::ranges::find_if(
        sources, [&](const std::string& source) { return source.find(part) != std::string::npos; });
    ASSERT_NE(found, sources.end()) << part;
    EXPECT_NE(ops::compile_kernel(*found, 90), "");
  }
}

Problem plain(std::vector<Layout> operands, decltype(Problem::run) run) {
  return {.operands = std::move(operands), .run = std::move(run)};
}

TEST(SourcesOfShapes, ADepthwiseConvolutionHasAKernelForEachOfItsThreePasses) {
  const Layout image{DType::bfloat16, {8, 96, 14, 14}, {18816, 1, 1344, 96}};
  const std::set<std::string> sources =
      sources_of(plain({image, Layout::dense({96, 1, 7, 7}, image.dtype)}, [](auto x) {
        return conv2d(x[0], x[1], {}, {.padding = 3, .groups = 96});
      }));
  EXPECT_THAT(sources, Contains(HasSubstr("cuda_direct.cuh")).Times(3));
}

TEST(SourcesOfShapes, ManySmallSlabsAreNotGivenABlockEach) {
  const auto kind_of_sum = [](const Shape& shape) {
    const Problem problem =
        plain({Layout::dense(shape)}, [](auto x) { return sum(x[0], {.axes = {1}}); });
    const std::vector<graph::Node> nodes = nodes_of(problem);
    const auto found =
        std::ranges::find(nodes, "sum", [](const auto& node) { return node.label.name; });
    return found == nodes.end() ? "" : std::string(found->operation->kind());
  };
  EXPECT_EQ(kind_of_sum({65536, 16, 64}), "reduce");
  EXPECT_EQ(kind_of_sum({64, 196, 480}), "elementwise");
}

TEST(SourcesOfShapes, AGroupNormOfChannelsLastTurnsNothingAndHasNoWideTemporary) {
  const Layout image{DType::bfloat16, {8, 64, 32, 32}, {65536, 1, 2048, 64}};
  const Device device = Device::open("cpu", {.plan_only = true});
  const Tensor x = device.empty({8, 32, 32, 64}, {.dtype = image.dtype}).view(image);
  Program step = device.record([](const Tensor& in) { return group_norm(in, 8); });
  const Plan plan = step.plan({x});
  EXPECT_EQ(plan.node_count(), 3) << plan.text();
  EXPECT_LT(plan.arena_bytes(), image.extent_bytes() / 8);
}

}  // namespace
}  // namespace reprise::test
