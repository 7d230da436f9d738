#include <cstdlib>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "reprise/reprise.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr Checks kAll{.faults = true, .finite = true, .closures = true};

Tensor row(const Device& device, const std::vector<float>& values) {
  return device.tensor(values, {std::ssize(values)});
}

using Body = std::function<Tensor(const Tensor&)>;

// Calls `check` with a function that runs `body` on `x` eagerly, and then with one that replays it.
void eager_and_recorded(const Tensor& x, const Body& body,
                        const std::function<void(const std::function<Tensor()>&)>& check) {
  {
    SCOPED_TRACE("eager");
    check([&] { return body(x); });
  }
  SCOPED_TRACE("recorded");
  Program program = x.device().record(body);
  check([&] { return program(x); });
}

template <class... Parts>
void expect_failure(const Tensor& x, const Body& body, const Parts&... parts) {
  eager_and_recorded(x, body,
                     [&](const auto& run) { EXPECT_THAT(run, fails_with<CheckFailed>(parts...)); });
}

void expect_result(const Tensor& x, const Body& body,
                   const testing::Matcher<std::vector<float>>& matcher) {
  eager_and_recorded(x, body, [&](const auto& run) { EXPECT_THAT(run().to_vector(), matcher); });
}

void copy_floats(const Context& context, void* to, const void* from, std::size_t count) {
  context.stream().impl()->copy(to, from, count * sizeof(float));
}

REPRISE_ON_EACH_DEVICE(Finite);

TEST_P(Finite, NamesTheFirstNodeThatMakesANanAndItsLine) {
  const Device device = open({.checks = {.finite = true}});
  const SourceLine line = SourceLine::current();
  const auto body = [&](const Tensor& x) {
    const Scope scope("head");
    return sum(sqrt(cumsum(x, 0), line));
  };
  expect_failure(row(device, {1, -3}), body,
                 "\"head/sqrt\" (modes_test.cpp:" + std::to_string(line.line()) + ")",
                 "made NaN in its output 0, float32[2], from finite inputs");
  expect_result(row(device, {1, 3}), body, ElementsAre(3));
}

TEST_P(Finite, FindsInfinitiesOfEitherSignInEveryFloatingDType) {
  const Device device = open({.checks = {.finite = true}});
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    const Tensor zero = device.zeros({2}, {.dtype = dtype});
    expect_failure(zero, [](const Tensor& x) { return log(x); }, "log", "an infinity");
    expect_failure(zero, [](const Tensor& x) { return 1 / x; }, "an infinity");
  }
  expect_failure(
      row(device, {1e5}), [](const Tensor& x) { return cast(x, DType::float16); }, "cast",
      "float16[1]");
}

TEST_P(Finite, NamesEveryOpOfAFusedNodeWhichOverwritesItsInput) {
  const Device device = open({.checks = {.finite = true}});
  const Tensor x = row(device, {1, 2});
  Program program = device.record([&] { assign(x, exp(log(-x))); });
  ASSERT_EQ(program.plan({}).node_count(), 1);
  EXPECT_THAT([&] { program(); },
              fails_with<CheckFailed>("NaN", "also holds", "\"log\" (modes_test.cpp:", "\"exp\""));
}

TEST_P(Finite, LetsAMaskPassButNotTheNanThatComesOfIt) {
  const Device device = open({.checks = {.finite = true}});
  const auto masked = [](const Tensor& x) {
    return softmax(2 * where(greater(x, 0), x, -kInfinity), 0);
  };
  expect_result(row(device, {1, -1}), masked, ElementsAre(1, 0));
  expect_failure(row(device, {-1, -1}), masked, "softmax", "made NaN", "from an infinity");
}

TEST_P(Finite, BlamesNoNodeForWhatItWasGiven) {
  const Device device = open({.checks = {.finite = true}});
  expect_result(
      row(device, {kNaN, kInfinity}), [](const Tensor& x) { return -x; },
      ElementsAre(IsNan(), -kInfinity));
  // A GPU takes the sums of a bias's gradient in two stages.
  const Tensor bias = track_gradient(device.zeros({8}));
  const auto slope = [&](const Tensor& x) { return gradients(sum(tanh(x + bias)), {bias})[0]; };
  expect_result(full(device, {4096, 8}, kNaN), slope, testing::Each(IsNan()));
}

TEST_P(Finite, LooksOnlyAtTheElementsOfAnOutput) {
  const Device device = open({.checks = {.finite = true}});
  const Tensor whole = row(device, {0, kNaN, 0});
  const Tensor ends = whole.view({.dtype = DType::float32, .shape = {2}, .strides = {2}});
  assign(ends, row(device, {1, -1}));
  EXPECT_THAT(whole.to_vector(), ElementsAre(1, IsNan(), -1));
  EXPECT_THAT([&] { (void)sqrt(ends); }, fails_with<CheckFailed>("from finite inputs"));
}

