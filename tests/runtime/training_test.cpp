#include <algorithm>
#include <array>

#include "reprise/gradients.h"
#include "reprise/layers.h"
#include "reprise/ops.h"
#include "reprise/optimizers.h"
#include "reprise/random.h"
#include "tests/runtime/counted_new.h"
#include "tests/runtime/fixtures.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

REPRISE_ON_EACH_DEVICE(Training);
REPRISE_ON_EACH_DEVICE(Gradients);

constexpr SgdOptions kSgd{.rate = 0.1, .momentum = 0.9};
constexpr AdamWOptions kAdamW{.rate = 0.02};

Device reseeded(Device device) {
  device.seed(11);
  return device;
}

// A small MLP with dropout and one batch. Each starts from the same seed.
template <class Optimizer>
struct Trainer {
  template <class Options>
  Trainer(const Device& device, const Options& options)
      : hidden(reseeded(device), "hidden", {.inputs = 8, .outputs = 16}),
        output(device, "output", {.inputs = 16, .outputs = 4}),
        parameters{hidden.weight(), hidden.bias(), output.weight(), output.bias()},
        optimizer(parameters, options),
        images(device.empty({4, 8})),
        labels(device.tensor(std::array{2, 0, 3, 1}, {4})) {
    fill_normal(images);
  }

  Tensor step(const Tensor& x, const Tensor& y) {
    Tensor loss = cross_entropy(output(dropout(relu(hidden(x)), 0.25)), y);
    optimizer.step(gradients(loss, parameters));
    return loss;
  }

  Program record() {
    return images.device().record([this](const Tensor& x, const Tensor& y) { return step(x, y); });
  }

  // The bits of every loss, and then of every parameter.
  template <class Step>
  std::vector<std::vector<std::uint32_t>> trace(const Step& take_step) {
    std::vector<std::vector<std::uint32_t>> bits;
    for (int turn = 0; turn < 12; ++turn) {
      if (turn == 6) optimizer.set_rate(0.01);
      bits.push_back(bits_of(take_step(turn)));
    }
    for (const Tensor& tensor : parameters) bits.push_back(bits_of(tensor));
    return bits;
  }

  Linear hidden;
  Linear output;
  std::vector<Tensor> parameters;
  Optimizer optimizer;
  Tensor images;
  Tensor labels;
};

// Trains eagerly, and again with the steps that `replays` picks replayed.
template <class Optimizer, class Options>
void expect_as_eager(const Device& device, const Options& options, bool (*replays)(int turn)) {
  Trainer<Optimizer> eager(device, options);
  const auto expected = eager.trace([&](int) { return eager.step(eager.images, eager.labels); });
  EXPECT_LT(expected[11], expected[0]) << "the loss did not fall";

  Trainer<Optimizer> other(device, options);
  Program step = other.record();
  const std::vector inputs{other.images, other.labels};
  EXPECT_EQ(other.trace([&](int turn) {
    (void)step.plan(inputs);
    return replays(turn) ? step.run(inputs).front() : other.step(other.images, other.labels);
  }),
            expected);
}

TEST_P(Training, ReplayGivesTheBitsOfEagerWork) {
  expect_as_eager<Sgd>(shared_device(GetParam()), kSgd, [](int) { return true; });
  expect_as_eager<AdamW>(shared_device(GetParam()), kAdamW, [](int) { return true; });
}

TEST_P(Training, EagerAndReplayedStepsMayAlternate) {
  expect_as_eager<AdamW>(shared_device(GetParam()), kAdamW, [](int turn) { return turn % 3 > 0; });
}

TEST_P(Training, PlanningLeavesWeightsOptimizerAndRandomStateUntouched) {
  expect_as_eager<Sgd>(shared_device(GetParam()), kSgd, [](int) { return false; });
  expect_as_eager<AdamW>(shared_device(GetParam()), kAdamW, [](int) { return false; });
}

TEST_P(Training, LearningRateChangesBetweenReplays) {
  const Device& device = shared_device(GetParam());
  const Tensor weight = parameter(device, "weight", {1});
  Sgd optimizer({weight}, {.rate = 1});
  Program step = device.record([&] { optimizer.step(gradients(weight + weight, {weight})); });
  for (const double rate : {1.0, 0.25, 0.0, 8.0}) {
    optimizer.set_rate(rate);
    step();
  }
  EXPECT_EQ(weight.item(), -2 * 9.25);
  EXPECT_THAT([&] { device.record([&] { optimizer.set_rate(1); })(); },
              fails_with<InvalidState>("learning rate", "cannot be recorded"));
}

