// scripts/test-sanitized also runs these under ThreadSanitizer, which sees the races that happen to
// leave the results right.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <thread>

#include "tests/endurance/job.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

constexpr int kThreads = 4;

// Whole jobs side by side break each other's captures under compute-sanitizer, and only there.
REPRISE_ON_EACH_DEVICE(ApartThreads);

// Each single thread's run comes last, so that the threads meet empty caches.
TEST_P(ApartThreads, TrainOnOneDeviceAsEachWouldAlone) {
  const Device device = open({.deterministic = true});
  std::array<Floats, kThreads> results;
  at_once(kThreads, [&](int number) { results[number] = run_job(device, {.number = number}); });
  EXPECT_EQ(device.memory().usage(tags::kActivations).live_bytes, 0U);

  const Device alone = open({.deterministic = true});
  for (int number = 0; number < kThreads; ++number) {
    EXPECT_EQ(results[number], run_job(alone, {.number = number})) << "job " << number;
  }
  EXPECT_NE(results[0], results[2]);
}

TEST_P(ApartThreads, TrainOnSeveralDevicesAsEachWouldAlone) {
  const Device lender = open({.deterministic = true});
  std::array<Floats, kThreads> results;
  // Two share a pool, one has its own, and the last is the CPU whatever the others are.
  const auto name_of = [](int number) { return number == kThreads - 1 ? "cpu" : GetParam(); };
  at_once(kThreads, [&](int number) {
    const Device device =
        Device::open(name_of(number), {.share_pool_with = number < 2 ? &lender : nullptr,
                                       .seed = static_cast<std::uint64_t>(number),
                                       .deterministic = true});
    results[number] = run_job(device, {.number = number, .dropout = true});
  });

  const Device cpu = Device::open("cpu", {.deterministic = true});
  for (int number = 0; number < kThreads; ++number) {
    const Device& alone = name_of(number) == "cpu" ? cpu : lender;
    alone.seed(number);
    EXPECT_EQ(results[number], run_job(alone, {.number = number, .dropout = true}))
        << "job " << number;
  }
}

REPRISE_ON_EACH_DEVICE(Threads);

// With room for one plan, a thread often plans, and on a GPU tunes, while another waits to run.
TEST_P(Threads, ShareOneProgramThatKeepsPlanning) {
  const Device device = open({.cache_folder = ""});
  const Tensor ones = full(device, {8, 8}, 1);
  Program step = device.record([&](const Tensor& x) { return matmul(x, ones); }, {.max_plans = 1});
  const Profiler profiler(step, {.warm_up = 0});
  at_once(kThreads, [&](int number) {
    for (int turn = 0; turn < 12; ++turn) {
      const std::int64_t rows = 1 + number + kThreads * (turn / 4);
      const auto value = static_cast<float>(100 * number + turn);
      const Tensor x = device.tensor(Floats(8 * rows, value), {rows, 8});
      EXPECT_EQ(step(x).to_vector(), Floats(8 * rows, 8 * value));
    }
  });
}

// If it did, it would wait for ever whenever that step's thread wanted the same program.
TEST_P(Threads, PlanningDoesNotWaitForAnotherThreadsStep) {
  const Device device = open({.cache_folder = ""});
  const Network network(device, 0);
  const Tensor x = waves(device, {2, Network::kChannels, Network::kLength}, 0);
  Program step = device.record([&](const Tensor& input) { return network.loss(input); });
  std::future<Plan> plan;
  device.exec("a long step", {}, [&](Context&) {
    plan = std::async(std::launch::async, [&] { return step.plan({x}); });
    EXPECT_EQ(plan.wait_for(std::chrono::seconds(60)), std::future_status::ready);
  });
  EXPECT_GT(plan.get().node_count(), 0U);
  const float expected = network.loss(x).item();
  EXPECT_NEAR(step(x).item(), expected, 0.02 * expected);
}

// The closures of a step's side lanes run on threads that all programs of the device share.
TEST(CpuThreads, RunProgramsWhoseClosuresOverlap) {
  const Device device = Device::open("cpu");
  const auto plus_one = [&](const Tensor& x) {
    Tensor y = device.empty({});
    device.exec("plus one", {.reads = {x}, .writes = {y}, .capturable = true},
                [=](Context& context) { *context.write(y) = *context.read(x) + 1; });
    return y;
  };
  at_once(kThreads, [&](int number) {
    Program step = device.record(
        [&](const Tensor& x) { return plus_one(plus_one(x)) + plus_one(x) + plus_one(x); });
    const Profiler profiler(step, {.every = 2, .warm_up = 0, .view = View::as_run});
    for (int turn = 0; turn < 20; ++turn) {
      const auto value = static_cast<float>(100 * number + turn);
      EXPECT_EQ(step(full(device, {}, value)).item(), 3 * value + 4);
    }
    EXPECT_GT(std::ranges::max(profiler.report().nodes, {}, &NodeProfile::lane).lane, 0);
  });
}