TEST_P(Finite, JudgesAClosureByTheElementsThatItChanges) {
  const Device device = open({.checks = {.finite = true}});
  const Tensor values = row(device, {1, -kInfinity, kNaN});
  const auto* const undeclared = static_cast<const float*>(values.data());
  const auto writing = [&](int which) {
    return [=](const Tensor& x) {
      const Tensor y = -x;
      x.device().exec("first only", {.writes = {y}, .capturable = true},
                      [=](Context& c) { copy_floats(c, c.write(y), undeclared + which, 1); });
      return y;
    };
  };
  const Tensor x = row(device, {0, kNaN});
  expect_result(x, writing(0), ElementsAre(1, IsNan()));
  expect_result(x, writing(1), ElementsAre(-kInfinity, IsNan()));
  expect_failure(x, writing(2), "closure \"first only\"", "made NaN");
}

TEST_P(Finite, LeavesOverflowingGradientsToLossScaling) {
  const Device device = open({.checks = {.finite = true}});
  const Tensor weight = parameter(device, "weight", {2});
  weight.upload(std::vector<float>{1, 2});
  Sgd optimizer({weight}, {}, {.loss_scaling = LossScaling{.initial_scale = 0x1p20}});
  const auto loss_of = [&](const Tensor& x) {
    return sum(cast(cumsum(cast(weight * x, DType::float16), 0), DType::float32));
  };
  const Tensor one = row(device, {1});
  expect_failure(
      one, [&](const Tensor& x) { return gradients(loss_of(x) * 0x1p20, {weight})[0]; },
      "an infinity");

  const auto step = [&](const Tensor& x) {
    const Tensor loss = loss_of(x);
    optimizer.step(gradients(optimizer.scale_loss(loss), {weight}));
    return loss;
  };
  expect_result(one, step, ElementsAre(4));
  EXPECT_EQ(optimizer.loss_scale().item(), 0x1p18);
  expect_failure(row(device, {1e5}), step, "an infinity");
}

REPRISE_ON_EACH_DEVICE(Closures);

// A body whose closure copies `count` floats from `x` into the first half of four.
Body copying(std::size_t count, bool capturable) {
  return [=](const Tensor& x) {
    const Tensor whole = x.device().zeros({4});
    const Tensor half = slice(whole, 0, 0, 2);
    x.device().exec("head", {.reads = {x}, .writes = {half}, .capturable = capturable},
                    [=](Context& c) { copy_floats(c, c.write(half), c.read(x), count); });
    return cumsum(whole, 0);
  };
}

TEST_P(Closures, OneThatRunsPastItsWriteIsNamed) {
  const Device device = open({.checks = {.closures = true}});
  const Tensor x = row(device, {0.1f, 0.2f, 0.3f});
  for (const bool capturable : {false, true}) {
    expect_failure(x, copying(3, capturable),
                   "closure \"head\" (modes_test.cpp:", "not within its declared writes");
    expect_result(x, copying(2, capturable),
                  ElementsAre(0.1f, 0.1f + 0.2f, 0.1f + 0.2f, 0.1f + 0.2f));
  }
}

TEST_P(Closures, OneThatWritesItsReadIsNamed) {
  const Device device = open({.checks = {.closures = true}});
  const auto body = [](const Tensor& x) {
    const Tensor doubled = 2 * x;
    const Tensor y = x.device().empty({1});
    x.device().exec(
        "spoiler", {.reads = {x, doubled}, .writes = {y}, .capturable = true}, [=](Context& c) {
          // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the mistake that is to be found.
          c.stream().impl()->clear(const_cast<float*>(c.read(doubled)) + 1, sizeof(float));
        });
    return y;
  };
  expect_failure(row(device, {0.1f, 0.1f}), body, "spoiler", "byte 4 of its read 1");
}

TEST_P(Closures, OneThatWritesAnotherTensorOfTheStepIsNamed) {
  const Device device = open({.checks = {.closures = true}});
  const Tensor weight = parameter(device, "weight", {1});
  weight.upload(std::vector{0.1f});
  void* const address = weight.data();
  Program program = device.record([&] {
    const Tensor y = weight + 1;
    device.exec("spoiler", {.writes = {y}, .capturable = true},
                [=](Context& c) { c.stream().impl()->clear(address, sizeof(float)); });
    return y;
  });
  EXPECT_THAT([&] { program(); },
              fails_with<CheckFailed>("spoiler", "byte 0 of tensor \"weight\""));
}

