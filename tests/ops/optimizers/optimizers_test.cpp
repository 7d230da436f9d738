#include "reprise/optimizers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "record/issue.h"
#include "reprise/ops.h"
#include "tests/ops/arrays.h"
#include "tests/ops/optimizers/rules.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

// One optimizer steps eagerly and a twin in replay, while the rate changes.
template <class Optimizer, class Options>
void expect_rule(const Device& device, Options options) {
  const Shape shape{7, 43};
  Array expected = random_array(shape, -1, 1, DType::float32, 0);
  std::vector<Element> elements(expected.values.size());
  for (std::size_t i = 0; i < elements.size(); ++i) elements[i].value = expected.values[i];
  const Tensor eager = upload(device, expected);
  const Tensor replayed = upload(device, expected);
  Optimizer direct({eager}, options);
  Optimizer recorded({replayed}, options);
  Program program = device.record([&](const Tensor& gradient) { recorded.step({gradient}); });

  for (int step = 1; step <= 6; ++step) {
    if (step % 3 == 0) {
      options.rate /= 4;
      direct.set_rate(options.rate);
      recorded.set_rate(options.rate);
    }
    const Array gradient = random_array(shape, -1, 1, DType::float32, step);
    direct.step({upload(device, gradient)});
    program(upload(device, gradient));
    for (std::size_t i = 0; i < elements.size(); ++i) {
      elements[i].update(options, gradient.values[i], step);
      expected.values[i] = elements[i].value;
    }
    EXPECT_EQ(first_difference(download(eager), expected, 2e-6), "") << "step " << step;
    EXPECT_TRUE(identical(download(replayed), download(eager))) << "step " << step;
  }
}

REPRISE_ON_EACH_DEVICE(Optimizers);

TEST_P(Optimizers, SgdFollowsItsRuleEagerlyAndInReplay) {
  const Device device = open();
  expect_rule<Sgd>(device, SgdOptions{.rate = 0.1});
  expect_rule<Sgd>(device, SgdOptions{.rate = 0.1, .momentum = 0.9});
  expect_rule<Sgd>(device, SgdOptions{.rate = 0.1, .momentum = 0.5, .weight_decay = 0.2});
  expect_rule<Sgd>(device, SgdOptions{.rate = 0.1, .momentum = 0.5, .dampening = 0.3});
  expect_rule<Sgd>(device,
                   SgdOptions{.rate = 0.1, .momentum = 0.9, .weight_decay = 0.2, .nesterov = true});
}

TEST_P(Optimizers, AdamWFollowsItsRuleEagerlyAndInReplay) {
  const Device device = open();
  // At this rate a bias correction with four good digits would show.
  expect_rule<AdamW>(device, AdamWOptions{.rate = 1});
  expect_rule<AdamW>(device, AdamWOptions{.rate = 0.1, .beta1 = 0, .beta2 = 0, .epsilon = 0.1});
  expect_rule<AdamW>(device, AdamWOptions{.rate = 1, .beta2 = 1 - 1e-9, .weight_decay = 0});
}

TEST_P(Optimizers, EachParameterHasOneNamedNodeAndTaggedState) {
  const Device device = open();
  const std::vector parameters{device.zeros({64, 64}), device.zeros({64})};
  runtime::set_name(parameters[0], "fc1/weight");
  runtime::set_name(parameters[1], "fc1/bias");
  Sgd sgd(parameters, {.momentum = 0.9});
  const std::vector<TagUsage> tags = device.memory().tags;
  const auto state = std::ranges::find(tags, "optimizer", &TagUsage::tag);
  ASSERT_NE(state, tags.end());
  EXPECT_GE(state->live_bytes, 65 * 64 * sizeof(float));

  const Plan plan = device.record([&](const Tensor& a, const Tensor& b) { sgd.step({a, b}); })
                        .plan({device.zeros({64, 64}), device.zeros({64})});
  EXPECT_EQ(plan.node_count(), 2);
  EXPECT_THAT(plan.text(), testing::HasSubstr("fc1/weight/sgd"));
  EXPECT_THAT(plan.text(), testing::HasSubstr("fc1/bias/sgd"));

  AdamW adamw(parameters);
  Program step = device.record([&](const Tensor& a, const Tensor& b) { adamw.step({a, b}); });
  EXPECT_EQ(step.plan({device.zeros({64, 64}), device.zeros({64})}).node_count(), 3);
}

TEST(OptimizerErrors, ABadGradientChangesNothing) {
  const Device device = Device::open("cpu");
  const std::vector parameters{device.zeros({2}), device.zeros({3})};
  AdamW adamw(parameters, {.rate = 1});
  const Tensor good = full(device, {2}, 5);
  const auto step = [&](const Tensor& second) {
    return [&, second] { adamw.step({good, second}); };
  };
  EXPECT_THAT(step(good), fails_with<InvalidArgument>("parameter 1", "float32[2], not float32[3]"));
  EXPECT_THAT(step({}), fails_with<InvalidArgument>("parameter 1", "is undefined"));
  EXPECT_THAT(step(Device::open("cpu").zeros({3})), fails_with<InvalidArgument>("another device"));
  EXPECT_THAT(step(broadcast_to(slice(parameters[1], 0, 0, 1), {3})),
              fails_with<InvalidArgument>("overlaps"));
  EXPECT_THAT([&] { adamw.step({good}); }, fails_with<InvalidArgument>("2 parameters", "given 1"));
  // Only a first step moves a parameter by just the rate.
  step(device.zeros({3}))();
  EXPECT_FLOAT_EQ(parameters[0].to_vector()[0], -1);
}

TEST(OptimizerErrors, BadParametersAndOptionsAreNamed) {
  const Device device = Device::open("cpu");
  const Tensor p = device.zeros({4});
  const Tensor whole = cast(p, DType::int32);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_THAT([] { return Sgd(std::vector<Tensor>{}); },
              fails_with<InvalidArgument>("no parameters"));
  EXPECT_THAT(([&] { return Sgd({p, device.zeros({1}), slice(p, 0, 3, 4)}); }),
              fails_with<InvalidArgument>("parameter 0", "parameter 2", "share memory"));
  EXPECT_THAT([&] { return Sgd({whole}); }, fails_with<InvalidArgument>("int32, not floating"));
  EXPECT_THAT(([&] { return Sgd({p}, {.rate = -1}); }), fails_with<InvalidArgument>("rate must"));
  EXPECT_THAT(([&] { return Sgd({p}, {.momentum = kInfinity}); }),
              fails_with<InvalidArgument>("momentum must"));
  EXPECT_THAT(([&] { return Sgd({p}, {.nesterov = true}); }),
              fails_with<InvalidArgument>("nesterov needs momentum"));
  EXPECT_THAT(([&] { return AdamW({p}, {.beta2 = 1}); }),
              fails_with<InvalidArgument>("beta2 must"));
  EXPECT_THAT([&] { AdamW({p}).set_rate(std::nan("")); }, fails_with<InvalidArgument>("rate must"));
}

TEST(OptimizerErrors, WhatAReplayWouldNotRepeatCannotBeRecorded) {
  const Device device = Device::open("cpu");
  const Tensor p = device.zeros({4});
  Sgd sgd({p});
  EXPECT_THAT([&] { device.record([&] { (void)Sgd({p}); })(); },
              fails_with<InvalidState>("making an optimizer"));
  EXPECT_THAT([&] { device.record([&] { sgd.set_rate(1); })(); },
              fails_with<InvalidState>("setting the learning rate"));
}

}  // namespace
}  // namespace reprise::test
