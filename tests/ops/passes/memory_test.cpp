// The passes that lower a step's peak of memory.

#include <gmock/gmock.h>

#include <cmath>

#include "ops/codegen/elementwise.h"
#include "tests/ops/passes/plans.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using Inputs = std::span<const Tensor>;

REPRISE_ON_EACH_DEVICE(LowerPeaks);

std::size_t arena_of(const Device& device, const Network& network, std::set<Pass> without = {}) {
  return plan_of(device, network, {.without = std::move(without)}).arena_bytes;
}

// Its matmuls take long enough for a share of their time to buy an activation.
Network deep_perceptron(std::int64_t rows, std::int64_t width, bool drops_out) {
  const auto loss = [=](Inputs in) {
    Tensor x = in[0];
    for (int block = 0; block < 6; ++block) {
      const Tensor hidden = gelu(linear(layer_norm(x, in[1], in[2]), in[3]));
      x = x + linear(drops_out ? dropout(hidden, 0.25) : hidden, in[4]) * 0.01;
    }
    return mean(x * x);
  };
  return {{{rows, width}, {width}, {width}, {2 * width, width}, {width, 2 * width}}, loss};
}

TEST(DroppedActivations, AreMadeAgainByTheirGradientsNodesWithinTheirShareOfTheTime) {
  Network network = deep_perceptron(4096, 256, false);
  network.autocast = DType::bfloat16;
  const std::set<Pass> apart{Pass::fuse_epilogues};
  const graph::Plan dropped = plan_of(planning_device(), network, {.without = apart});
  const graph::Plan kept = plan_of(planning_device(), network,
                                   {.without = {Pass::fuse_epilogues, Pass::drop_activations}});
  const auto time_of = [](const graph::Plan& plan) {
    double time = 0;
    for (const graph::Node& node : plan.graph.nodes) time += graph::kH100.node_us(node.cost);
    return time;
  };
  EXPECT_LE(dropped.arena_bytes + (std::size_t{4} << 20U), kept.arena_bytes);
  EXPECT_EQ(dropped.graph.nodes.size(), kept.graph.nodes.size());
  EXPECT_LE(time_of(dropped), 1.02 * time_of(kept));
}

TEST(DroppedActivations, AreNotThoseOfWholeRows) {
  const Device device = planning_device();
  const Tensor x = device.empty({600000, 64});
  const std::vector weights{track_gradient(device.empty({64, 64})),
                            track_gradient(device.empty({64, 64}))};
  const Program step = device.record([&] {
    const Tensor hidden = matmul(x, weights[0]);
    Tensor y = hidden / clamp(sqrt(sum(hidden * hidden, {.axes = {1}, .keep_axes = true})),
                              Term(1e-6), std::nullopt);
    for (int i = 0; i < 3; ++i) y = gelu(matmul(y, weights[1]));
    return gradients(sum(y), weights);
  });
  for (const auto plan = step.impl().plan({}); const graph::Node& node : plan->graph.nodes) {
    const auto* const op = ops::settings_of<ops::Elementwise>(node);
    if (op == nullptr || op->expression.reduces_rows()) continue;
    EXPECT_FALSE(op->expression.has(ops::Expression::Output::Kind::per_row)) << node.label.name;
  }
}

TEST(Updates, StayBesideTheBackwardPassThoughTheyReadALateConstant) {
  const Device device = planning_device();
  std::vector<Tensor> weights(6);
  for (Tensor& weight : weights) weight = track_gradient(device.empty({1024, 1024}));
  const Tensor input = device.empty({64, 1024});
  const Program step = device.record([&] {
    Tensor x = input;
    for (const Tensor& weight : weights) x = tanh(linear(x, weight));
    const std::vector<Tensor> found = gradients(sum(x), weights);
    const Tensor rate = slice(arange(device, 2), 0, 1, 2);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      assign(weights[i], weights[i] - found[i] * rate);
    }
  });
  EXPECT_LT(step.impl().plan({})->arena_bytes, 3 * weights[0].layout().extent_bytes());
}

TEST(Patches, GiveWayToAMemoryBudget) {
  const Network network{{{32, 3, 96, 96}, {32, 3, 3, 3}},
                        [](Inputs in) {
                          return sum(conv2d(stop_gradient(in[0]), in[1], {}, {.stride = 2})) +
                                 sum(in[0]);
                        },
                        DType::bfloat16};
  const Device device = planning_device();
  const std::size_t plain = arena_of(device, network, {Pass::unfold_images});
  ASSERT_GT(arena_of(device, network), plain);
  EXPECT_LE(plan_of(device, network, {.memory_budget_bytes = plain}).arena_bytes, plain);
}