TEST_P(Training, ASteadyStepTakesNoDeviceMemory) {
  const Device& device = shared_device(GetParam());
  Trainer<AdamW> trainer(device, kAdamW);
  Program step = trainer.record();
  Tensor loss;
  const auto allocations_after = [&](int steps) {
    for (int turn = 0; turn < steps; ++turn) {
      trainer.optimizer.set_rate(0.001 * turn);
      trainer.labels.upload(std::array{0, 1, 2, turn % 4});
      loss = step(trainer.images, trainer.labels);
    }
    return device.memory().allocation_count;
  };
  const std::size_t warm = allocations_after(2);
  EXPECT_EQ(allocations_after(20), warm);
}

// It has no matrix product, since oneDNN allocates in each call.
TEST_P(Training, ASteadyStepTakesNoHostMemory) {
  const Device& device = shared_device(GetParam());
  const Tensor weight = parameter(device, "a weight whose name needs the heap", {4});
  const Tensor x = device.empty({4});
  Sgd optimizer({weight}, kSgd);
  Program step = device.record([&](const Tensor& input) {
    const Tensor copy = device.empty({4});
    exec_copy("captured", copy, input);
    exec_copy("beside it", device.empty({4}), input, false);
    for (const char* name : {"one lane", "another lane"}) {
      device.exec(name, {.reads = {copy}, .capturable = true}, [](Context&) {});
    }
    Tensor loss = sum(dropout(weight * copy));
    keep("a loss whose name needs the heap", loss);
    optimizer.step(gradients(loss, {weight}));
    return loss;
  });
  Tensor loss;
  const auto news_in = [&](int steps) {
    const std::size_t before = new_count();
    for (int turn = 0; turn < steps; ++turn) {
      optimizer.set_rate(0.001 * turn);
      x.upload(std::array{1.F, 2.F, 3.F, 4.F});
      loss = step(x);
    }
    return new_count() - before;
  };
  EXPECT_GT(news_in(20), 0);
  device.wait();
  EXPECT_EQ(news_in(20), 0);
}

TEST_P(Training, LinearStartsWithinItsBoundAndAddsItsBias) {
  const Device& device = shared_device(GetParam());
  const Linear wide(device, "wide", {.inputs = 16, .outputs = 64, .bias = false});
  const auto [least, most] = std::ranges::minmax(wide.weight().to_vector());
  EXPECT_THAT(least, testing::AllOf(testing::Ge(-0.25), testing::Lt(-0.24)));
  EXPECT_THAT(most, testing::AllOf(testing::Le(0.25), testing::Gt(0.24)));
  EXPECT_EQ(wide.parameters().size(), 1);

  const Linear layer(device, "layer", {.inputs = 2, .outputs = 1});
  layer.weight().upload(Floats{2, 3});
  layer.bias().upload(Floats{100});
  EXPECT_EQ(layer(ramp(device, {2, 2})).to_vector(), (Floats{103, 113}));
  EXPECT_THAT([&] { (void)layer(ramp(device, {2, 3})); },
              fails_with<InvalidArgument>("\"layer/", "training_test.cpp:"));
}

TEST_P(Training, LayersNeedSizesAndAreMadeBeforeRecording) {
  const Device& device = shared_device(GetParam());
  const auto make = [&](std::int64_t inputs) {
    return Linear(device, "layer", {.inputs = inputs, .outputs = 1}).weight();
  };
  EXPECT_THAT([&] { make(0); }, fails_with<InvalidArgument>("\"layer\"", "at least one input"));
  EXPECT_THAT([&] { device.record([&] { return make(1); })(); },
              fails_with<InvalidState>("parameter", "cannot be recorded"));
}

Tensor tracked(const std::string& device, const Floats& values) {
  return track_gradient(row(shared_device(device), values));
}

Floats gradient_of(const Tensor& loss, const Tensor& target, const GradientOptions& options = {}) {
  return gradients(loss, {target}, options).front().to_vector();
}

TEST_P(Gradients, PullBackStartsFromAGradientOfAnyShapeAndKeepsLayouts) {
  const Device& device = shared_device(GetParam());
  const Tensor x = track_gradient(transpose(ramp(device, {2, 2}, 1)));
  const Tensor weights = transpose(ramp(device, {2, 2}, 5));
  const Tensor gradient = pull_back(x * x, weights, {x}).front();
  EXPECT_EQ(gradient.to_vector(), (Floats{10, 42, 24, 64}));
  EXPECT_EQ(gradient.layout(), x.layout());
  EXPECT_THAT([&] { (void)pull_back(x * x, row(device, {1, 1}), {x}); },
              fails_with<InvalidArgument>("pull_back", "cannot be float32[2]"));
}

