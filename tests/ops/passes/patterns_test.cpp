// Each pattern is found in a step that is planned for a GPU, and leaves its results as they were.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "reprise/scope.h"
#include "tests/ops/passes/plans.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using Inputs = std::span<const Tensor>;

REPRISE_ON_EACH_DEVICE(Patterns);

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr double kOfBfloat16 = 0.05;
constexpr std::int64_t kLength = 24;

// How many nodes of a kind the plan for a GPU has.
std::ptrdiff_t planned(const Network& network, std::string_view kind, std::set<Pass> without = {}) {
  return count(plan_of(planning_device(), network, {.without = std::move(without)}), kind);
}

double moved_bytes(const Network& network, std::set<Pass> without = {}) {
  const graph::Plan plan = plan_of(planning_device(), network, {.without = std::move(without)});
  double bytes = 0;
  for (const graph::Node& node : plan.graph.nodes) bytes += node.cost.bytes;
  return bytes;
}

graph::Node only_node(const Network& network, std::string_view kind) {
  const graph::Plan plan = plan_of(planning_device(), network);
  const auto kind_of = [](const graph::Node& node) { return node.operation->kind(); };
  if (count(plan, kind) != 1) throw std::logic_error("not one node is a " + std::string(kind));
  return *std::ranges::find(plan.graph.nodes, kind, kind_of);
}

Tensor loss_of(const Tensor& x) {
  return sum(sin(cast(x, DType::float32)));
}

Tensor narrow(const Tensor& x) {
  return cast(x, DType::bfloat16);
}

// The query's position less the key's.
Tensor distances(const Device& device) {
  const Tensor positions = arange(device, kLength);
  return reshape(positions, {-1, 1}) - positions;
}

TEST_P(Patterns, AMatmulAppliesItsRelu) {
  const Network network{{{8, 16}, {24, 16}},
                        [](Inputs in) { return loss_of(relu(linear(in[0], in[1]))); }};
  const graph::Plan plan = plan_of(planning_device(), network);
  EXPECT_THAT(plan.graph.nodes.front().operation->detail(), HasSubstr("relu"));
  expect_as_eager(open(), network, 1e-5);
}

TEST_P(Patterns, AFilterLosesTheTapsThatMeetOnlyPadding) {
  struct Case {
    Shape image;
    Conv2dOptions options;
    Shape used;  ///< Of 5 × 3 taps.
  };
  for (const auto& [image, options, used] : {
           Case{{2, 4, 1, 1}, {.padding = {2, 1}}, {6, 4, 1, 1}},
           Case{{2, 4, 2, 5}, {.padding = {2, 1}}, {6, 4, 3, 3}},
           Case{{2, 4, 4, 3}, {.padding = {6, 4}, .dilation = {3, 4}}, {6, 4, 3, 1}},
           Case{{2, 4, 2, 2}, {.stride = 2, .padding = {2, 1}}, {6, 4, 3, 3}},
       }) {
    const Network network{{image, {6, 4, 5, 3}}, [own = options](Inputs in) {
                            return loss_of(conv2d(in[0], in[1], {}, own));
                          }};
    std::vector<Shape> filters;
    for (const graph::Node& node : plan_of(planning_device(), network).graph.nodes) {
      if (node.label.name == "conv2d") filters.push_back(node.reads[1].layout.shape);
    }
    EXPECT_THAT(filters, testing::ElementsAre(used));
    expect_as_eager(open(), network, 1e-5);
  }
}

