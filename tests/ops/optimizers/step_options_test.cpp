#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

#include "record/issue.h"
#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "tests/ops/arrays.h"
#include "tests/ops/optimizers/rules.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Key;
using testing::Pointwise;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kCalls = 24;
constexpr double kSecondRate = 0.03;

std::vector<Array> random_pair(double size, int seed) {
  return {random_array({7, 43}, -size, size, DType::float32, 2 * seed),
          random_array({5}, -size, size, DType::float32, 2 * seed + 1)};
}

std::vector<Tensor> upload_all(const Device& device, const std::vector<Array>& arrays) {
  return {upload(device, arrays[0]), upload(device, arrays[1])};
}

Tensor falling(const Tensor& step) {
  return 1 / (1 + step);
}

/// PyTorch's training loop in float64, for two parameters in a group each.
template <class Options>
struct Reference {
  std::array<Options, 2> groups;
  StepOptions options;
  std::vector<Array> weights = random_pair(1, 0);
  std::array<std::vector<Element>, 2> elements{};
  std::vector<Array> pending = random_pair(0, 0);
  double scale = options.loss_scaling ? options.loss_scaling->initial_scale : 1;
  double norm = 0;
  int calls = 0;
  int steps = 0;
  int streak = 0;

  void step(const std::vector<Array>& gradients) {
    double squares = 0;
    for (int p = 0; p < 2; ++p) {
      for (std::size_t i = 0; double& sum : pending[p].values) {
        sum += gradients[p].values[i++] / scale / options.accumulation_steps;
        squares += sum * sum;
      }
    }
    if (++calls % options.accumulation_steps != 0) return;
    norm = std::sqrt(squares);
    if (std::isfinite(norm)) update();
    if (options.loss_scaling) adjust(*options.loss_scaling);
    pending = random_pair(0, 0);
  }

  void update() {
    const double clip = std::min(1.0, options.clip_norm.value_or(kInfinity) / (norm + 1e-6));
    for (int p = 0; p < 2; ++p) {
      Options own = groups[p];
      if (options.schedule) own.rate /= 1 + steps;
      elements[p].resize(weights[p].values.size());
      for (std::size_t i = 0; i < elements[p].size(); ++i) {
        elements[p][i].value = weights[p].values[i];
        elements[p][i].update(own, clip * pending[p].values[i], steps + 1);
        weights[p].values[i] = elements[p][i].value;
      }
    }
    ++steps;
  }

  void adjust(const LossScaling& rule) {
    if (!std::isfinite(norm)) {
      scale *= rule.backoff_factor;
      streak = 0;
    } else if (++streak == rule.growth_interval) {
      scale *= rule.growth_factor;
      streak = 0;
    }
  }
};

template <class Kind, class Options>
Optimizer make(const Device& device, const Options& options, const StepOptions& step_options) {
  const std::vector<Tensor> weights = upload_all(device, random_pair(1, 0));
  return Kind({{.parameters = {weights[0]}},
               {.parameters = {weights[1]}, .rate = kSecondRate, .weight_decay = 0}},
              options, step_options);
}

std::vector<Tensor> all_of(const Optimizer& optimizer) {
  std::vector<Tensor> tensors = optimizer.parameters();
  for (const auto& [name, tensor] : optimizer.state()) tensors.push_back(tensor);
  return tensors;
}

// Late ones are small enough to escape clipping, and two overflow under loss scaling.
std::vector<Array> gradients_for(int call, double scale, const StepOptions& options) {
  std::vector<Array> gradients = random_pair(scale * (call > 18 ? 0.01 : 1), call);
  if (options.loss_scaling && call == 1) gradients[1].values[4] = std::nan("");
  if (options.loss_scaling && call == 14) gradients[0].values[9] = -kInfinity;
  return gradients;
}

