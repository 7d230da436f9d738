#include "reprise/stages.h"

#include <gmock/gmock.h>

#include <cmath>

#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using ::testing::Each;
using ::testing::FloatNear;

REPRISE_ON_EACH_DEVICE(Stages);

// The memories are x, y, the gradient of y and that of x.
StagedStep plan_layers(const Device& device, const Shape& shape, int layers) {
  return plan_in_stages(device, [&](const Host& host) {
    const Tensor x = track_gradient(host.take(Layout::dense(shape)));
    Tensor y = x;
    for (int layer = 0; layer < layers; ++layer) y = sin(cumsum(y, 1));
    host.give(y);
    host.pause({0, 1});
    host.give(pull_back(y, host.take(Layout::dense(shape)), {x})[0]);
  });
}

void run_part(const StagedStep& step, std::size_t part, const std::vector<Tensor>& memories) {
  for (const Stage& stage : step.stages) {
    if (stage.part() != part) continue;
    std::vector<void*> addresses;
    for (const std::size_t number : stage.memories()) addresses.push_back(memories[number].data());
    stage.run(addresses);
  }
}

TEST_P(Stages, TheHostWorksBetweenThePartsAndOwnsAllMemory) {
  const Device device = open();
  const Shape shape{64, 1};
  const StagedStep step = plan_layers(device, shape, 2);
  for (const float start : {0.5f, -1.0f, 2.0f}) {
    std::vector<Tensor> memories;
    for (const float value : {start, 0.0f, 0.0f, 0.0f}) {
      memories.push_back(full(device, shape, value));
    }
    for (const std::size_t bytes : step.block_bytes) {
      memories.push_back(device.empty({static_cast<std::int64_t>(bytes)}, {.dtype = DType::uint8}));
    }
    run_part(step, 0, memories);
    const float y = std::sin(std::sin(start));
    EXPECT_THAT(memories[1].to_vector(), Each(FloatNear(y, 1e-5f)));
    assign(memories[2], memories[1] * 3);
    for (const std::size_t changed : {0, 1}) assign(memories[changed], full(device, shape, NAN));
    run_part(step, 1, memories);
    EXPECT_THAT(memories[3].to_vector(),
                Each(FloatNear(3 * y * std::cos(std::sin(start)) * std::cos(start), 1e-5f)));
  }
}

TEST_P(Stages, AWrongListOfAddressesIsRefused) {
  const Device device = open();
  const StagedStep step = plan_layers(device, {4, 4}, 1);
  const Stage& stage = step.stages.front();
  const Tensor room = device.empty({4096}, {.dtype = DType::uint8});
  EXPECT_THROW(stage.run({}), InvalidArgument);
  const std::vector<void*> odd(stage.memories().size(), static_cast<char*>(room.data()) + 4);
  EXPECT_THROW(stage.run(odd), InvalidArgument);
}

TEST(StagedPlans, ALargeBackwardPassIsCutWhereThatLowersThePeak) {
  const Device device = Device::open("cpu", {.plan_only = true});
  const auto stage_count = [&](std::int64_t width, const StageOptions& staging = {}) {
    const auto body = [&](const Host& host) {
      std::vector<Tensor> weights;
      Tensor x = host.take(Layout::dense({width, width}));
      for (int layer = 0; layer < 8; ++layer) {
        weights.push_back(track_gradient(host.take(x.layout())));
        x = tanh(matmul(x, weights.back()));
      }
      host.give(sum(x));
      host.pause({});
      for (const Tensor& gradient : gradients(sum(x), weights)) host.give(gradient);
    };
    return plan_in_stages(device, body, {}, staging).stages.size();
  };
  EXPECT_EQ(stage_count(64), 2);
  EXPECT_GT(stage_count(4096), 2);
  EXPECT_EQ(stage_count(4096, {.frees_early = false}), 2);
}

}  // namespace
}  // namespace reprise::test