TEST_P(Patterns, AThinImageIsUnfoldedForTheResultAndAgainForTheFiltersGradient) {
  struct Case {
    Shape image;
    Shape filter;
    Conv2dOptions options;
    Shape unfolded_filter;
  };
  for (const auto& [image, filter, options, unfolded_filter] : {
           Case{{5, 3, 117, 124}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}, {128, 64, 4, 1}},
           Case{{9, 3, 130, 122}, {72, 3, 7, 7}, {.stride = 2, .padding = 3}, {72, 64, 4, 1}},
           Case{{4, 3, 91, 96},
                {32, 3, 5, 6},
                {.stride = {1, 1}, .padding = {2, 2}},
                {32, 32, 5, 1}},
           Case{{7, 2, 205, 96},
                {24, 2, 8, 5},
                {.stride = {3, 1}, .padding = {1, 2}},
                {96, 64, 3, 1}},
           Case{{6, 1, 75, 77}, {32, 1, 3, 3}, {.padding = 1}, {32, 16, 1, 1}},
           Case{{8, 3, 131, 130}, {512, 3, 8, 8}, {.stride = 8}, {512, 192, 1, 1}},
       }) {
    SCOPED_TRACE(to_string(image));
    const Network network{
        {image, filter},
        [own = options](Inputs in) { return loss_of(conv2d(in[0], in[1], {}, own)); },
        image[0] % 2 == 0 ? DType::bfloat16 : DType::float16};
    const graph::Plan plan =
        plan_of(planning_device(), network, {.without = {Pass::fuse_epilogues}});
    std::vector<Shape> filters;
    for (const graph::Node& node : plan.graph.nodes) {
      if (node.label.name == "conv2d") filters.push_back(node.reads[1].layout.shape);
    }
    EXPECT_THAT(filters, testing::ElementsAre(unfolded_filter));
    EXPECT_EQ(count(plan, "patches"), 3);
    EXPECT_EQ(planned(network, "patches", {Pass::unfold_images}), 0);
    if (on_gpu()) expect_as_eager(open(), network, kOfBfloat16);
  }
}

TEST_P(Patterns, APoolingThatIsIssuedAgainForItsGradientRunsOnce) {
  const auto step = [](Inputs in) {
    const PoolOptions options{.kernel = 3, .stride = 2};
    const Tensor y = sin(max_pool2d(stop_gradient(in[0]), options));
    return std::vector{y, pull_back(max_pool2d(in[0], options), y, {in[0]})[0]};
  };
  const Network network{{{2, 8, 9, 11}}};
  const Device planner = planning_device();
  EXPECT_EQ(count(*Program(planner, step, {}).impl().plan(network.operands(planner)), "resample"),
            2);
  const Device device = open();
  const std::vector<Tensor> operands = network.operands(device);
  const std::vector<Tensor> replayed = Program(device, step, {}).run(operands);
  for (std::size_t i = 0; const Tensor& eager : step(operands)) {
    EXPECT_EQ(first_difference(download(replayed[i++]), download(eager), 0), "");
  }
}

TEST(PlansForAGpu, StartWithOneNodeUnlessOthersCannotWait) {
  const auto roots = [](const Network& network) {
    return std::ranges::count_if(plan_of(planning_device(), network).slots,
                                 [](const graph::Slot& slot) { return slot.predecessors.empty(); });
  };
  const std::vector<Shape> shapes{{4096, 512}, {512, 512}, {512, 512}};
  const auto with_time_to_spare = [](Inputs in) {
    const Tensor first = linear(linear(in[0], in[1]), in[1]);
    return loss_of(linear(first, exp(in[2])));
  };
  const auto side_by_side = [](Inputs in) {
    return loss_of(linear(in[0], in[1]) * matmul(in[0], in[2]));
  };
  EXPECT_EQ(roots({shapes, with_time_to_spare}), 1);
  EXPECT_EQ(roots({shapes, side_by_side}), 2);
}

TEST_P(Patterns, MatmulsOfOneWeightThatNeedNotTakeTurnsBecomeOne) {
  constexpr std::int64_t kSteps = 37;
  const Network network = recurrent(kSteps);
  const graph::Plan plan = plan_of(planning_device(), network);
  const auto of_inputs = std::ranges::count_if(plan.graph.nodes, [](const graph::Node& node) {
    const bool is_matmul = node.operation->kind() == "matmul";
    return is_matmul && node.reads[0].layout.shape[0] == 32 * 4;
  });
  EXPECT_EQ(of_inputs, 2) << "the first 32 steps' inputs, and the last 32 steps' gradients";
  expect_as_eager(open(), network, 1e-4);
}

// The operands are the query, the key, the value and a bias.
Network written_out(std::int64_t batch, const std::function<Tensor(const Tensor&, Inputs)>& edit) {
  const Shape shape{batch, 2, kLength, 16};
  return {{shape, shape, shape, {1, 2, kLength, kLength}},
          [=](Inputs in) {
            const Tensor scores = matmul(in[0], transpose(in[1], 2, 3)) * 0.25;
            return loss_of(matmul(softmax(edit(scores, in)), in[2])) + sum(in[3]);
          },
          DType::bfloat16};
}