TEST_P(Gradients, FanOutIsSummedForInputsAndIntermediates) {
  const auto body = [](const Tensor& x) {
    const Tensor square = x * x;
    return gradients(sum(square * x + square + x * stop_gradient(x)), {x, square});
  };
  const Tensor x = tracked(GetParam(), {1, 2});
  for (const std::vector<Tensor>& found : {body(x), x.device().record(body).run({x})}) {
    EXPECT_EQ(found.at(0).to_vector(), (Floats{6, 18}));
    EXPECT_EQ(found.at(1).to_vector(), (Floats{2, 3}));
  }
}

TEST_P(Gradients, EachHasDenseMemoryOfItsOwn) {
  const Tensor a = tracked(GetParam(), {1, 2});
  const Tensor b = tracked(GetParam(), {3, 4});
  const std::vector<Tensor> found = gradients(sum((a + b) * stop_gradient(b)), {a, b, a});
  found.at(0).upload(Floats(2));
  EXPECT_EQ(found.at(1).to_vector(), (Floats{3, 4}));
  EXPECT_EQ(found.at(2).to_vector(), (Floats{3, 4}));
  EXPECT_TRUE(gradients(sum(a), {a}).front().layout().is_dense());
}

TEST_P(Gradients, BadLossesAndTargetsAreNamed) {
  const Device& device = shared_device(GetParam());
  const Tensor x = tracked(GetParam(), {1, 2});
  EXPECT_THAT([&] { gradient_of(x, x); }, fails_with<InvalidArgument>("one floating element"));
  EXPECT_THAT([&] { gradient_of(sum(x), row(device, {1})); },
              fails_with<InvalidArgument>("target 0", "not tracked"));
  EXPECT_THAT([&] { gradient_of(sum(x), parameter(device, "idle", {1})); },
              fails_with<InvalidArgument>("\"idle\"", "no effect on the loss"));
  EXPECT_THAT([&] { gradient_of(sum(x.view(x.layout())), x); },
              fails_with<InvalidArgument>("view", "has no gradient"));
  EXPECT_THAT([&] { (void)track_gradient(device.empty({1}, {.dtype = DType::int32})); },
              fails_with<InvalidArgument>("int32 has no gradients"));
}

TEST_P(Gradients, HistoryIsReleasedUnlessItIsKept) {
  const Tensor x = tracked(GetParam(), {3});
  const auto live_bytes = [&] { return x.device().memory().usage(tags::kActivations).live_bytes; };
  const std::size_t before = live_bytes();
  const Tensor loss = x * x * x;
  EXPECT_EQ(gradient_of(loss, x, {.keep_history = true}), Floats{27});
  EXPECT_EQ(live_bytes(), before + 8);
  EXPECT_EQ(gradient_of(loss, x), Floats{27});
  EXPECT_EQ(live_bytes(), before + 4);
  EXPECT_THAT([&] { gradient_of(loss, x); }, fails_with<InvalidArgument>("keep_history"));
}

TEST_P(Gradients, AnOverwrittenOperandIsRefused) {
  const Device& device = shared_device(GetParam());
  const Tensor x = parameter(device, "x", {1});
  const Tensor one = row(device, {1});
  Program by_capture = device.record([&] { assign(x, one); });
  Program by_input = device.record([&](const Tensor& to) { assign(to, one); });
  const auto after = [&](const std::function<void()>& overwrite) {
    return [&, overwrite] {
      const Tensor loss = x * x;
      overwrite();
      (void)gradients(loss, {x});
    };
  };
  const auto refused = fails_with<InvalidState>("\"x\"", "overwritten");
  EXPECT_THAT(after([&] { assign(x, one); }), refused);
  EXPECT_THAT(after([&] { x.upload(Floats{1}); }), refused);
  EXPECT_THAT([&] { device.record(after([&] { assign(x, one); }))(); }, refused);
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_THAT(after([&] { by_capture(); }), refused);
    EXPECT_THAT(after([&] { by_input(x); }), refused);
  }
}

TEST_P(Gradients, PlanningAStepOverwritesNothing) {
  const Tensor x = tracked(GetParam(), {3});
  const Tensor square = x * x;
  Program step = x.device().record([&] {
    assign(x, square);
    assign(square, x);
  });
  (void)step.plan({});
  EXPECT_EQ(gradient_of(square, x, {.keep_history = true}), Floats{6});
  step();
  EXPECT_THAT([&] { gradient_of(square, x); }, fails_with<InvalidArgument>("cannot pass"));
}

