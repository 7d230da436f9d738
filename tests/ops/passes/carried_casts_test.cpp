// An update writes the 16-bit copy of its weight, and no other write may leave that copy behind.

#include <gmock/gmock.h>

#include <functional>
#include <random>

#include "reprise/checkpoint.h"
#include "reprise/optimizers.h"
#include "tensor/validity.h"
#include "tests/ops/passes/plans.h"
#include "tests/support/each_device.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

REPRISE_ON_EACH_DEVICE(CarriedCasts);

constexpr std::int64_t kWidth = 24;

Tensor random_tensor(const Device& device, const Shape& shape, unsigned seed) {
  const Tensor whole = device.empty(shape);
  assign(whole, upload(device, random_array(shape, -0.5, 0.5, DType::float32, seed)));
  return whole;
}

struct Training {
  explicit Training(const Device& device, const ProgramOptions& options = {})
      : weights{track_gradient(random_tensor(device, {kWidth, kWidth}, 1)),
                track_gradient(random_tensor(device, {kWidth, kWidth}, 2))},
        optimizer(weights),
        step(device, std::bind_front(&Training::body, this), with_autocast(options)),
        in_float16(device, std::bind_front(&Training::body, this),
                   {.without = options.without, .autocast = DType::float16}) {}

  static ProgramOptions with_autocast(ProgramOptions options) {
    options.autocast = DType::bfloat16;
    return options;
  }

  std::vector<Tensor> body(std::span<const Tensor> in) {
    const Tensor loss =
        sum(tanh(linear(tanh(linear(tanh(linear(in[0], weights[1])), weights[0])), weights[1])));
    optimizer.step(gradients(loss, weights));
    return {loss};
  }

  // In weights.
  [[nodiscard]] std::size_t carried(Program& program) const {
    const std::vector inputs{weights[0].device().empty({kWidth, kWidth})};
    return program.plan(inputs).carried_bytes() / (kWidth * kWidth * 2);
  }
  [[nodiscard]] std::size_t carried() { return carried(step); }

  std::vector<Tensor> weights;
  AdamW optimizer;
  Program step;
  Program in_float16;
};

// One of the ways to write a weight between two steps, or none.
void disturb(Training& training, unsigned way, const std::filesystem::path& checkpoint) {
  const Tensor weight = training.weights[way % 2];
  const Device& device = weight.device();
  const Tensor other = random_tensor(device, {kWidth, kWidth}, way);
  const std::vector<float> values(kWidth * kWidth, 0.01F * static_cast<float>(way));
  const auto overwrite = [](std::span<const Tensor> in) {
    assign(in[0], in[1]);
    return std::vector<Tensor>();
  };
  const std::vector<std::function<void()>> ways{
      [&] { assign(weight, other); },
      [&] { assign(slice(weight, 0, 3, 4), slice(other, 0, 3, 4)); },
      [&] { weight.upload(std::span(values)); },
      [&] { (void)load_checkpoint(checkpoint, {{"weight", weight}}); },
      [&] { (void)device.record(overwrite).run({weight, other}); },
      [&] { (void)training.in_float16.run({other}); },
      [&] { (void)training.body(std::vector{other}); }};
  if (way / 2 < ways.size()) ways[way / 2]();
}

TEST_P(CarriedCasts, ChangeNoBitWhateverWritesAWeightBetweenSteps) {
  const Device device = open({.deterministic = true});
  const ScratchFolder folder;
  const std::filesystem::path checkpoint = folder / "weight";
  save_checkpoint(checkpoint, {{"weight", random_tensor(device, {kWidth, kWidth}, 3)}});
  Training carrying(device);
  Training casting(device, {.without = {Pass::carry_casts}});
  ASSERT_EQ(carrying.carried(), 2);
  ASSERT_EQ(carrying.carried(carrying.in_float16), 2);
  ASSERT_EQ(casting.carried(), 0);
  std::mt19937 random(7);  // NOLINT(*-msc51-cpp,*-msc32-c,*-random-generator-seed)
  for (unsigned turn = 0; turn < 60; ++turn) {
    const std::vector inputs{random_tensor(device, {random() % 3 == 0 ? 640 : 512, kWidth}, turn)};
    EXPECT_EQ(carrying.step.run(inputs)[0].item(), casting.step.run(inputs)[0].item()) << turn;
    for (Training* const training : {&carrying, &casting}) {
      disturb(*training, turn * 7 % 20, checkpoint);
    }
  }
}