TEST_P(Patterns, AttentionThatIsWrittenOutIsOneKernelEachWay) {
  const auto plain = [](const Tensor& scores, Inputs) { return scores; };
  const auto biased = [](const Tensor& scores, Inputs in) { return scores + in[3]; };
  const auto causal = [](const Tensor& scores, Inputs) {
    return where(less(distances(scores.device()), 0), kHidden, scores);
  };
  const auto by_windows = [](const Tensor& scores, Inputs in) {
    const Tensor of_window = sin(arange(scores.device(), 3 * kLength, {.dtype = DType::float32}));
    const Tensor windows = reshape(scores + in[3], {2, 3, 2, kLength, kLength});
    return reshape(windows + reshape(of_window, {3, 1, 1, kLength}), scores.shape());
  };
  for (const Network& network :
       {written_out(2, plain), written_out(2, biased), written_out(6, by_windows),
        written_out(16, biased), written_out(2, causal)}) {
    EXPECT_EQ(planned(network, "fused_attention"), 1);
    EXPECT_EQ(planned(network, "fused_attention_gradient"), 1);
    EXPECT_EQ(planned(network, "matmul"), 0);
    expect_as_eager(open(), network, 2 * kOfBfloat16);
  }
}

TEST_P(Patterns, ScoresThatAreCappedOrFilledWithASmallNumberStayAsTheyAre) {
  const auto capped = [](const Tensor& scores, Inputs) { return tanh(scores); };
  const auto filled = [](const Tensor& scores, Inputs) {
    return where(less(distances(scores.device()), 0), -1, scores);
  };
  for (const Network& network : {written_out(2, capped), written_out(2, filled)}) {
    EXPECT_EQ(planned(network, "fused_attention"), 0);
    expect_as_eager(open(), network, kOfBfloat16);
  }
}

TEST_P(Patterns, WeightsThatAreAlsoUsedTransposedAreNoGradient) {
  const Device device = open();
  const Network network{{{2, kLength, 16}, {2, kLength, 8}}};
  const auto step = [](Inputs in) {
    const Tensor x = narrow(in[0]);
    const Tensor weights = narrow(softmax(matmul(x, transpose(x, 1, 2))));
    return std::vector{matmul(weights, x), matmul(transpose(weights, 1, 2), narrow(in[1]))};
  };
  const std::vector<Tensor> operands = network.operands(device);
  EXPECT_EQ(first_difference(download(Program(device, step, {}).run(operands)[1]),
                             download(step(operands)[1]), kOfBfloat16),
            "");
}

TEST_P(Patterns, AKeyWhoseScoresAreReplacedMayBeNan) {
  const Shape shape{2, 2, kLength, 16};
  const Network network{
      {shape, shape, shape},
      [](Inputs in) {
        const Tensor is_padding = less(arange(in[0].device(), kLength), 3);
        const Tensor keys = where(reshape(is_padding, {-1, 1}), NAN, in[1]);
        const Tensor scores = matmul(stop_gradient(in[0]), transpose(keys, 2, 3));
        return loss_of(matmul(softmax(where(is_padding, kHidden, scores)), in[2])) + sum(in[0]);
      },
      DType::bfloat16};
  EXPECT_EQ(planned(network, "fused_attention"), 1);
  expect_as_eager(open(), network, 2 * kOfBfloat16);
}

TEST_P(Patterns, AttentionReadsKeysFromBeforeTheyAreRepeated) {
  const Shape shared{2, 2, kLength, 16};
  const auto repeated = [](const Tensor& x) {
    return reshape(broadcast_to(reshape(x, {2, 2, 1, kLength, 16}), {2, 2, 3, kLength, 16}),
                   {2, 6, kLength, 16});
  };
  const Network network{
      {{2, 6, kLength, 16}, shared, shared}, [=](Inputs in) {
        return loss_of(attention(narrow(in[0]), repeated(narrow(in[1])), repeated(narrow(in[2]))));
      }};
  EXPECT_EQ(only_node(network, "fused_attention").reads[1].layout.shape, shared);
  EXPECT_EQ(only_node(network, "fused_attention_gradient").writes[2].layout.shape, shared);
  expect_as_eager(open(), network, kOfBfloat16);
}

Network masked(const std::function<Tensor(const Tensor& distances)>& mask_of) {
  const Shape shape{2, 2, kLength, 16};
  return {{shape, shape, shape},
          [=](Inputs in) {
            const Tensor mask = mask_of(distances(in[0].device()));
            return loss_of(attention(in[0], in[1], in[2], {.mask = mask}));
          },
          DType::bfloat16};
}