TEST_P(Threads, TakeGradientsOfTheSameWeights) {
  const Device device = open({.deterministic = true});
  const Tensor weight = track_gradient(waves(device, {8, 8}, 0));
  const auto gradient = [&](const Tensor& view, int number) {
    return gradients(sum(tanh(matmul(waves(device, {3, 8}, number), view))), {weight})[0];
  };
  // The view's history is shared too, and ends with whichever thread is last.
  std::vector<Tensor> views(kThreads, transpose(weight));
  std::array<Floats, kThreads> results;
  at_once(kThreads, [&](int number) {
    const Tensor own = transpose(transpose(std::exchange(views[number], {})));
    results[number] = gradient(own, number).to_vector();
  });
  for (int number = 0; number < kThreads; ++number) {
    EXPECT_EQ(results[number], gradient(transpose(weight), number).to_vector());
  }
}

TEST_P(Threads, TakeEachDrawOfADeviceOnce) {
  constexpr int kDraws = 16;
  const Device device = open({.seed = 5});
  const auto draw = [&] {
    Tensor noise = device.empty({4});
    fill_uniform(noise);
    return noise;
  };
  std::vector<Floats> drawn(kThreads * kDraws);
  at_once(kThreads, [&](int number) {
    Program step = device.record(draw);
    for (int turn = 0; turn < kDraws; ++turn) {
      drawn[number * kDraws + turn] = (turn % 2 == 0 ? step() : draw()).to_vector();
    }
  });

  device.seed(5);
  std::vector<Floats> expected(drawn.size());
  std::ranges::generate(expected, [&] { return draw().to_vector(); });
  std::ranges::sort(drawn);
  std::ranges::sort(expected);
  EXPECT_EQ(drawn, expected);
}

// The reader uses no lock that the maker does. Only the end of its handle tells the queue or the
// program that the memory is free again.
TEST(CpuThreads, BatchesAndResultsMayBeReadAndDroppedElsewhere) {
  const Device device = Device::open("cpu");
  InputQueue queue(device, {{.shape = {64}}}, [made = 0.F](const HostBatch& batch) mutable {
    std::ranges::fill(batch.values(0), made++);
    return 64;
  });
  Program twice = device.record([](const Tensor& x) { return x + x; });
  std::atomic<int> dropped = 0;
  std::vector<std::jthread> readers;
  for (int turn = 0; turn < 24; ++turn) {
    std::vector held{queue.next()[0]};
    held.push_back(twice(held[0]));
    (void)queue.next();  // The queue's own handle goes first.
    const auto* const batch = static_cast<const float*>(held[0].data());
    const auto* const result = static_cast<const float*>(held[1].data());
    readers.emplace_back([=, &dropped, held = std::move(held)]() mutable {
      EXPECT_EQ(Floats(batch, batch + 64), Floats(64, static_cast<float>(2 * turn)));
      EXPECT_EQ(Floats(result, result + 64), Floats(64, static_cast<float>(4 * turn)));
      held.clear();
      dropped.fetch_add(1, std::memory_order_relaxed);
    });
    while (dropped.load(std::memory_order_relaxed) == turn) std::this_thread::yield();
  }
}

TEST_P(Threads, ProfilersComeAndGoWhileAnotherThreadSteps) {
  const Device device = open();
  const Tensor count = device.zeros({});
  Program step = device.record([&] { assign(count, count + 1); });
  std::atomic<int> steps = 0;
  std::jthread stepper([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++steps) {
      step();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  });
  const auto let_steps_pass = [&] {
    for (const int seen = steps; steps < seen + 3;) std::this_thread::yield();
  };
  for (int turn = 0; turn < 10; ++turn) {
    Profiler profiler(step, {.warm_up = 0});
    let_steps_pass();
    EXPECT_GT(profiler.report().steps, 0U);
    profiler.set_enabled(turn % 2 == 0);
  }
  stepper = {};
  EXPECT_EQ(count.item(), static_cast<float>(steps));
}

}  // namespace
}  // namespace reprise::test