TEST_P(LowerPeaks, APartIsKeptWithoutTheRestOfItsProduct) {
  constexpr std::int64_t kWidth = 256;
  constexpr std::int64_t kRows = 2048;
  // Only the last quarter of each product is needed again, for a weight's gradient.
  const auto loss = [](Inputs in) {
    Tensor x = in[0];
    for (int block = 0; block < 4; ++block) {
      const std::vector<Tensor> parts = split(linear(x, in[1]), kWidth, 1);
      x = (parts[0] + parts[1] + parts[2] + linear(parts[3], in[2])) * 0.1;
    }
    return mean(x * x);
  };
  const Network network{{{kRows, kWidth}, {4 * kWidth, kWidth}, {kWidth, kWidth}}, loss};
  const Device planner = planning_device();
  EXPECT_LE(arena_of(planner, network) + 3 * kRows * kWidth * sizeof(float),
            arena_of(planner, network, {Pass::drop_activations}));
  const Device device = open({.tf32 = false});
  EXPECT_THAT(record(device, network).plan(network.operands(device)).text(),
              testing::HasSubstr("/keep"));
  expect_as_eager(device, network, 1e-4);
}

TEST_P(LowerPeaks, DroppingActivationsChangesNoBitAndNoDraw) {
  for (const bool drops_out : {false, true}) {
    const Network network = deep_perceptron(on_gpu() ? 4096 : 1024, 256, drops_out);
    std::vector<std::vector<Array>> runs;
    std::vector<std::size_t> arenas;
    for (const std::set<Pass>& without : {std::set<Pass>(), {Pass::drop_activations}}) {
      const Device device = open({.seed = 7, .deterministic = true});
      arenas.push_back(arena_of(device, network, without));
      std::vector<Array>& results = runs.emplace_back();
      for (const Tensor& result :
           record(device, network, {.without = without}).run(network.operands(device))) {
        results.push_back(download(result));
      }
    }
    EXPECT_LT(arenas[0], arenas[1]);
    EXPECT_TRUE(std::ranges::equal(runs[0], runs[1], identical));
  }
}

constexpr std::int64_t kRows = 2100;
constexpr std::int64_t kClasses = 33001;

// Every third label is 5.
Network language_head(const CrossEntropyOptions& options, std::int64_t step = 13) {
  return {{{3, kRows / 3, 4}, {kClasses, 4}, {kClasses}}, [=](Inputs in) {
            const Tensor places = arange(in[0].device(), kRows);
            const Tensor labels = where(equal(remainder(places, 3), 0), 5, places * step);
            const Tensor logits = reshape(linear(in[0], in[1], in[2]), {kRows, kClasses});
            return cross_entropy(logits, labels, options) / 3;
          }};
}

TEST(ChunkedLoss, NeverHasAllLogits) {
  constexpr std::size_t kAllBytes = kRows * kClasses * sizeof(float);
  EXPECT_LT(arena_of(planning_device(), language_head({})), 0.65 * kAllBytes);
  EXPECT_GT(arena_of(planning_device(), language_head({}), {Pass::chunk_loss}), kAllBytes);
}

TEST_P(LowerPeaks, ALossInChunksHasTheGradientsOfTheWhole) {
  for (const CrossEntropyOptions& options :
       {CrossEntropyOptions{.ignore_index = 5, .label_smoothing = 0.1},
        CrossEntropyOptions{.reduction = Reduction::sum}}) {
    const Network network = language_head(options);
    EXPECT_EQ(count(plan_of(open(), network), "cross_entropy_gradient"), 2);
    expect_as_eager(open(), network, 1e-3);
  }
}

TEST_P(LowerPeaks, ALossThatItsGradientNeedsIsNotPutOff) {
  const Network network{{{40, 300}}, [](Inputs in) {
                          const Tensor loss = cross_entropy(in[0], arange(in[0].device(), 40));
                          return loss * loss;
                        }};
  EXPECT_EQ(count(plan_of(open(), network), "cross_entropy"), 1);
  expect_as_eager(open(), network, 1e-5);
}

TEST_P(LowerPeaks, ABadLabelInTheLastChunkIsReported) {
  const Device device = open();
  const Network network = language_head({}, 16);
  EXPECT_THAT([&] { (void)record(device, network).run(network.operands(device)).back().item(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("label")));
}

}  // namespace
}  // namespace reprise::test
