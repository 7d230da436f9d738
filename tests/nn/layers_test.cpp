#include "reprise/layers.h"

#include <gmock/gmock.h>

#include <array>

#include "reprise/reprise.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Key;
using testing::Not;
using testing::SizeIs;
using Floats = std::vector<float>;

TEST(Modules, NameTensorsAsPyTorchDoes) {
  const Module model(Device::open("cpu"));
  const Module block = model.child("blocks").child("1");
  const Conv2d conv(block, "conv", {.inputs = 4, .outputs = 6, .kernel = {3, 2}, .groups = 2});
  const BatchNorm norm(block, "bn", {.channels = 6});
  const LayerNorm other(model.child("blocks.10"), "norm", {.channels = 3});
  EXPECT_THAT(block.tensors(),
              ElementsAre(Key("bn.bias"), Key("bn.running_mean"), Key("bn.running_var"),
                          Key("bn.weight"), Key("conv.bias"), Key("conv.weight")));
  EXPECT_EQ(model.tensors().at("blocks.1.conv.weight").shape(), (Shape{6, 2, 3, 2}));
  EXPECT_EQ(model.tensors().at("blocks.10.norm.weight").to_vector(), (Floats{1, 1, 1}));
  EXPECT_THAT(block.parameters(), SizeIs(4));
  EXPECT_THAT(model.parameters(), SizeIs(6));
}

TEST(Modules, RefuseWhatCannotBeMeant) {
  const Module model(Device::open("cpu"));
  const Linear first(model, "fc", {.inputs = 1, .outputs = 1});
  const auto again = [&] { return Linear(model, "fc", {.inputs = 1, .outputs = 1}).weight(); };
  const auto groups = [&] {
    return Conv2d(model, "c", {.inputs = 3, .outputs = 4, .kernel = 1, .groups = 2}).weight();
  };
  EXPECT_THAT(again, fails_with<InvalidArgument>("already", "fc.weight"));
  EXPECT_THAT(groups, fails_with<InvalidArgument>("2 groups do not divide 3 inputs"));
  EXPECT_THAT([&] { return GroupNorm(model, "g", {.groups = 4, .channels = 6}).weight(); },
              fails_with<InvalidArgument>("4 groups do not divide 6 channels"));
  EXPECT_THAT([&] { model.tie("t", model.device().zeros({1})); },
              fails_with<InvalidArgument>("not in the model"));
  EXPECT_THAT([&] { model.child("fcc").set_frozen(true); }, fails_with<InvalidArgument>("fcc."));
  EXPECT_THAT(model.tensors(), SizeIs(2));
}

REPRISE_ON_EACH_DEVICE(Layers);

TEST_P(Layers, ConvolutionsHavePyTorchsShapesAndFirstValues) {
  const Device device = open();
  const Conv1d line(device, "line", {.inputs = 4, .outputs = 6, .kernel = 3, .stride = 2});
  const ConvTranspose1d back(
      device, "back",
      {.inputs = 6, .outputs = 4, .kernel = 3, .stride = 2, .output_padding = 1, .bias = false});
  const ConvTranspose2d up(
      device, "up", {.inputs = 64, .outputs = 8, .kernel = 2, .stride = {2, 3}, .groups = 2});
  EXPECT_EQ(line.weight().shape(), (Shape{6, 4, 3}));
  EXPECT_THAT(back.parameters(), SizeIs(1));
  EXPECT_EQ(back(line(device.zeros({1, 4, 8}))).shape(), (Shape{1, 4, 8}));
  EXPECT_EQ(up.weight().shape(), (Shape{64, 4, 2, 2}));
  EXPECT_NEAR(max(abs(up.weight())).item(), 0.245, 0.005);
  const Tensor y = up(device.zeros({1, 64, 2, 2}));
  EXPECT_EQ(y.shape(), (Shape{1, 8, 4, 5}));
  EXPECT_EQ(max(y, {.axes = {0, 2, 3}}).to_vector(), up.bias().to_vector());
}

TEST_P(Layers, NormsStartWithoutScaleOrShift) {
  const Device device = open();
  const Tensor x = device.tensor(Floats{1, 7, -1, -7}, {1, 4});
  const auto near = [](const Floats& values) {
    return testing::Pointwise(FloatNear(1e-5F), values);
  };
  const RmsNorm rms(device, "rms", {.channels = 4, .epsilon = 75});
  EXPECT_THAT(rms(x).to_vector(), near({0.1F, 0.7F, -0.1F, -0.7F}));
  const GroupNorm group(device, "group", {.groups = 2, .channels = 4, .epsilon = 16});
  EXPECT_THAT(group(x).to_vector(), near({-0.6F, 0.6F, 0.6F, -0.6F}));
  const LayerNorm plain(device, "plain", {.channels = 4, .bias = false});
  EXPECT_THAT(plain(x).to_vector(), near({0.2F, 1.4F, -0.2F, -1.4F}));
  EXPECT_FALSE(plain.bias().defined() || rms.bias().defined());
}