// One optimizer steps eagerly. Its twin replays, and is replaced midway by a copy of its tensors.
template <class Kind, class Options>
void expect_loop(const Device& device, const Options& options, const StepOptions& step_options) {
  Reference<Options> expected{.groups = {options, options}, .options = step_options};
  expected.groups[1].rate = kSecondRate;
  expected.groups[1].weight_decay = 0;
  Optimizer eager = make<Kind>(device, options, step_options);
  Optimizer twin = make<Kind>(device, options, step_options);
  const auto body = [&](const Tensor& a, const Tensor& b) { twin.step({a, b}); };
  Program program = device.record(body);

  for (int call = 1; call <= kCalls; ++call) {
    SCOPED_TRACE(call);
    if (call == 9) {
      expected.groups[1].rate = 0.2;
      for (Optimizer* optimizer : {&eager, &twin}) optimizer->set_group_rate(1, 0.2);
    } else if (call == 12) {
      const std::vector<Tensor> saved = all_of(twin);
      twin = make<Kind>(device, options, step_options);
      for (std::size_t i = 0; const Tensor& to : all_of(twin)) assign(to, saved[i++]);
      program = device.record(body);
    } else if (call == 20) {
      expected.groups[1].rate *= 0.05 / options.rate;
      expected.groups[0].rate = 0.05;
      for (Optimizer* optimizer : {&eager, &twin}) optimizer->set_rate(0.05);
    }
    const std::vector<Array> gradients = gradients_for(call, expected.scale, step_options);
    expected.step(gradients);
    const std::vector<Tensor> given = upload_all(device, gradients);
    eager.step(given);
    program(given[0], given[1]);

    for (int p = 0; p < 2; ++p) {
      ASSERT_EQ(first_difference(download(eager.parameters()[p]), expected.weights[p], 1e-5), "");
    }
    const std::vector<Tensor> twins = all_of(twin);
    for (std::size_t i = 0; const Tensor& tensor : all_of(eager)) {
      ASSERT_TRUE(identical(download(tensor), download(twins[i++]))) << runtime::name_of(tensor);
    }
    if (step_options.clip_norm) {
      ASSERT_EQ(first_difference(download(eager.gradient_norm()), {{}, {expected.norm}}, 1e-6), "");
    }
    if (step_options.loss_scaling) {
      ASSERT_EQ(eager.loss_scale().item(), expected.scale);
      ASSERT_EQ(eager.state().at("optimizer.step_count").item<std::int64_t>(), expected.steps);
    }
  }
}

void expect_loops(const Device& device, const StepOptions& options) {
  expect_loop<Sgd>(device,
                   SgdOptions{.rate = 0.1, .momentum = 0.9, .weight_decay = 0.1, .dampening = 0.2},
                   options);
  expect_loop<AdamW>(device, AdamWOptions{.rate = 0.1, .epsilon = 0.01}, options);
}

REPRISE_ON_EACH_DEVICE(Steps);

TEST_P(Steps, GroupsAndAScheduleSetTheRate) {
  expect_loops(open(), {.schedule = falling});
}

TEST_P(Steps, GradientsAreClippedByTheirJointNorm) {
  expect_loops(open(), {.clip_norm = 2});
}

TEST_P(Steps, AccumulatedCallsMakeOneUpdate) {
  expect_loops(open(), {.accumulation_steps = 3});
}

TEST_P(Steps, AnOverflowSkipsTheUpdateAndLowersTheScale) {
  expect_loops(open(), {.loss_scaling = LossScaling{.growth_interval = 5}});
}

TEST_P(Steps, AllOptionsWorkTogether) {
  expect_loops(open(), {.schedule = falling,
                        .clip_norm = 2,
                        .accumulation_steps = 3,
                        .loss_scaling = LossScaling{.growth_interval = 2}});
}

TEST_P(Steps, TheNormCoversManyGradientsOfAnyLayoutAndSize) {
  const Device device = open();
  std::vector<Tensor> parameters;
  std::vector<Tensor> gradients;
  double squares = 0;
  const auto add = [&](const Tensor& gradient) {
    const Array array = download(gradient);
    for (const double value : array.values) squares += value * value;
    parameters.push_back(device.zeros(gradient.shape()));
    gradients.push_back(gradient);
  };
  // The squares of these overflow float32.
  const Tensor all = upload(device, random_array({40003}, -1e25, 1e25, DType::float32, 0));
  const Tensor matrix = reshape(slice(all, 0, 0, 600), {20, 30});
  for (const Tensor& gradient : {all, slice(all, 0, 1, 40003), slice(all, 0, 0, 0),
                                 transpose(matrix, 0, 1), slice(matrix, 1, 3, 9)}) {
    add(gradient);
  }
  for (int i = 0; i < 200; ++i) add(slice(all, 0, i, 2 * i + 1));

  Sgd sgd(parameters, {.rate = 1}, {.clip_norm = kInfinity});
  sgd.step(gradients);
  EXPECT_NEAR(sgd.gradient_norm().item() / std::sqrt(squares), 1, 2e-7);
  EXPECT_TRUE(identical(download(parameters[0]), download(-all)));
  Program step = device.record([&] { sgd.step(gradients); }, {.without = all_passes()});
  // Beside the updates: a copy of the one with gaps, the norm and the decision. One update is
  // empty.
  EXPECT_EQ(step.plan({}).node_count(), parameters.size() - 1 + 3);
}

