// Timing decides whether a plan uses the kernels of a fused matmul, so they are launched directly.

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "ops/codegen/compiler.h"
#include "ops/convolution/with_statistics.h"
#include "ops/epilogue/matmul_with_prologue.h"
#include "tests/ops/passes/fused_networks.h"
#include "tests/ops/passes/plans.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using ops::ConvolutionWithStatistics;
using ops::FusedMatmul;
using ops::MatmulWithPrologue;

Device planning_with_tf32() {
  return Device::open("cpu", {.tf32 = true, .plan_only = true});
}

// Calls `visit` with the op of a fused node. Returns false for any other.
bool visit_fused(const graph::Node& node, const auto& visit) {
  const auto visit_any = [&](const auto* op) {
    if (op != nullptr) visit(*op);
    return op != nullptr;
  };
  return visit_any(ops::settings_of<FusedMatmul>(node)) ||
         visit_any(ops::settings_of<MatmulWithPrologue>(node)) ||
         visit_any(ops::settings_of<ConvolutionWithStatistics>(node));
}

std::vector<graph::Node> fused_nodes(const Network& network) {
  std::vector<graph::Node> nodes = plan_of(planning_with_tf32(), network).graph.nodes;
  std::erase_if(nodes, [](const auto& node) { return !visit_fused(node, [](const auto&) {}); });
  return nodes;
}

// The matmul's operands are quarters, so that its sums are exact in any order.
Tensor operand_of(const Device& device, const Layout& layout, bool is_of_matmul, unsigned seed) {
  Array values = random_array(layout.shape, is_of_matmul ? -1 : 0.5, is_of_matmul ? 1 : 1.5,
                              DType::bfloat16, seed);
  const double steps = is_floating(layout.dtype) ? 4 : 1;
  for (double& value : values.values) value = std::floor(value * steps) / steps;
  return Guarded(device, layout, 0, &values).tensor();
}

// With `op`, each result takes the place of an input that it may overwrite.
std::vector<Array> results_of(const Device& device, const runtime::Kernel& kernel,
                              std::span<const Tensor> operands, std::span<const Layout> layouts,
                              const graph::Operation* op = nullptr) {
  std::vector<void*> inputs;
  for (const Tensor& operand : operands) inputs.push_back(operand.data());
  std::vector<Guarded> results;
  std::vector<void*> outputs;
  for (const Layout& layout : layouts) {
    outputs.push_back(results.emplace_back(device, layout, 0).tensor().data());
    for (std::size_t input = 0; op != nullptr && input < inputs.size(); ++input) {
      if (inputs[input] != operands[input].data() || operands[input].layout() != layout ||
          !op->may_overwrite(input, outputs.size() - 1)) {
        continue;
      }
      assign(results.back().tensor(), operands[input]);
      inputs[input] = outputs.back();
      break;
    }
  }
  const Guarded workspace(
      device, Layout::dense({static_cast<std::int64_t>(kernel.workspace_bytes)}, DType::uint8), 0);
  kernel.launch({*device.compute_stream().impl(), inputs, outputs, workspace.tensor().data()});
  EXPECT_TRUE(workspace.guards_intact());
  std::vector<Array> arrays;
  for (const Guarded& result : results) {
    EXPECT_TRUE(result.guards_intact());
    arrays.push_back(download(result.tensor()));
  }
  return arrays;
}

std::size_t multiplied_inputs(const FusedMatmul& op) {
  return op.matmul_inputs();
}
std::size_t multiplied_inputs(const MatmulWithPrologue& op) {
  return op.matmul.matmul_inputs() - 1;
}
std::size_t multiplied_inputs(const ConvolutionWithStatistics& /*op*/) {
  return 2;
}