TEST_P(CarriedCasts, FollowWritesThroughAnAddressThatWasGivenOutAfterPlanning) {
  const Device device = open({.deterministic = true});
  Training training(device);
  const std::vector inputs{random_tensor(device, {512, kWidth}, 3)};
  ASSERT_EQ(training.carried(), 2);
  EXPECT_NE(training.step.run(inputs)[0].item(), 0);
  const std::vector<std::byte> zeros(training.weights[0].layout().extent_bytes());
  const std::span memory(static_cast<std::byte*>(training.weights[0].data()), zeros.size());
  for (int turn = 0; turn < 3; ++turn) {
    device.copy(memory, zeros);
    EXPECT_EQ(training.step.run(inputs)[0].item(), 0);
  }
}

TEST_P(CarriedCasts, AreSharedByAllPlansAndEndWithThem) {
  const Device device = open();
  std::optional<Training> training(std::in_place, device);
  const Tensor weight = training->weights[0];
  const std::weak_ptr copy = [&] {
    for (const std::int64_t rows : {512, 640}) {
      (void)training->step.run(std::vector{device.zeros({rows, kWidth})});
    }
    return runtime::TensorAccess::storage(weight)->narrow_copy(DType::bfloat16);
  }();
  ASSERT_FALSE(copy.expired());
  EXPECT_EQ(copy.lock()->version, runtime::TensorAccess::storage(weight)->version());
  EXPECT_EQ(copy.use_count(), 4);  // Each plan, and its casts.
  training.reset();
  EXPECT_TRUE(copy.expired());
}

TEST_P(CarriedCasts, AreNotMadeOfAnInvalidWeight) {
  const Device device = open();
  const Tensor weight = track_gradient(random_tensor(device, {kWidth, kWidth}, 1));
  Program step = device.record(
      [&](std::span<const Tensor> in) {
        const Tensor loss = sum(tanh(linear(in[0], weight)));
        assign(weight, gradients(loss, {weight})[0] * 2);
        return std::vector{loss};
      },
      {.autocast = DType::bfloat16});
  const std::vector inputs{random_tensor(device, {512, kWidth}, 2)};
  ASSERT_GT(step.plan(inputs).carried_bytes(), 0);
  runtime::Failure("a step").invalidate(weight);
  EXPECT_THROW((void)step.run(inputs), InvalidState);
}

TEST(PlannedCasts, StayWhereTheirCopiesWouldRaiseThePeak) {
  const Device device = planning_device();
  std::vector<Tensor> weights(6);
  for (Tensor& weight : weights) weight = track_gradient(device.empty({2048, 2048}));
  // Clipping holds all gradients at once, when the copies are no longer needed.
  Sgd optimizer(weights, {}, {.clip_norm = 1});
  Program step = device.record(
      [&](std::span<const Tensor> in) {
        Tensor x = in[0];
        for (const Tensor& weight : weights) x = tanh(linear(x, weight));
        optimizer.step(gradients(sum(x), weights));
        return std::vector<Tensor>();
      },
      {.without = {Pass::drop_activations}, .autocast = DType::bfloat16});
  const std::size_t all = weights.size() * weights[0].layout().extent_bytes() / 2;
  EXPECT_LT(step.plan(std::vector{device.empty({8, 2048})}).carried_bytes(), all / 2);
  EXPECT_GT(step.plan(std::vector{device.empty({65536, 2048})}).carried_bytes(), all / 2);
}

TEST(PlannedCasts, StayWhereAWriteCouldGoUnseenOrMemoryCounts) {
  const Device device = Device::open("cpu");
  Training exported(device);
  (void)exported.weights[0].data();
  EXPECT_EQ(exported.carried(), 1);
  EXPECT_EQ(Training(device, {.memory_budget_bytes = 1U << 30U}).carried(), 0);
}

}  // namespace
}  // namespace reprise::test