TEST_P(Patterns, AConstantMaskIsDroppedOnlyIfItIsCausalAWindowOrOpen) {
  const auto causal = [](const Tensor& far) { return greater_equal(far, 0); };
  const auto window = [=](const Tensor& far) { return logical_and(causal(far), less(far, 5)); };
  const auto open_to_all = [](const Tensor& far) { return less(far, kLength); };
  const auto with_gap = [=](const Tensor& far) {
    return logical_and(causal(far), not_equal(far, 7));
  };
  const auto one_ahead = [](const Tensor& far) { return greater_equal(far, -1); };
  const auto by_bias = [=](const Tensor& far) {
    return where(causal(far), full(far.device(), {}, 0, DType::bfloat16), -65504);
  };
  // The first queries see only keys that a finite number hides.
  const auto mixed = [=](const Tensor& far) {
    const Tensor finite = where(causal(far), full(far.device(), {}, 0), -1e9);
    return where(less(arange(far.device(), kLength), 3), kHidden, finite);
  };
  for (const auto& [network, operands] :
       {std::pair(masked(causal), 3), std::pair(masked(window), 3), std::pair(masked(by_bias), 3),
        std::pair(masked(open_to_all), 3), std::pair(masked(with_gap), 5),
        std::pair(masked(one_ahead), 5), std::pair(masked(mixed), 5)}) {
    EXPECT_EQ(std::ssize(only_node(network, "fused_attention").reads), operands);
    expect_as_eager(open(), network, kOfBfloat16);
  }
}

TEST_P(Patterns, MatmulsOfOneInputAreOneAndSoAreTheirGradients) {
  const Network network{{{64, 32}, {48, 32}, {48, 32}, {48}},
                        [](Inputs in) {
                          const Tensor x = tanh(in[0]);
                          return loss_of(silu(linear(x, in[1])) * linear(x, in[2], in[3]));
                        },
                        DType::bfloat16};
  EXPECT_EQ(planned(network, "matmul"), 3);
  EXPECT_EQ(planned(network, "matmul", {Pass::merge_siblings, Pass::merge_products}), 6);
  expect_as_eager(open(), network, kOfBfloat16);
}

TEST_P(Patterns, SiblingsMayHaveOneGradient) {
  const Network network{{{128, 16}, {16, 16}, {16, 16}},
                        [](Inputs in) {
                          const Tensor x = tanh(in[0]);
                          return loss_of(linear(x, in[1]) + linear(x, in[2]));
                        },
                        DType::bfloat16};
  expect_as_eager(open(), network, kOfBfloat16);
}

TEST_P(Patterns, AnUnalignedSizeIsPaddedForAllItsMatmuls) {
  const Network network{{{4096, 1024}, {5001, 1024}},
                        [](Inputs in) { return mean(tanh(linear(in[0], in[1]))) * 4096; },
                        DType::bfloat16};
  const graph::Plan plan = plan_of(planning_device(), network);
  for (const graph::Node& node : plan.graph.nodes) {
    if (node.operation->kind() != "matmul") continue;
    for (const graph::Operand& read : node.reads) {
      EXPECT_THAT(read.layout.shape, Not(Contains(5001)));
    }
  }
  EXPECT_EQ(count(plan, "matmul"), 3);
  if (on_gpu()) expect_as_eager(open(), network, kOfBfloat16);
}

TEST_P(Patterns, ARotaryEmbeddingIsOneKernelEachWay) {
  const Device device = open();
  const auto step = [](Inputs in) {
    const Tensor x = track_gradient(in[0]);
    // In the other order, the gradient of `x * in[1]` still takes a kernel of its own.
    const Tensor turned = concat({-slice(x, 1, 8, 16), slice(x, 1, 0, 8)}, 1) * in[2];
    const Tensor y = x * in[1] + turned;
    return std::vector{y, pull_back(y, in[3], {x})[0]};
  };
  const Network network{{{40, 16}, {40, 16}, {40, 16}, {40, 16}}};
  const Device planner = planning_device();
  EXPECT_LE(Program(planner, step, {}).plan(network.operands(planner)).node_count(), 2);
  const std::vector<Tensor> operands = network.operands(device);
  const std::vector<Tensor> replayed = Program(device, step, {}).run(operands);
  for (std::size_t i = 0; const Tensor& eager : step(operands)) {
    EXPECT_EQ(first_difference(download(replayed[i++]), download(eager), 1e-6), "");
  }
}