// Only sums may differ, by the order of their terms and then by one rounding.
double tolerance_of(const ConvolutionWithStatistics& /*op*/, std::size_t /*output*/,
                    const Layout& layout) {
  return layout.shape.rank() == 1 ? 1e-4 : 0;
}
double tolerance_of(const FusedMatmul& op, std::size_t /*output*/, const Layout& layout) {
  if (layout.element_count() >= op.segment.element_count() && !op.reduces_rows()) return 0;
  return layout.dtype == DType::float32 ? 1e-4 : 0x1p-7;
}
// What a prologue makes is not in quarters, so the product is such a sum too.
double tolerance_of(const MatmulWithPrologue& op, std::size_t output, const Layout& layout) {
  if (output >= op.matmul_outputs) return 0;
  return layout.dtype == DType::float32 ? 1e-3 : 0x1p-6;
}

void expect_as_unfused(const Device& device, const graph::Node& node, const auto& op) {
  const runtime::Signature signature = runtime::layouts_of(node);
  std::vector<Tensor> operands;
  operands.reserve(signature.inputs.size());
  for (unsigned input = 0; input < signature.inputs.size(); ++input) {
    operands.push_back(
        operand_of(device, signature.inputs[input], input < multiplied_inputs(op), input));
  }
  const auto expected =
      results_of(device, op.unfused(device, signature), operands, signature.outputs);
  const std::vector<runtime::Kernel> kernels = op.own_kernels(device, signature);
  if constexpr (requires { op.may_pay(device, signature); }) {
    EXPECT_EQ(kernels.empty(), !op.may_pay(device, signature));
  } else {
    EXPECT_FALSE(kernels.empty());
  }
  for (std::size_t number = 0; number < kernels.size(); ++number) {
    const auto results =
        results_of(device, kernels[number], operands, signature.outputs, node.operation.get());
    for (std::size_t output = 0; output < results.size(); ++output) {
      const double tolerance = tolerance_of(op, output, signature.outputs[output]);
      EXPECT_EQ(first_difference(results[output], expected[output], tolerance), "")
          << node.label.name << ": output " << output << " of kernel " << number;
    }
  }
}

class GpuEpilogues : public OnGpu, public testing::WithParamInterface<FusedNetwork> {};

TEST_P(GpuEpilogues, EveryKernelGivesWhatTheTwoOpsDo) {
  const Device device = Device::open("cuda", {.tf32 = true});
  const std::vector<graph::Node> nodes = fused_nodes(GetParam().network);
  ASSERT_FALSE(nodes.empty());
  for (const graph::Node& node : nodes) {
    visit_fused(node, [&](const auto& op) { expect_as_unfused(device, node, op); });
  }
}

