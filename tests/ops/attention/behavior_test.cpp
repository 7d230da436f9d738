#include <omp.h>

#include <algorithm>
#include <cmath>

#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "reprise/program.h"
#include "tests/ops/arrays.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::HasSubstr;

constexpr DType kHalf = DType::bfloat16;

Tensor noise(const Device& device, const Shape& shape, DType dtype, unsigned seed) {
  return upload(device, random_array(shape, -1, 1, kHalf, seed), dtype);
}

// From [batch, positions, 3 × 128] to [batch, positions, 128], by heads of width 64.
Tensor self_attention(const Tensor& packed, const AttentionOptions& options) {
  const Shape& shape = packed.shape();
  const auto part = [&](std::int64_t i) {
    const Tensor third = slice(packed, 2, i * 128, (i + 1) * 128);
    return transpose(reshape(third, {shape[0], shape[1], 2, 64}), 1, 2);
  };
  return reshape(transpose(attention(part(0), part(1), part(2), options), 1, 2),
                 {shape[0], shape[1], 128});
}

Program with_gradient(const Device& device, const AttentionOptions& options) {
  return device.record([options](std::span<const Tensor> inputs) {
    const Tensor packed = track_gradient(inputs[0]);
    const Tensor result = self_attention(packed, options);
    return std::vector{result, gradients(sum(result * result), {packed})[0]};
  });
}

void expect_one_fused_node(const Device& device, bool fuses_float32) {
  const Tensor packed = device.zeros({2, 256, 384}, {.dtype = kHalf});
  Program forward =
      device.record([](const Tensor& x) { return self_attention(x, {.causal = true}); });
  const Plan plan = forward.plan({packed});
  EXPECT_THAT(plan.text(), HasSubstr("fused_attention"));
  EXPECT_EQ(plan.node_count(), 1) << plan.text();
  EXPECT_THAT(with_gradient(device, {.causal = true}).plan({packed}).text(),
              HasSubstr("fused_attention_gradient"));
  EXPECT_EQ(testing::Value(forward.plan({device.zeros(packed.shape())}).text(),
                           HasSubstr("fused_attention")),
            fuses_float32);
}

TEST(PlannedAttention, IsOneFusedNodeWithoutCopies) {
  expect_one_fused_node(Device::open("cpu", {.plan_only = true}), false);
}

TEST(PlannedAttention, OneQueryIsFusedUnlessItIsCausalWithGroupedHeads) {
  const Device device = Device::open("cpu", {.plan_only = true});
  const auto is_fused = [&](bool causal, std::int64_t key_heads) {
    Program step = device.record(
        [=](const Tensor& q, const Tensor& k) { return attention(q, k, k, {.causal = causal}); });
    const Plan plan = step.plan({device.zeros({2, 4, 1, 64}, {.dtype = kHalf}),
                                 device.zeros({2, key_heads, 16, 64}, {.dtype = kHalf})});
    return testing::Value(plan.text(), HasSubstr("fused_attention"));
  };
  EXPECT_FALSE(is_fused(true, 2));
  EXPECT_TRUE(is_fused(true, 4));
  EXPECT_TRUE(is_fused(false, 2));
}

// The plan of a step of attention over 77 keys, with a mask that is learned or is not.
std::string masked_plan(const Device& device, DType dtype, std::int64_t width, bool learned) {
  Program step = device.record([=](std::span<const Tensor> in) {
    const Tensor x = track_gradient(in[0]);
    const Tensor mask = learned ? track_gradient(in[1]) : in[1];
    return gradients(sum(attention(x, x, x, {.mask = mask, .dropout = 0.1})), {learned ? mask : x});
  });
  return step
      .plan({device.zeros({2, 4, 77, width}, {.dtype = dtype}), device.zeros({1, 4, 77, 77})})
      .text();
}

void expect_odd_sizes_fused(const Device& device) {
  for (const bool learned : {false, true}) {
    for (const std::int64_t width : {20, 64}) {
      EXPECT_THAT(masked_plan(device, kHalf, width, learned),
                  testing::AllOf(HasSubstr("fused_attention_gradient"),
                                 testing::Not(HasSubstr("scores in memory"))));
    }
  }
  EXPECT_THAT(masked_plan(device, DType::float32, 64, false),
              HasSubstr("scores in memory, since cuDNN's kernels take no float32"));
}

TEST(PlannedAttention, OddSizesAndLearnedMasksAreFusedAndASlowPathSaysWhy) {
  expect_odd_sizes_fused(Device::open("cpu", {.plan_only = true}));
}

TEST(CpuAttention, IsOneFusedNodeWithoutCopies) {
  expect_one_fused_node(Device::open("cpu"), true);
}