TEST_P(Steps, SchedulesWarmUpAndThenDecay) {
  const Device device = open();
  const Tensor steps = device.tensor(std::vector<float>{0, 1, 2, 3, 4, 5, 6, 9}, {8});
  const auto expect = [&](const Schedule& schedule, const std::vector<float>& factors) {
    EXPECT_THAT(schedule(steps).to_vector(), Pointwise(FloatNear(1e-6F), factors));
  };
  const auto cosine = [](float progress) {
    return 0.1F + 0.45F * (1 + std::cos(std::numbers::pi_v<float> * progress));
  };
  expect(constant_schedule(0), {1, 1, 1, 1, 1, 1, 1, 1});
  expect(constant_schedule(4), {0.25, 0.5, 0.75, 1, 1, 1, 1, 1});
  expect(linear_schedule({.warmup_steps = 2, .total_steps = 6}),
         {0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0});
  expect(cosine_schedule({.warmup_steps = 2, .total_steps = 6, .final_factor = 0.1}),
         {0.5, 1, 1, cosine(0.25), cosine(0.5), cosine(0.75), cosine(1), cosine(1)});
  expect(step_schedule({.warmup_steps = 2, .period = 3, .factor = 0.5}),
         {0.5, 1, 1, 1, 1, 0.5, 0.5, 0.25});
}

TEST_P(Steps, TheLossScaleStaysFiniteAndInvertible) {
  const Device device = open();
  for (const float scale : {0x1p127F, 0x1p-126F}) {
    const LossScaling scaling{.initial_scale = scale, .growth_interval = 1};
    Sgd sgd({device.zeros({1})}, {}, {.loss_scaling = scaling});
    sgd.step({full(device, {1}, scale > 1 ? 1 : kInfinity)});
    EXPECT_EQ(sgd.loss_scale().item(), scale);
  }
}

TEST_P(Steps, LossScalingTrainsInFloat16WhereGradientsWouldUnderflow) {
  const Device device = open();
  const Tensor x = upload(device, random_array({32, 8}, -1, 1, DType::float32, 0));
  const Tensor y = matmul(x, upload(device, random_array({8, 8}, -1, 1, DType::float32, 1)));
  constexpr double kWeight = 1e-7;
  const auto train = [&](const StepOptions& options) {
    const Tensor weight = track_gradient(device.zeros({8, 8}));
    Sgd sgd({weight}, {.rate = 5 / kWeight}, options);
    Program step = device.record([&] {
      const Autocast autocast(DType::float16);
      const Tensor product = matmul(x, weight);
      EXPECT_EQ(product.dtype(), DType::float16);
      const Tensor error = cast(product, DType::float32) - y;
      const Tensor loss = mean(error * error);
      sgd.step(gradients(sgd.scale_loss(kWeight * loss), {weight}));
      return loss;
    });
    const float first = step().item();
    for (int i = 0; i < 80; ++i) step();
    if (options.loss_scaling) {
      EXPECT_LT(sgd.loss_scale().item(), options.loss_scaling->initial_scale);
    }
    return step().item() / first;
  };
  EXPECT_EQ(train({}), 1);
  EXPECT_LT(train({.loss_scaling = LossScaling{.initial_scale = 0x1p52}}), 1e-3);
}

TEST_P(Steps, NormsAndScalesThatWereCollectedStay) {
  const Device device = open();
  const Tensor weight = track_gradient(full(device, {}, 4));
  Sgd sgd({weight}, {.rate = 0.25},
          {.loss_scaling = LossScaling{.initial_scale = 2, .growth_interval = 1}});
  const auto body = [&] {
    std::vector<Tensor> seen;
    for (int i = 0; i < 2; ++i) {
      sgd.step(gradients(sgd.scale_loss(weight * weight), {weight}));
      seen.insert(seen.end(), {sgd.gradient_norm(), sgd.loss_scale()});
    }
    return stack(seen);
  };
  EXPECT_THAT(body().to_vector(), ElementsAre(8, 4, 4, 8));
  EXPECT_THAT(device.record(body)().to_vector(), ElementsAre(2, 16, 1, 32));
}

Sgd with_rates(double rate, const std::vector<std::optional<double>>& own_rates) {
  const Device device = Device::open("cpu");
  std::vector<ParameterGroup> groups;
  groups.reserve(own_rates.size());
  for (const auto& own : own_rates) {
    groups.push_back({.parameters = {device.zeros({})}, .rate = own});
  }
  return Sgd(groups, {.rate = rate});
}

std::vector<float> rates_of(const Optimizer& optimizer) {
  std::vector<float> rates;
  for (const auto& [name, tensor] : optimizer.state()) {
    if (name.starts_with("optimizer.rate.")) rates.push_back(tensor.item());
  }
  return rates;
}