TEST_P(Patterns, ACastAndAShiftBeforeTheLossCostNoPassOverTheLogits) {
  constexpr std::int64_t kClasses = 512;
  const auto with = [](bool shifts) {
    return Network{{{4, 16, 8}, {kClasses, 8}},
                   [=](Inputs in) {
                     Tensor logits = linear(in[0], in[1]);
                     if (shifts) logits = slice(cast(logits, DType::float32), 1, 0, 15);
                     logits = reshape(logits, {-1, kClasses});
                     return cross_entropy(logits, arange(logits.device(), shifts ? 60 : 64));
                   },
                   DType::bfloat16};
  };
  EXPECT_EQ(planned(with(true), "cross_entropy"), 0);
  EXPECT_LT(moved_bytes(with(true)), 1.02 * moved_bytes(with(false)));
  expect_as_eager(open(), with(true), 0.01);
}

TEST_P(Patterns, ANormThatIsWrittenOutSavesOnlyItsInputAndScale) {
  const Network network{{{1024, 512}, {512}, {8, 512}}, [](Inputs in) {
                          const Tensor square =
                              mean(in[0] * in[0], {.axes = {1}, .keep_axes = true});
                          return loss_of(linear(in[0] * rsqrt(square + 0.01) * in[1], in[2]));
                        }};
  const graph::Plan plan = plan_of(planning_device(), network);
  const auto is_large = [](const graph::Operand& write) { return write.moved_bytes() > 1 << 20; };
  EXPECT_EQ(std::ranges::count_if(plan.graph.nodes.front().writes, is_large), 1);
  expect_as_eager(open(), network, 0.01);
}

TEST_P(Patterns, AReductionComputesItsTermsItself) {
  using Reduce = Tensor (*)(const Tensor&, const ReduceOptions&, SourceLine);
  struct Case {
    Shape shape;
    std::vector<int> axes;
  };
  const std::vector<Case> cases{{{32, 40, 48}, {2}},
                                {{32, 40, 128}, {1}},
                                {{32, 40, 48}, {0, 1}},
                                {{32, 40, 48}, {0, 2}},
                                {{8, 16000}, {1}}};
  const Device planner = planning_device();
  for (const Reduce reduce : std::initializer_list<Reduce>{sum, mean, max, min}) {
    for (const Case& one : cases) {
      const auto step = [&](Inputs in) {
        return std::vector{reduce(tanh(in[0]), {.axes = one.axes}, SourceLine::current())};
      };
      const Network network{{one.shape}};
      EXPECT_LT(Program(planner, step, {}).plan(network.operands(planner)).arena_bytes(),
                Layout::dense(one.shape).extent_bytes() / 2);
      const Device device = open();
      EXPECT_EQ(
          first_difference(download(Program(device, step, {}).run(network.operands(device))[0]),
                           download(step(network.operands(Device::open("cpu")))[0]), 1e-3),
          "");
    }
  }
}

TEST_P(Patterns, ManySmallOpsAreAFewLaunches) {
  constexpr int kTables = 12;
  Network network{.loss = [](Inputs in) {
    const Tensor ids = remainder(arange(in[0].device(), 20) * 7, 9);
    std::vector<Tensor> found;
    for (const Tensor& table : in) found.push_back(embedding(ids, tanh(table)));
    return loss_of(concat(found, 1));
  }};
  for (int table = 0; table < kTables; ++table) network.shapes.push_back({9 + table, 3 + table});
  EXPECT_EQ(planned(network, "gather", {Pass::batch_small_ops}), kTables);
  EXPECT_LE(
      plan_of(planning_device(), network).graph.nodes.size() + 2 * (kTables - 1),
      plan_of(planning_device(), network, {.without = {Pass::batch_small_ops}}).graph.nodes.size());
  expect_as_eager(open(), network, 1e-5);
}

TEST_P(Patterns, ARepeatedOpRunsOnceUnlessItIsARecomputation) {
  const auto with = [](bool recomputes) {
    return Network{{{8, 8}}, [=](Inputs in) {
                     const Tensor x = stop_gradient(in[0]);
                     const Tensor first = matmul(x, x);
                     std::optional<Recomputation> scope;
                     if (recomputes) scope.emplace();
                     return loss_of(first * matmul(x, x) * in[0]);
                   }};
  };
  EXPECT_EQ(planned(with(false), "matmul"), 1);
  EXPECT_EQ(planned(with(true), "matmul"), 2);
  expect_as_eager(open(), with(false), 1e-5);
}

}  // namespace
}  // namespace reprise::test