// The result of `self_attention` and its gradient.
std::vector<Array> eager_step(const Tensor& operand, const AttentionOptions& options) {
  const Tensor packed = track_gradient(operand);
  const Tensor result = self_attention(packed, options);
  return {download(result), download(gradients(sum(result * result), {packed})[0])};
}

TEST(CpuAttention, FusedKernelsAgreeWithOrdinaryOpsWhereWholeBlocksAreHidden) {
  const Device device = Device::open("cpu");
  const Tensor packed = noise(device, {1, 200, 384}, DType::float32, 1);
  const Array window = tabulate({200, 200}, [](const Position& p) {
    const auto distance = static_cast<double>(std::abs(p[0] - p[1]));
    return distance < 40 ? -distance / 8 : -HUGE_VAL;
  });
  const Tensor bias = upload(device, window);
  // The larger scale gives scores whose exponentials overflow.
  for (const auto& [causal, scale] : {std::pair{false, 0.125}, {true, 4.0}}) {
    const auto fused = eager_step(packed, {.causal = causal, .mask = bias, .scale = scale});
    // A mask with a gradient takes the ordinary ops.
    const auto ordinary =
        eager_step(packed, {.causal = causal, .mask = track_gradient(bias), .scale = scale});
    EXPECT_EQ(first_difference(fused[0], ordinary[0], 1e-4), "");
    EXPECT_EQ(first_difference(fused[1], ordinary[1], 1e-3), "");
  }
}

TEST(CpuAttention, NoResultDependsOnTheNumberOfThreads) {
  const Tensor packed = noise(Device::open("cpu"), {1, 530, 384}, DType::float32, 1);
  const int threads = omp_get_max_threads();
  for (const bool causal : {false, true}) {
    omp_set_num_threads(1);
    const std::vector<Array> alone = eager_step(packed, {.causal = causal});
    // The gradient is cut by heads, by pairs of blocks of keys, and by single blocks.
    for (const int count : {2, 4, 9}) {
      omp_set_num_threads(count);
      EXPECT_TRUE(std::ranges::equal(eager_step(packed, {.causal = causal}), alone, identical));
    }
  }
  omp_set_num_threads(threads);
}

TEST(CpuAttention, NaNInAKeyReachesTheQueriesThatSeeItAndNoOthers) {
  const Device device = Device::open("cpu");
  const Tensor x = noise(device, {1, 1, 100, 4}, DType::float32, 1);
  const Tensor key = clone(x);
  assign(slice(key, 2, 70, 71), std::nan(""));
  const Array result = download(attention(x, key, x, {.causal = true}));
  for (std::int64_t query = 0; query < 100; ++query) {
    EXPECT_EQ(std::isnan(result[{0, 0, query, 0}]), query >= 70) << query;
  }
}

using GpuAttention = OnGpu;

TEST_F(GpuAttention, IsOneFusedNodeWithoutCopies) {
  expect_one_fused_node(Device::open("cuda"), false);
}

TEST_F(GpuAttention, OddSizesAndLearnedMasksAreFusedAndASlowPathSaysWhy) {
  expect_odd_sizes_fused(Device::open("cuda"));
}

TEST_F(GpuAttention, FusedKernelsAgreeWithFloat32OverSeveralTiles) {
  const Device device = Device::open("cuda");
  // The second sequence hides its first tile of keys, so its first queries may look nowhere.
  const Array visible = tabulate(
      {2, 1, 1, 256}, [](const Position& p) { return p[0] == 0 || p[3] >= 160 ? 1.0 : 0.0; });
  for (const Tensor& mask : {Tensor(), upload(device, visible, DType::boolean)}) {
    Program step = with_gradient(device, {.causal = true, .mask = mask});
    const Tensor packed = noise(device, {2, 256, 384}, kHalf, 1);
    EXPECT_THAT(step.plan({packed}).text(), HasSubstr("fused_attention_gradient"));
    const std::vector<Tensor> fused = step.run({packed});
    const std::vector<Tensor> exact = step.run({cast(packed, DType::float32)});
    EXPECT_EQ(first_difference(download(fused[0]), download(exact[0]), 0x1p-4), "");
    EXPECT_EQ(first_difference(download(fused[1]), download(exact[1]), 0x1p-3), "");
  }
}

REPRISE_ON_EACH_DEVICE(AttentionOnDevice);

