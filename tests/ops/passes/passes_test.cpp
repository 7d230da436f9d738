#include <gmock/gmock.h>

#include <algorithm>
#include <string_view>

#include "execute/program_state.h"
#include "graph/plan/plan.h"
#include "reprise/autocast.h"
#include "reprise/optimizers.h"
#include "tests/ops/passes/plans.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

REPRISE_ON_EACH_DEVICE(Passes);

TEST_P(Passes, WholeNetworksKeepTheirBitsOnADeterministicDevice) {
  const Device device = open({.deterministic = true});
  for (const Network& network : {recurrent(9), recurrent(9, DType::bfloat16), transformer(2),
                                 residual(2), residual(2, DType::bfloat16)}) {
    expect_as_eager(device, network, 0);
  }
}

TEST_P(Passes, WholeNetworksChangeOnlyByRoundingOnAnyOther) {
  const Device device = open();
  expect_as_eager(device, recurrent(11), 1e-4);
  expect_as_eager(device, recurrent(11, DType::bfloat16), 0.05);
  expect_as_eager(device, transformer(1), 0.1);
}

TEST(Fusion, ACellIsOneKernelEachWayAndItsWeightGradientsAreOneProductEach) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const graph::Plan shorter = plan_of(planning_device(), recurrent(8, dtype));
    const graph::Plan longer = plan_of(planning_device(), recurrent(16, dtype));
    EXPECT_LE(count(longer, "matmul") - count(shorter, "matmul"), 8 * 4);
    // In bfloat16, each input is cast too. A few nodes copy what is stacked.
    EXPECT_LE(count(longer, "elementwise") - count(shorter, "elementwise"),
              8 * (dtype == DType::float32 ? 2 : 4) + 3);
  }
}

// Three products of `factor` × `factor`, each passed through `then`, added up.
float sum_of_products(const Device& device, DType dtype, double factor,
                      const std::function<Tensor(const Tensor&)>& then) {
  const auto body = [&](const Tensor& column) {
    Tensor total = then(matmul(column, transpose(column)));
    for (int term = 1; term < 3; ++term) total = total + then(matmul(column, transpose(column)));
    return cast(total, DType::float32);
  };
  return device.record(body)(full(device, {8, 1}, factor, dtype)).to_vector().back();
}

TEST_P(Passes, MergedProductsKeepWhatCastsAndViewsDoToEachTerm) {
  const Device device = open();
  const auto wide = [](const Tensor& x) { return cast(x, DType::float32); };
  const auto rounded = [&](const Tensor& x) { return wide(cast(x, DType::bfloat16)); };
  const auto retyped = [](const Tensor& x) {
    return x.view(Layout::dense({8, 8}, DType::float16));
  };
  EXPECT_EQ(sum_of_products(device, DType::float16, 192, wide), 3 * 192 * 192);
  EXPECT_EQ(sum_of_products(device, DType::float32, 1 + 0x1p-10, rounded), 3);
  EXPECT_EQ(sum_of_products(device, DType::bfloat16, 2, retyped), 3 * 2.25);
}

TEST_P(Passes, ALongSumOfProductsIsMergedAStretchAtATime) {
  const Device device = open();
  expect_as_eager(device, recurrent(70), 1e-3);
  EXPECT_LT(count(plan_of(device, recurrent(70)), "matmul"), 70 * 4 + 12);
}

TEST(Fusion, AccumulatingGradientsInOneStepTakesNoMoreMemoryForMoreBatches) {
  const auto arena_for = [](int batches, std::int64_t rows, const ProgramOptions& options) {
    const Device device = planning_device();
    const std::vector weights{track_gradient(device.empty({1024, 1024})),
                              track_gradient(device.empty({1024}))};
    const auto body = [&](const Tensor& all) {
      std::vector totals{device.zeros({1024, 1024}), device.zeros({1024})};
      for (const Tensor& x : unbind(all)) {
        const auto parts = gradients(sum(tanh(linear(x, weights[0], weights[1]))), weights);
        for (std::size_t i = 0; i < 2; ++i) totals[i] = totals[i] + parts[i];
      }
      return totals;
    };
    return device.record(body, options).plan({device.empty({batches, rows, 1024})}).arena_bytes();
  };
  EXPECT_LE(arena_for(64, 256, {}), arena_for(64, 256, {.without = all_passes()}) * 5 / 4);
  EXPECT_LE(arena_for(256, 64, {}), arena_for(32, 64, {}) * 5 / 4);
}

TEST_P(Passes, ANormOfAConstantKeepsTheBitsOfItsWeightsGradient) {
  const Device device = open({.deterministic = true});
  const Tensor x = upload(device, random_array({1500, 200}, -1, 1, DType::float32, 7));
  const auto loss = [&](std::span<const Tensor> in) { return sum(sin(layer_norm(x, in[0], {}))); };
  expect_as_eager(device, {{{200}}, loss}, 0);
}