TEST(GroupRates, KeepTheirRatiosToTheOptimizers) {
  Sgd sgd = with_rates(2, {std::nullopt, 0.5, 8, 0});
  sgd.set_rate(1);
  EXPECT_THAT(rates_of(sgd), ElementsAre(1, 0.25, 4, 0));
  sgd.set_rate(0);
  sgd.set_group_rate(3, 2);
  EXPECT_THAT(rates_of(sgd), ElementsAre(0, 0, 0, 2));
  sgd.set_rate(4);
  EXPECT_THAT(rates_of(sgd), ElementsAre(4, 1, 16, 8));
  assign(sgd.state().at("optimizer.rate.1"), 2.0);
  sgd.set_rate(1);
  EXPECT_THAT(rates_of(sgd), ElementsAre(1, 0.5, 4, 2));
}

TEST(GroupRates, ThatAreAllAlikeAreSet) {
  for (Sgd sgd : {with_rates(1, {8}), with_rates(1, {8, 8}), with_rates(0, {std::nullopt, {}})}) {
    sgd.set_rate(0.5);
    EXPECT_THAT(rates_of(sgd), testing::Each(0.5));
  }
}

TEST(GroupRates, WithoutARatioAreRefusedAndStay) {
  for (Sgd sgd : {with_rates(1, {0, 8}), with_rates(0, {std::nullopt, 8})}) {
    EXPECT_THAT([&] { sgd.set_rate(1); }, fails_with<InvalidArgument>("set_group_rate"));
    EXPECT_THAT(rates_of(sgd), ElementsAre(0, 8));
  }
}

TEST(GroupRates, AreNotRaisedBecauseOneHappensToBeTheDefault) {
  Sgd sgd = with_rates(1, {8, 1});
  EXPECT_THAT([&] { sgd.set_rate(4); }, fails_with<InvalidArgument>("set_group_rate"));
  EXPECT_THAT(rates_of(sgd), ElementsAre(8, 1));
}

TEST(StepState, IsNamedAfterTheParametersWhoseNamesAreUnique) {
  const Device device = Device::open("cpu");
  const std::vector parameters{device.zeros({2}), device.zeros({3}), device.zeros({4})};
  runtime::set_name(parameters[0], "bias");
  runtime::set_name(parameters[1], "fc/weight");
  runtime::set_name(parameters[2], "bias");
  EXPECT_THAT(Sgd(parameters, {.momentum = 0.9}, {.loss_scaling = LossScaling{}}).state(),
              ElementsAre(Key("optimizer.gradient_norm"), Key("optimizer.loss_scale"),
                          Key("optimizer.rate.0"), Key("optimizer.step_count"),
                          Key("optimizer.steps_at_scale"), Key("optimizer.velocity.fc/weight"),
                          Key("optimizer.velocity[0]"), Key("optimizer.velocity[2]")));
}

TEST(StepErrors, BadOptionsAreNamed) {
  const Tensor p = Device::open("cpu").zeros({4});
  const auto with = [&](const StepOptions& options) {
    return [=] { (void)Sgd({p}, {}, options); };
  };
  const auto fails = [](const char* text) { return fails_with<InvalidArgument>(text); };
  EXPECT_THAT(with({.clip_norm = std::nan("")}), fails("clip_norm must"));
  EXPECT_THAT(with({.accumulation_steps = 0}), fails("accumulation_steps must"));
  EXPECT_THAT(with({.loss_scaling = LossScaling{.initial_scale = 0}}), fails("initial_scale must"));
  EXPECT_THAT(with({.loss_scaling = LossScaling{.growth_factor = 0.5}}), fails("growth_factor"));
  EXPECT_THAT(with({.loss_scaling = LossScaling{.backoff_factor = 2}}), fails("backoff_factor"));
  EXPECT_THAT(with({.loss_scaling = LossScaling{.growth_interval = 0}}), fails("growth_interval"));
  EXPECT_THAT([] { return constant_schedule(-1); }, fails("warmup_steps must"));
  EXPECT_THAT([] { return cosine_schedule({}); }, fails("total_steps must"));
  EXPECT_THAT([] { return step_schedule({}); }, fails("period must"));
  Sgd plain({p});
  EXPECT_THAT([&] { plain.set_group_rate(1, 0.1); }, fails("no group 1"));
  EXPECT_THAT([&] { return plain.gradient_norm(); }, fails("set clip_norm"));
  EXPECT_THAT([&] { return plain.loss_scale(); }, fails("set loss_scaling"));
}

TEST(StepErrors, ABadScheduleChangesNothing) {
  const Device device = Device::open("cpu");
  const Tensor gradient = full(device, {4}, 1);
  Sgd sgd(
      {device.zeros({4})}, {},
      {.schedule = [&](const Tensor& step) { return step * gradient; }, .accumulation_steps = 2});
  EXPECT_THAT([&] { sgd.step({gradient}); }, fails_with<InvalidArgument>("one floating element"));
  EXPECT_EQ(sgd.state().at("optimizer.accumulated_steps").item<std::int64_t>(), 0);
}

}  // namespace
}  // namespace reprise::test