TEST_P(AttentionOnDevice, ANanInTheGradientOfAQueryThatLooksNowhereGoesNoFurther) {
  const Device device = open();
  const Shape shape{2, 2, 16, 32};
  const auto of_rows = [&](const Shape& own, double first, double others, DType dtype) {
    return upload(device,
                  tabulate(own, [=](const Position& p) { return p[2] == 0 ? first : others; }),
                  dtype);
  };
  const Tensor x = track_gradient(noise(device, shape, kHalf, 1));
  const Tensor y = attention(x, x, x, {.mask = of_rows({2, 1, 16, 16}, 0, 1, DType::boolean)});
  EXPECT_THAT(download(slice(y, 2, 0, 1)).values, testing::Each(0));
  const Tensor gradient = pull_back(y, of_rows(shape, NAN, 1, kHalf), {x})[0];
  EXPECT_THAT(download(gradient).values, testing::Each(testing::Not(testing::IsNan())));
}

TEST_P(AttentionOnDevice, DropoutDrawsAnewInEachStepAndTheSameForItsGradient) {
  constexpr std::int64_t kSize = 64;
  const Device device = open();
  // With equal scores and the identity for values, the result is the weights themselves.
  const Shape shape{2, 2, kSize, kSize};
  const Tensor zeros = device.zeros(shape, {.dtype = kHalf});
  const Tensor identity = upload(
      device, tabulate(shape, [](const Position& p) { return p[2] == p[3] ? 1 : 0; }), kHalf);
  const auto body = [&](std::span<const Tensor> inputs) {
    const Tensor value = track_gradient(inputs[0]);
    const Tensor first = attention(zeros, zeros, value, {.dropout = 0.75});
    const Tensor second = attention(zeros, zeros, value, {.dropout = 0.75});
    return std::vector{first, second, gradients(sum(first * identity), {value})[0]};
  };
  Program step = device.record(body);
  EXPECT_EQ(testing::Value(step.plan({identity}).text(), HasSubstr("fused_attention")), on_gpu());
  device.seed(7);
  const std::vector<Tensor> results = step.run({identity});
  const Array weights = download(results[0]);
  EXPECT_THAT(weights.values, testing::Each(testing::AnyOf(0, 4.0 / kSize)));
  const auto dropped = static_cast<double>(std::ranges::count(weights.values, 0));
  EXPECT_NEAR(dropped / static_cast<double>(weights.values.size()), 0.75, 0.02);
  EXPECT_TRUE(identical(download(transpose(results[2])), weights));
  EXPECT_FALSE(identical(download(results[1]), weights));
  EXPECT_FALSE(identical(download(step.run({identity})[0]), weights));
  device.seed(7);
  EXPECT_TRUE(identical(download(body({&identity, 1})[1]), download(results[1])));
}

TEST_P(AttentionOnDevice, AutocastNarrowsTheResult) {
  const Device device = open();
  const Tensor x = noise(device, {1, 2, 5, 3}, DType::float32, 1);
  const Array exact = download(attention(x, x, x));
  const Autocast policy(kHalf);
  const Tensor result = attention(x, x, x);
  EXPECT_EQ(result.dtype(), kHalf);
  EXPECT_EQ(first_difference(download(result), exact, 0x1p-8), "");
}

TEST(BadAttention, IsRejectedWithItsCause) {
  const Device device = Device::open("cpu");
  const Tensor query = device.zeros({2, 4, 5, 8});
  const auto over = [&](const Shape& key, const Shape& value) {
    return [&, key, value] { (void)attention(query, device.zeros(key), device.zeros(value)); };
  };
  const auto with = [&](const AttentionOptions& options) {
    return [&, options] { (void)attention(query, query, query, options); };
  };
  const auto says = [](const char* part) { return fails_with<InvalidArgument>("attention", part); };
  EXPECT_THAT(over({4, 5, 8}, {4, 5, 8}), says("[batch, heads, positions, width]"));
  EXPECT_THAT(over({1, 4, 5, 8}, {1, 4, 5, 8}), says("batch sizes differ"));
  EXPECT_THAT(over({2, 4, 5, 8}, {2, 4, 6, 8}), says("each key needs one value"));
  EXPECT_THAT(over({2, 4, 5, 7}, {2, 4, 5, 8}), says("need one width"));
  EXPECT_THAT(over({2, 3, 5, 8}, {2, 3, 5, 8}), says("must divide the heads"));
  EXPECT_THAT(with({.mask = device.zeros({5, 4})}), says("does not broadcast to [2, 4, 5, 5]"));
  EXPECT_THAT(with({.mask = device.zeros({5}, {.dtype = DType::int32})}), says("not int32"));
  EXPECT_THAT(with({.dropout = 1.5}), says("from 0 to 1, not 1.5"));
  EXPECT_THAT(with({.scale = std::nan("")}), says("finite float32"));
}

}  // namespace
}  // namespace reprise::test