TEST(Fusion, ReluAndItsMaskCostNoMemoryTrafficBesideBatchNorm) {
  const auto bytes_of = [](const std::function<Tensor(const Tensor&)>& activation) {
    const auto loss = [&](std::span<const Tensor> in) {
      const Tensor x = conv2d(in[0], in[1]);
      return sum(conv2d(activation(batch_norm(x, {}, {}, in[2], {}, {.training = true})), in[1]));
    };
    const graph::Plan plan =
        plan_of(planning_device(), {{{8, 16, 8, 8}, {16, 16, 1, 1}, {16}}, loss});
    double bytes = 0;
    for (const graph::Node& node : plan.graph.nodes) bytes += node.cost.bytes;
    return bytes;
  };
  EXPECT_NEAR(bytes_of([](const Tensor& x) { return relu(x); }),
              bytes_of([](const Tensor& x) { return x; }), 256);
}

TEST(Fusion, NoCastOrCopyOfAnActivationIsANodeOfATransformerBlock) {
  const auto count_for = [](int blocks) {
    return count(plan_of(planning_device(), transformer(blocks)), "elementwise");
  };
  // Two norms and a GELU each way, and the sums of the shared weights' gradients.
  EXPECT_LE(count_for(4) - count_for(2), 2 * (6 + 4));
  const graph::Plan copying =
      plan_of(planning_device(), transformer(3), {.without = {Pass::elide_copies}});
  EXPECT_EQ(count(copying, "elementwise"), count_for(3) + 3);
}

TEST_P(Passes, ALossOverManyClassesLeavesItsGradientInPlaceOfTheLogits) {
  const Device device = open();
  for (const std::int64_t classes : {301, 1024, 20000, 70000}) {
    const std::int64_t rows = (1 << 19) / classes;
    Array labels = tabulate({rows}, [&](const Position& at) { return at[0] * 97 % classes; });
    labels.values[1] = -100;
    const Tensor targets = upload(device, labels, DType::int64);
    for (const Reduction reduction : {Reduction::mean, Reduction::sum}) {
      const auto loss = [&](std::span<const Tensor> in) {
        return cross_entropy(linear(in[0], in[1]), targets,
                             {.label_smoothing = 0.1, .reduction = reduction});
      };
      const Network network{{{rows, 8}, {classes, 8}}, loss};
      expect_as_eager(device, network, 1e-4);
      const graph::Plan plan = plan_of(device, network);
      EXPECT_EQ(count(plan, "cross_entropy"), 0);
      const auto gradient = std::ranges::find_if(plan.graph.nodes, [](const graph::Node& node) {
        return node.operation->kind() == "cross_entropy_gradient";
      });
      EXPECT_EQ(gradient->writes[0], gradient->reads[0]);
    }
  }
}

TEST(Reordering, AnUpdateFollowsItsGradientAndNotTheWholeBackwardPass) {
  const Device device = planning_device();
  const std::vector weights{track_gradient(device.empty({8, 8})),
                            track_gradient(device.empty({8, 8}))};
  AdamW optimizer(weights, {});
  const auto body = [&](const Tensor& x) {
    optimizer.step(gradients(sum(linear(linear(x, weights[0]), weights[1])), weights));
  };
  const auto nodes_after_first_update = [&](const ProgramOptions& options) {
    const auto plan = device.record(body, options).impl().plan(std::array{device.empty({4, 8})});
    const auto update = std::ranges::find_if(
        plan->graph.nodes, [](const graph::Node& node) { return node.writes.size() == 3; });
    return plan->graph.nodes.end() - update - 1;
  };
  EXPECT_EQ(nodes_after_first_update({}), 2);
  EXPECT_EQ(nodes_after_first_update({.without = {Pass::reorder}}), 1);
}

TEST_P(Passes, HalfTheMemoryGivesTheSameBits) {
  const Device device = open({.deterministic = true});
  for (const Network& network : {transformer(10, 128), residual(12)}) {
    const std::size_t budget = plan_of(device, network).arena_bytes / 2;
    const ProgramOptions options{.memory_budget_bytes = budget};
    EXPECT_LE(plan_of(device, network, options).arena_bytes, budget);
    expect_as_eager(device, network, 0, options);
  }
}

TEST(Budget, OneThatIsTooSmallNamesTheLeastThatWorks) {
  const Device device = planning_device();
  const Network network = residual(6);
  const auto plan_within = [&](std::size_t bytes) {
    return plan_of(device, network, {.memory_budget_bytes = bytes});
  };
  std::size_t least = 0;
  try {
    (void)plan_within(0);
  } catch (const OutOfMemory& error) {
    least = error.requested_bytes();
  }
  EXPECT_EQ(plan_within(least).arena_bytes, least);
  EXPECT_THAT([&] { (void)plan_within(least - 1); },
              fails_with<OutOfMemory>("memory budget", std::to_string(least) + " bytes"));
}

TEST(Budget, StackedOperandsDoNotStandInItsWay) {
  const Device device = planning_device();
  const Network network = recurrent(40, {}, 384);
  const std::size_t budget = plan_of(device, network).arena_bytes / 2;
  EXPECT_LE(plan_of(device, network, {.memory_budget_bytes = budget}).arena_bytes, budget);
}

TEST(Budget, OneThatIsAmpleChangesNothing) {
  const Device device = planning_device();
  const graph::Plan free = plan_of(device, residual(3));
  const graph::Plan held = plan_of(device, residual(3), {.memory_budget_bytes = free.arena_bytes});
  EXPECT_EQ(held.graph.nodes.size(), free.graph.nodes.size());
  EXPECT_EQ(held.arena_bytes, free.arena_bytes);
}

}  // namespace
}  // namespace reprise::test