TEST_P(Gradients, WhatHidesAHistoryIsABarrier) {
  const Device& device = shared_device(GetParam());
  const Tensor x = tracked(GetParam(), {3});
  const auto expect_barrier = [&](const Tensor& y, const char* writer) {
    EXPECT_THAT([&] { gradient_of(y * x, x); },
                fails_with<InvalidArgument>(writer, "cannot pass", "stop_gradient"));
    EXPECT_EQ(gradient_of(stop_gradient(y) * x, x), Floats{3}) << writer;
  };
  const Tensor y = device.empty({1});
  const auto clear = [&] {
    y.upload(Floats{5});
    EXPECT_EQ(gradient_of(y * x, x), Floats{5});
  };
  Program result = device.record([&] { return Tensor(x); });
  Program by_capture = device.record([&] { exec_copy("captured", y, x); });
  Program by_input = device.record([&](const Tensor& to) { exec_copy("passed", to, x); });

  expect_barrier(x.to(device), "to (");
  expect_barrier(result(), "program result");
  for (int turn = 0; turn < 2; ++turn) {
    exec_copy("mine", y, x);
    expect_barrier(y, "\"mine\"");
    clear();
    by_capture();
    expect_barrier(y, "\"captured\"");
    clear();
    by_input(y);
    expect_barrier(y, "\"passed\"");
    clear();
    result.run_into({}, {y});
    expect_barrier(y, "program result");
    clear();
  }
}

TEST_P(Gradients, OnlyAWriteOfEveryByteLiftsABarrier) {
  const Tensor x = tracked(GetParam(), {1, 2, 3});
  const Tensor y = x.device().empty({3});
  exec_copy("mine", y, x);
  assign(y.view({.shape = {2}, .strides = {2}}), 0);
  EXPECT_THAT([&] { gradient_of(sum(y * x), x); }, fails_with<InvalidArgument>("\"mine\""));
  assign(y, 7);
  EXPECT_EQ(gradient_of(sum(y * x), x), Floats(3, 7));
}

TEST_P(Gradients, AnInputsHistoryIsNotCutInSilence) {
  const Tensor weight = tracked(GetParam(), {3});
  Program step =
      weight.device().record([&](const Tensor& h) { return gradients(h * weight, {weight}); });
  EXPECT_THAT([&] { step(weight * weight); },
              fails_with<InvalidArgument>("\"input 0\"", "stop_gradient"));
  EXPECT_EQ(step(stop_gradient(weight * weight)).item(), 9);
}

TEST_P(Gradients, ARecordedStepPassesViewsButNoOpsFromBeforeIt) {
  const Tensor weight = tracked(GetParam(), {3});
  const auto through = [&](const Tensor& earlier) {
    return weight.device().record([&] { return gradients(earlier * earlier, {weight}); })().item();
  };
  EXPECT_EQ(through(reshape(weight, {})), 6);
  EXPECT_THAT([&] { through(weight + weight); },
              fails_with<InvalidArgument>("add", "before the step was recorded"));
}

TEST_P(Gradients, AViewOfAStartingPointServesEveryStepWhateverMadeItsMemory) {
  const Tensor first = tracked(GetParam(), {3});
  for (const Tensor& memory : {stop_gradient(first), first.to(first.device()), first * first}) {
    const Tensor weight = track_gradient(memory);
    const Tensor view = reshape(reshape(weight, {1, 1}), {});
    for (const float value : {4.F, 5.F}) {
      weight.upload(Floats{value});
      EXPECT_EQ(gradient_of(view * view, weight), Floats{2 * value});
    }
  }
}

TEST(LongHistories, AreWalkedAndDestroyedWithoutRecursion) {
  const Tensor x = tracked("cpu", {1});
  const auto chain = [&] {
    Tensor y = x;
    for (int turn = 0; turn < 50'000; ++turn) y = reshape(y + x, {1});
    return y;
  };
  EXPECT_EQ(chain().item(), 50'001);
  EXPECT_EQ(gradient_of(chain(), x), Floats{50'001});
}

TEST_P(Gradients, ATrackedTensorCannotReachAStepByTwoWays) {
  const Device device = open();
  const Tensor x = track_gradient(full(device, {}, 3));
  const Tensor y = track_gradient(full(device, {}, 5));
  Program passed =
      device.record([](const Tensor& a, const Tensor& b) { return gradients(a * b, {a}); });
  Program captured = device.record([&](const Tensor& a) { return gradients(a * x, {a}); });
  EXPECT_EQ(passed(x, y).item(), 5);
  EXPECT_EQ(passed(x, stop_gradient(x)).item(), 3);
  EXPECT_EQ(captured(y).item(), 3);
  EXPECT_THAT([&] { passed(x, x); }, fails_with<InvalidArgument>("input 1", "gradient"));
  EXPECT_THAT([&] { captured(x); }, fails_with<InvalidArgument>("uses directly", "gradient"));
}

}  // namespace
}  // namespace reprise::test
