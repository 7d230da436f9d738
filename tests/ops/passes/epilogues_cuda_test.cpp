// Timing decides whether a plan uses the kernels of a fused matmul, so they are launched directly.

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "ops/codegen/compiler.h"
#include "ops/epilogue/fused_matmul.h"
#include "tests/ops/passes/fused_networks.h"
#include "tests/ops/passes/plans.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using ops::FusedMatmul;

Device planning_with_tf32() {
  return Device::open("cpu", {.tf32 = true, .plan_only = true});
}

std::vector<graph::Node> fused_nodes(const Network& network) {
  std::vector<graph::Node> nodes = plan_of(planning_with_tf32(), network).graph.nodes;
  std::erase_if(nodes,
                [](const auto& node) { return ops::settings_of<FusedMatmul>(node) == nullptr; });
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

std::vector<Array> results_of(const Device& device, const runtime::Kernel& kernel,
                              std::span<const Tensor> operands, std::span<const Layout> layouts) {
  std::vector<void*> inputs;
  for (const Tensor& operand : operands) inputs.push_back(operand.data());
  std::vector<Guarded> results;
  std::vector<void*> outputs;
  for (const Layout& layout : layouts) {
    outputs.push_back(results.emplace_back(device, layout, 0).tensor().data());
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

void expect_as_unfused(const Device& device, const graph::Node& node) {
  const FusedMatmul& op = *ops::settings_of<FusedMatmul>(node);
  const runtime::Signature signature = runtime::layouts_of(node);
  std::vector<Tensor> operands;
  operands.reserve(signature.inputs.size());
  for (unsigned input = 0; input < signature.inputs.size(); ++input) {
    operands.push_back(
        operand_of(device, signature.inputs[input], input < op.matmul_inputs(), input));
  }
  const auto expected =
      results_of(device, op.unfused(device, signature), operands, signature.outputs);
  const std::vector<runtime::Kernel> kernels = op.own_kernels(device, signature);
  EXPECT_EQ(kernels.empty(), !op.may_pay(device, signature));
  for (std::size_t number = 0; number < kernels.size(); ++number) {
    const auto results = results_of(device, kernels[number], operands, signature.outputs);
    for (std::size_t output = 0; output < results.size(); ++output) {
      // Only sums may differ, by the order of their terms and then by one rounding.
      const Layout& layout = signature.outputs[output];
      const bool is_sum = layout.element_count() < op.segment.element_count();
      const double of_sums = layout.dtype == DType::float32 ? 1e-4 : 0x1p-7;
      EXPECT_EQ(first_difference(results[output], expected[output], is_sum ? of_sums : 0), "")
          << node.label.name << ": output " << output << " of kernel " << number;
    }
  }
}

class GpuEpilogues : public OnGpu, public testing::WithParamInterface<FusedNetwork> {};

TEST_P(GpuEpilogues, EveryKernelGivesWhatTheTwoOpsDo) {
  const Device device = Device::open("cuda", {.tf32 = true});
  const std::vector<graph::Node> nodes = fused_nodes(GetParam().network);
  ASSERT_FALSE(nodes.empty());
  for (const graph::Node& node : nodes) expect_as_unfused(device, node);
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
  runtime::Signature signature{
      .outputs = {Layout::dense({kChannels}), Layout::dense({kChannels}), op.segment}};
  for (const Tensor& operand : operands) signature.inputs.push_back(operand.layout());
  for (const runtime::Kernel& kernel : op.own_kernels(device, signature)) {
    const std::vector<Array> results = results_of(device, kernel, operands, signature.outputs);
    const Array variances = tabulate({kChannels}, [&](const Position& at) {
      double total = 0;
      for (std::int64_t row = 0; row < kRows; ++row) {
        total += std::pow(results[2].values[row * kChannels + at[0]] - results[0][at], 2);
      }
      return total / kRows;
    });
    EXPECT_EQ(first_difference(results[1], variances, 1e-4), "");
  }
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
  for (const char* const frame : {"cuda_hopper.cuh", "cuda_small.cuh"}) {
    const auto found = std::ranges::find_if(sources, [&](const std::string& source) {
      return source.find(frame) != std::string::npos && source.find("add_to") != std::string::npos;
    });
    ASSERT_NE(found, sources.end()) << frame;
    EXPECT_NE(ops::compile_kernel(*found, 90), "");
  }
}

}  // namespace
}  // namespace reprise::test