TEST_P(Closures, MayUseTheirScratchAndThoseThatRunAloneMaySetState) {
  const Device device = open({.checks = kAll});
  const Tensor factor = row(device, {1});
  const auto body = [&](const Tensor& x) {
    const Tensor y = device.empty({2});
    device.exec("through scratch",
                {.reads = {x}, .writes = {y}, .capturable = true, .scratch_bytes = 8},
                [=](Context& c) {
                  copy_floats(c, c.scratch().data(), c.read(x), 2);
                  copy_floats(c, c.write(y), c.scratch().data(), 2);
                });
    device.exec("set", {}, [=](Context&) { factor.upload(std::vector{factor.item() + 1}); });
    return y + 0 * factor;
  };
  expect_result(row(device, {3, 4}), body, ElementsAre(3, 4));
  EXPECT_EQ(factor.item(), 3);
}

REPRISE_ON_EACH_DEVICE(AllChecks);

// The losses of three steps of a network with masks, ignored labels, statistics and random draws.
std::vector<float> train(const Device& device, const ProgramOptions& options, bool recorded) {
  constexpr std::int64_t kClasses = 300;
  // Memory that an op leaves unwritten should not happen to be finite.
  (void)full(device, {1 << 18}, kNaN);
  const Module module(device);
  const Embedding tokens(module, "tokens", {.count = kClasses, .width = 16});
  const LayerNorm norm(module, "norm", {.channels = 16});
  const Linear head(module, "head", {.inputs = 16, .outputs = kClasses});
  AdamW optimizer(module.parameters(), {}, {.clip_norm = 1});
  const Tensor labels = device.tensor(std::vector<std::int64_t>{5, -100, 7, 299}, {4});
  const auto body = [&](const Tensor& ids) {
    const Tensor x = reshape(norm(tokens(ids)), {1, 1, 4, 16});
    // The first query may look nowhere.
    const Tensor mixed = attention(x, x, x, {.causal = true, .mask = greater(ids, 0)});
    const Tensor loss = cross_entropy(head(dropout(reshape(mixed, {4, 16}), 0.25)), labels);
    optimizer.step(gradients(loss, module.parameters()));
    return loss;
  };
  Program program = device.record(body, options);
  const Tensor ids = arange(device, 4);
  std::vector<float> losses(3);
  for (float& loss : losses) loss = (recorded ? program(ids) : body(ids)).item();
  return losses;
}

TEST_P(AllChecks, LeaveASoundStepItsNumbers) {
  const std::vector<float> expected = train(open({.deterministic = true}), {}, true);
  const DeviceOptions checked{.deterministic = true, .checks = kAll};
  EXPECT_EQ(train(open(checked), {}, true), expected);
  EXPECT_EQ(train(open(checked), {.without = all_passes()}, true), expected);
  EXPECT_EQ(train(open(checked), {}, false), expected);
}

TEST_P(AllChecks, WorkUnderAProfiler) {
  const Device device = open({.checks = kAll});
  const Tensor x = row(device, {1, 2, 3});
  for (const View view : {View::as_run, View::alone}) {
    Program program = device.record(copying(2, true));
    const Profiler profiler(program, {.warm_up = 0, .view = view});
    for (int step = 0; step < 4; ++step) {
      EXPECT_THAT(program(x).to_vector(), ElementsAre(1, 3, 3, 3));
    }
    EXPECT_EQ(profiler.report().nodes.size(), program.plan({x}).node_count());
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment meanwhile.
Device open_with_variable(const char* value) {
  setenv("REPRISE_CHECKS", value, 1);
  const std::shared_ptr<void> unset(nullptr, [](void*) { unsetenv("REPRISE_CHECKS"); });
  return Device::open("cpu", {.checks = {.closures = true}});
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(ChecksVariable, AddsToTheOptions) {
  const Device device = open_with_variable("faults, finite");
  EXPECT_THAT([&] { (void)log(device.zeros({1})); }, fails_with<CheckFailed>("log"));
  expect_failure(row(device, {0.1f, 0.2f, 0.3f}), copying(3, true), "declared writes");
  EXPECT_EQ(log(open_with_variable("").zeros({1})).item(), -kInfinity);
}

TEST(ChecksVariable, WithAnUnknownWordIsRefused) {
  EXPECT_THAT(
      [] { (void)open_with_variable("finite,nans"); },
      fails_with<InvalidArgument>("REPRISE_CHECKS has \"nans\"", "faults, finite and closures"));
}

}  // namespace
}  // namespace reprise::test