TEST_P(Layers, ATiedWeightIsTrainedOnceFromBothItsUses) {
  const Module model(open());
  const Embedding tokens(model, "tokens", {.count = 2, .width = 1});
  model.tie("head.weight", tokens.weight());
  tokens.weight().upload(Floats{2, 3});
  Sgd optimizer(model.parameters(), {.rate = 1});
  // The loss is w0 * (w0 + w1), whose gradient is (2 w0 + w1, w0).
  model.device().record([&](const Tensor& ids) {
    optimizer.step(gradients(sum(linear(tokens(ids), tokens.weight())), model.parameters()));
  })(model.device().tensor(std::array{0}, {1}));
  EXPECT_EQ(model.tensors().at("head.weight").to_vector(), (Floats{-5, 1}));
}

TEST_P(Layers, FrozenParametersStayAndCostNoGradient) {
  const Module model(open());
  const Linear body(model, "body", {.inputs = 3, .outputs = 3});
  const Linear head(model, "head", {.inputs = 3, .outputs = 1});
  model.child("body").set_frozen(true);
  Sgd optimizer(model.parameters(), {.rate = 1});
  Program step = model.device().record(
      [&](const Tensor& x) { optimizer.step(gradients(sum(head(body(x))), model.parameters())); });
  const Tensor x = full(model.device(), {2, 3}, 1);
  const Floats before = body.weight().to_vector();
  const float bias = head.bias().item();
  step(x);
  EXPECT_EQ(body.weight().to_vector(), before);
  EXPECT_FLOAT_EQ(head.bias().item(), bias - 2);
  EXPECT_THAT(step.plan({x}).text(), Not(HasSubstr("input_gradient")));
  model.child("body").set_frozen(false);
  EXPECT_THAT(model.parameters(), SizeIs(4));
}

TEST_P(Layers, AnEvaluationProgramSeesWhatATrainingProgramLearned) {
  const Device device = open();
  const BatchNorm norm(device, "bn", {.channels = 1, .epsilon = 0, .momentum = 1});
  Program train = device.record([&](const Tensor& x) { return norm(x, Mode::training); });
  Program evaluate = device.record([&](const Tensor& x) { return norm(x, Mode::evaluation); });
  const Tensor x = device.tensor(Floats{1, 3, 5}, {3, 1});
  EXPECT_EQ(evaluate(x).to_vector(), (Floats{1, 3, 5}));
  train(x);  // The mean is 3, and the unbiased variance is 4.
  EXPECT_THAT(evaluate(x).to_vector(),
              ElementsAre(FloatNear(-1, 1e-6F), FloatNear(0, 1e-6F), FloatNear(1, 1e-6F)));
}

TEST_P(Layers, AutocastNarrowsProductsAndKeepsWeightsAndGradientsWide) {
  const Device device = open();
  const Linear layer(device, "fc", {.inputs = 8, .outputs = 8});
  const auto body = [&](const Tensor& x) {
    const Tensor y = layer(x);
    const Tensor loss = sum(y);
    return std::vector{y, loss, gradients(loss, {layer.weight()}).front()};
  };
  const Tensor x = full(device, {4, 8}, 0.5);
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    const std::vector<Tensor> replayed = device.record(body, {.autocast = dtype}).run({x});
    EXPECT_EQ(replayed[0].dtype(), dtype);
    EXPECT_EQ(replayed[2].to_vector(), Floats(64, 2));
    const Autocast policy(dtype);
    EXPECT_EQ(body(x)[1].item(), replayed[1].item());
    EXPECT_EQ(device.record(body).run({x})[0].dtype(), DType::float32);
  }
  EXPECT_THAT([] { const Autocast policy(DType::int32); }, fails_with<InvalidArgument>("int32"));
}

TEST(PlanOnly, PlansAStepFarLargerThanTheMachineAndRunsNothing) {
  const Device device = Device::open("cpu", {.plan_only = true});
  constexpr std::int64_t kSide = 1 << 19;
  const Linear layer(device, "fc", {.inputs = kSide, .outputs = kSide, .bias = false});
  Sgd optimizer(layer.parameters());
  Program step = device.record(
      [&](const Tensor& x) { optimizer.step(gradients(sum(layer(x)), layer.parameters())); });
  const Tensor x = device.zeros({2, kSide});
  EXPECT_GE(step.plan({x}).arena_bytes(), std::size_t{1} << 40U);
  EXPECT_THAT([&] { step(x); }, fails_with<InvalidState>("plan_only"));
  EXPECT_THAT([&] { return x.to_vector(); }, fails_with<InvalidState>("plan_only"));
  EXPECT_EQ(Device::open("cpu").zeros({3}).to(device).shape(), Shape{3});
  EXPECT_THAT([&] { return Device::open("cpu", {.share_pool_with = &device}); },
              fails_with<InvalidArgument>("plan_only"));
}

}  // namespace
}  // namespace reprise::test