TEST_P(GpuEpilogues, AReplayGivesWhatEagerWorkDoes) {
  const Device device = Device::open("cuda", {.tf32 = true});
  const Network& network = GetParam().network;
  const std::vector<Tensor> operands = network.operands(device);
  const std::vector<Tensor> replayed = record(device, network).run(operands);
  const Autocast policy(network.autocast.value_or(DType::float32));
  // As a whole, since another rounding may turn a relu at a few elements.
  for (std::size_t i = 0; const Tensor& eager : network(operands)) {
    EXPECT_LT(mean_square(replayed[i] - eager).item(), 1e-3 * mean_square(eager).item())
        << "result " << i;
    ++i;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, GpuEpilogues, testing::ValuesIn(fused_networks()),
                         [](const auto& run) { return run.param.name; });

TEST(PlannedEpilogues, NeverOverwriteWhatTheirMatmulReads) {
  const Device device = planning_with_tf32();
  for (const auto& [rows, dtype] : {std::pair{8192, DType::bfloat16}, {512, DType::float32}}) {
    const Program step = device.record([](std::span<const Tensor> in) {
      const Tensor hidden = softmax(in[0]);
      return std::vector{softmax(linear(hidden + gelu(linear(hidden, in[1])), in[1]))};
    });
    const std::vector operands{device.empty({rows, 512}, {.dtype = dtype}),
                               device.empty({512, 512}, {.dtype = dtype})};
    const graph::Plan plan = *step.impl().plan(operands);
    ASSERT_EQ(count(plan, FusedMatmul::kKind), 1);
    for (const graph::Node& node : plan.graph.nodes) {
      if (ops::settings_of<FusedMatmul>(node) == nullptr) continue;
      EXPECT_NE(node.writes[0].buffer, node.reads[0].buffer);
    }
  }
}

using GpuStatistics = OnGpu;

// The outputs of `op` are a mean, a variance, and a tensor that has its channels last in memory.
void expect_variances(const Device& device, const auto& op, std::span<const Tensor> operands,
                      const Layout& result) {
  const std::int64_t channels = result.shape[1];
  runtime::Signature signature{
      .outputs = {Layout::dense({channels}), Layout::dense({channels}), result}};
  for (const Tensor& operand : operands) signature.inputs.push_back(operand.layout());
  const std::int64_t run = result.element_count() / result.shape[0] / channels;
  const std::vector<runtime::Kernel> kernels = op.own_kernels(device, signature);
  EXPECT_TRUE(!kernels.empty() || device.properties().compute_major != 9);
  for (const runtime::Kernel& kernel : kernels) {
    const std::vector<Array> results = results_of(device, kernel, operands, signature.outputs);
    Array variances = tabulate({channels}, [](const Position&) { return 0.0; });
    for (std::int64_t i = 0; const double value : results[2].values) {
      const std::int64_t channel = i++ / run % channels;
      variances.values[channel] += std::pow(value - results[0].values[channel], 2) /
                                   static_cast<double>(result.shape[0] * run);
    }
    EXPECT_EQ(first_difference(results[1], variances, 1e-4), "");
  }
}

TEST_F(GpuStatistics, OfAMatmulKeepASmallVarianceBesideALargeMean) {
  const Device device = Device::open("cuda", {.tf32 = true});
  constexpr std::int64_t kRows = 70001;
  constexpr std::int64_t kChannels = 24;
  const FusedMatmul op{.epilogue = ops::norm::BatchStatistics{},
                       .segment = Layout::dense({kRows, kChannels}, DType::float16),
                       .has_bias = {true},
                       .keeps_product = true};
  const std::vector operands{
      upload(device, random_array({kRows, 8}, -1, 1, DType::bfloat16, 1), DType::float16),
      upload(device, random_array({8, kChannels}, -1, 1, DType::bfloat16, 2), DType::float16),
      upload(device, random_array({kChannels}, 900, 1000, DType::bfloat16, 3), DType::float16)};
  expect_variances(device, op, operands, op.segment);
}

TEST_F(GpuStatistics, OfADepthwiseConvolutionKeepASmallVarianceBesideALargeMean) {
  const Device device = Device::open("cuda");
  constexpr std::int64_t kChannels = 22;
  const auto images = [&](const Shape& shape, double low, double high) {
    return permute(upload(device, random_array(shape, low, high, DType::float32, 1)), {0, 3, 1, 2});
  };
  const std::vector operands{images({70, 41, 39, kChannels}, 999, 1000),
                             images({kChannels, 3, 3, 1}, 0.1, 0.2)};
  const ConvolutionWithStatistics op{
      .convolution = {.sweep = {.dilation = {2, 3}, .groups = kChannels}}};
  expect_variances(device, op, operands, images({70, 37, 33, kChannels}, 0, 1).layout());
}

TEST_F(GpuStatistics, OfADepthwiseConvolutionMoveTheRunningOnes) {
  const Device device = Device::open("cuda");
  const Tensor filter = upload(device, random_array({24, 1, 3, 3}, -1, 1, DType::float32, 1));
  const auto operands = [&] {
    return std::vector{upload(device, random_array({9, 24, 17, 19}, 0, 1, DType::float32, 2)),
                       device.zeros({24}), device.zeros({24})};
  };
  const auto body = [&](std::span<const Tensor> in) {
    const Tensor x = conv2d(in[0], filter, {}, {.groups = 24});
    return std::vector{batch_norm(x, in[1], in[2], {}, {}, {.training = true})};
  };
  const std::vector replayed = operands();
  const std::vector eager = operands();
  Program step = device.record(body);
  ASSERT_EQ(count(*step.impl().plan(replayed), ops::norm::BatchStatistics::kKind), 0);
  (void)step.run(replayed);
  (void)body(eager);
  for (const std::size_t i : {1, 2}) {
    EXPECT_EQ(first_difference(download(replayed[i]), download(eager[i]), 1e-4), "");
  }
}

TEST(GpuPrologues, DrawWhatTheirOwnKernelWould) {
  const auto body = [](std::span<const Tensor> in) {
    return std::vector{gelu(linear(dropout(in[0] * in[1], 0.25), in[2]))};
  };
  const Device planning = planning_with_tf32();
  std::vector<Tensor> operands;
  for (const Shape& shape : {Shape{33001, 72}, Shape{72}, Shape{40, 72}}) {
    operands.push_back(planning.empty(shape, {.dtype = DType::bfloat16}));
  }
  const graph::Plan plan = *planning.record(body).impl().plan(operands);
  const auto node = std::ranges::find_if(plan.graph.nodes, [](const graph::Node& own) {
    return ops::settings_of<MatmulWithPrologue>(own) != nullptr;
  });
  ASSERT_NE(node, plan.graph.nodes.end());
  ASSERT_THAT(node->operation->detail(), testing::HasSubstr("uniform"));
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  expect_as_unfused(Device::open("cuda"), *node, *ops::settings_of<MatmulWithPrologue>(*node));
}

using GpuMasks = OnGpu;

TEST_F(GpuMasks, AsBitsChangeNoResult) {
  const Device device = Device::open("cuda", {.deterministic = true});
  for (const std::optional<DType> autocast : {std::optional<DType>(), {DType::bfloat16}}) {
    for (const Network& network :
         {masked(4099, 272, autocast), masked(1, (1 << 20) + 48, autocast)}) {
      expect_as_eager(device, network, 0);
    }
  }
}

TEST(Masks, AreStoredAsBitsWhereNothingElseIsNeeded) {
  for (const std::optional<DType> autocast : {std::optional<DType>(), {DType::bfloat16}}) {
    const graph::Plan plan = plan_of(planning_device(), masked(4099, 272, autocast));
    std::vector<std::string> details;
    for (const graph::Node& node : plan.graph.nodes) {
      details.push_back(node.operation->detail());
      for (const std::string& source :
           runtime::op_of(node).sources(planning_device(), runtime::layouts_of(node))) {
        if (source.find("bits") == std::string::npos) continue;
        EXPECT_NE(ops::compile_kernel(source, 90), "");
      }
    }
    EXPECT_THAT(details, testing::Contains(testing::EndsWith(" bits")));
    EXPECT_THAT(details, testing::Contains(testing::HasSubstr("bit ")));
  }
}

TEST(SourcesOfEpilogues, AreFoundInEachNetworkAndCompile) {
  const Device device = planning_with_tf32();
  std::set<std::string> sources;
  for (const auto& [name, network, epilogues] : fused_networks()) {
    std::vector<std::string> details;
    for (const graph::Node& node : fused_nodes(network)) {
      details.push_back(node.operation->detail());
      for (std::string& source : runtime::op_of(node).sources(device, runtime::layouts_of(node))) {
        sources.insert(std::move(source));
      }
    }
    for (const std::string& part : epilogues) {
      EXPECT_THAT(details, testing::Contains(testing::HasSubstr(part))) << name;
    }
  }
  struct Marks {
    std::string_view frame;
    std::string_view detail;
  };
  for (const auto& [frame, detail] : {Marks{"NoPrologue", "add_to"},
                                      {"cuda_prologue.cuh", "store_bits"},
                                      {"NoPrologue", "row_sum"},
                                      {"cuda_small.cuh", "add_to"},
                                      {"cuda_direct.cuh", "kHasStatistics = true"}}) {
    const auto found = std::ranges::find_if(sources, [&](const std::string& source) {
      return source.find(frame) != std::string::npos && source.find(detail) != std::string::npos;
    });
    ASSERT_NE(found, sources.end()) << frame;
    EXPECT_NE(ops::compile_kernel(*found, 90), "");
  }
}

}  // namespace
}  // namespace reprise::test
