#include "tests/endurance/job.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <latch>
#include <thread>

namespace reprise::test {
namespace {

constexpr int kSteps = 12;
constexpr std::int64_t kBatch = 4;

// Every third batch is short, so the program has two plans.
InputQueue batches(const Device& device, int number) {
  const auto produce = [number, made = 0](const HostBatch& batch) mutable -> std::int64_t {
    if (made == kSteps) return 0;
    std::ranges::copy(waves(batch.values(0).size(), 100 * number + made), batch.values(0).begin());
    return ++made % 3 == 0 ? kBatch - 1 : kBatch;
  };
  return InputQueue(device, {{.shape = {kBatch, Network::kChannels, Network::kLength}}}, produce);
}

// If two threads were given the same bytes, one would read back the other's numbers.
void use_each_space(const Device& device, int seed) {
  const Stream own = device.make_stream();
  const Floats values = waves(100 + 1000 * (seed % 7), seed);
  for (const Stream* const stream : {&device.compute_stream(), &own}) {
    for (const Space space : {Space::device, Space::temporary, Space::unified, Space::pinned}) {
      const Reservation block =
          device.reserve(std::span(values).size_bytes(), {.space = space, .stream = stream});
      Floats back(values.size());
      device.copy(block.bytes(), std::as_bytes(std::span(values)),
                  {.blocking = false, .stream = stream});
      EXPECT_GE(device.memory().allocation_count, 1U);
      device.copy(std::as_writable_bytes(std::span(back)), block.bytes(), {.stream = stream});
      EXPECT_TRUE(back == values) << "in " << to_string(space) << " memory";
    }
  }
}

}  // namespace

Floats waves(std::size_t count, int seed) {
  Floats values(count);
  for (int index = 0; float& value : values) {
    value = static_cast<float>(std::sin(seed + 1.7 * index++));
  }
  return values;
}

Tensor waves(const Device& device, const Shape& shape, int seed) {
  return device.tensor(waves(Layout::dense(shape).element_count(), seed), shape);
}

Network::Network(const Device& device, int number) {
  const std::int64_t width = 16 * (1 + number % 2);
  filter_ = track_gradient(waves(device, {width, kChannels, 3}, number));
  mixer_ = track_gradient(waves(device, {width, width}, -number));
}

Tensor Network::loss(const Tensor& x) const {
  const Scope scope("a network with a name too long for a string's own bytes");
  const Tensor features = transpose(conv1d(x, filter_, {}, {.padding = 1}));
  // A GPU fuses attention only in 16 bits.
  const Tensor heads = cast(reshape(linear(features, mixer_), {x.shape()[0], 1, kLength, -1}),
                            x.device().id().kind == DeviceKind::cuda ? DType::bfloat16 : x.dtype());
  const Tensor mixed = cast(attention(heads, heads, heads), DType::float32);
  return mean(mixed * mixed);
}

Floats run_job(const Device& device, const JobOptions& options) {
  Floats results;
  {
    const Network network(device, options.number);
    Sgd optimizer(network.parameters(), {.rate = 1e-3, .momentum = 0.5});
    Program step = device.record([&](const Tensor& x) {
      Tensor loss = network.loss(options.dropout ? dropout(x, 0.25) : x);
      optimizer.step(gradients(loss, network.parameters()));
      return loss;
    });
    const Profiler profiler(step, {.warm_up = 1, .kernels = options.number == JobOptions::kTraced});
    InputQueue queue = batches(device, options.number);
    Readback losses(device);
    options.after("setting up");

    for (int turn = 0; turn < kSteps; ++turn) {
      const Tensor x = queue.next()[0];
      (void)step.plan({x});
      options.after("planning");
      losses.add(step(x));
      options.after("a step");
      if (turn % 4 != options.number % 4) continue;
      losses.add(network.loss(x));
      options.after("eager work");
      use_each_space(device, 100 * options.number + turn);
      options.after("copies");
      device.release_idle_memory();
      wait_for_all_devices();
      options.after("releasing memory");
    }

    const std::vector<Profile> profiles = profiler.reports();
    EXPECT_EQ(profiles.size(), 2U);
    for (const Profile& profile : profiles) {
      EXPECT_GT(profile.steps, 0U);
      EXPECT_GT(std::ranges::count(profile.nodes, Phase::update, &NodeProfile::phase), 0);
    }
    options.after("a report");
    for (const double loss : losses.take_all()) results.push_back(static_cast<float>(loss));
    for (const Tensor& weight : network.parameters()) {
      std::ranges::copy(weight.to_vector(), std::back_inserter(results));
    }
    options.after("reading");
  }
  options.after("ending");
  EXPECT_TRUE(std::ranges::all_of(results, [](float value) { return std::isfinite(value); }));
  return results;
}

void at_once(int count, const std::function<void(int)>& work) {
  std::latch start(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) {
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      try {
        work(number);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "thread " << number << ": " << error.what();
      }
    });
  }
}

}  // namespace reprise::test
