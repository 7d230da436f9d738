#include <gmock/gmock.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <list>
#include <string>

#include "tests/endurance/job.h"
#include "tests/support/each_device.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

constexpr std::int64_t kKiB = 1024;
constexpr std::int64_t kMiB = 1024 * kKiB;

/// One figure of what the process holds, and how far it may move for reasons that are no leak.
struct Gauge {
  std::string name;
  std::int64_t slack = 0;
  std::function<std::size_t()> read;
  /// Other processes move it too.
  bool shared = false;
};

std::size_t mapped_bytes() {
  std::array<std::size_t, 6> pages{};
  std::ifstream figures("/proc/self/statm");
  for (std::size_t& figure : pages) figures >> figure;
  return pages.back() * sysconf(_SC_PAGESIZE);
}

std::size_t entry_count(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

std::vector<Gauge> gauges_of(const Device& device) {
  const auto reserved_bytes = [=] {
    std::size_t bytes = 0;
    for (const TagUsage& tag : device.memory().tags) bytes += tag.live_bytes;
    return bytes;
  };
  std::vector<Gauge> gauges{
      // malloc counts the blocks in its threads' caches as in use.
      {"heap bytes", 64 * kKiB, [] { return mallinfo2().uordblks + mallinfo2().hblkhd; }},
      {"mapped bytes", 16 * kMiB, mapped_bytes},
      {"open files", 0, [] { return entry_count("/proc/self/fd"); }},
      {"reserved bytes", 0, reserved_bytes},
      {"pool bytes", 0, [=] { return device.memory().pool_bytes; }}};
  if (device.id().kind == DeviceKind::cuda) {
    const auto used_bytes = [=] {
      return device.memory().total_bytes - device.memory().free_bytes;
    };
    gauges.push_back({.name = "GPU bytes", .read = used_bytes, .shared = true});
  }
  return gauges;
}

/// The names of the gauges that rise while `work` is called `count` times, after `warm_up` calls
/// have filled the caches. A shared gauge must rise in each of three tries, as it does for a leak.
std::vector<std::string> what_grows(const Device& device, int warm_up, int count,
                                    const std::function<void()>& work) {
  const auto repeat = [&](int times) {
    for (int turn = 0; turn < times; ++turn) work();
    device.wait();
  };
  std::vector<Gauge> suspects = gauges_of(device);
  std::vector<std::string> growing;
  repeat(warm_up);
  for (int tries_left = 2; !suspects.empty(); --tries_left) {
    std::vector<std::size_t> before(suspects.size());
    std::ranges::transform(suspects, before.begin(), [](const Gauge& one) { return one.read(); });
    repeat(count);
    std::vector<Gauge> doubtful;
    for (std::size_t index = 0; const Gauge& gauge : suspects) {
      const auto growth = static_cast<std::int64_t>(gauge.read() - before[index++]);
      std::cout << gauge.name << ": " << std::showpos << growth << std::noshowpos << '\n';
      if (growth <= gauge.slack) continue;
      if (gauge.shared && tries_left > 0) {
        doubtful.push_back(gauge);
      } else {
        growing.push_back(gauge.name);
      }
    }
    suspects = std::move(doubtful);
  }
  return growing;
}

using testing::Contains;
using testing::IsEmpty;

REPRISE_ON_EACH_DEVICE(ApartLongRuns);

TEST_P(ApartLongRuns, TheGaugesSeeEachKindOfLeak) {
  const Device device = open();
  std::list<char> bytes;
  EXPECT_THAT(what_grows(device, 0, 10'000, [&] { bytes.emplace_back(); }), Contains("heap bytes"));

  std::list<Tensor> tensors;
  EXPECT_THAT(what_grows(device, 0, 1, [&] { tensors.push_back(device.empty({1})); }),
              testing::IsSupersetOf({"reserved bytes", "pool bytes"}));

  // Memory that this device knows nothing of.
  const Device other = open();
  EXPECT_THAT(what_grows(device, 0, 16, [&] { tensors.push_back(other.empty({4 * kMiB})); }),
              Contains(on_gpu() ? "GPU bytes" : "mapped bytes"));

  std::list<std::ifstream> files;
  EXPECT_THAT(what_grows(device, 0, 1, [&] { files.emplace_back("/dev/null"); }),
              Contains("open files"));
}

TEST_P(ApartLongRuns, AMillionReplaysLeaveMemoryFlat) {
  const Device device = open();
  const Tensor weight = parameter(device, "weight", {});
  Sgd optimizer(std::vector{weight}, {.rate = 1});
  Program step = device.record([&](const Tensor& slope) {
    Tensor loss = weight * slope;
    optimizer.step(gradients(loss, {weight}));
    return loss;
  });
  const Profiler profiler(step, {.every = 16, .max_samples = 16});
  Readback losses(device);
  const std::array slopes{full(device, {}, -3), full(device, {}, 1)};
  Tensor loss;
  std::int64_t steps = 0;
  const auto hundred_steps = [&] {
    for (int turn = 0; turn < 100; ++turn) loss = step(slopes.at(steps++ % 2));
    losses.add(loss);
    (void)losses.take_arrived();
  };
  EXPECT_THAT(what_grows(device, 200, 10'000, hundred_steps), IsEmpty());
  EXPECT_GE(steps, 1'000'000);
  EXPECT_EQ(weight.item(), static_cast<float>(steps));
  EXPECT_GT(profiler.report().steps, 16U);
}

TEST_P(ApartLongRuns, AThousandProgramsLeaveMemoryFlat) {
  const Device device = open({.deterministic = true});
  int number = 0;
  const auto make_and_drop = [&] {
    const Network network(device, ++number);
    AdamW optimizer(network.parameters(), {.rate = 1e-3 / number});
    Program step = device.record([&](const Tensor& x) {
      const Scope scope("program " + std::to_string(number));
      Tensor loss = network.loss(x * (1 + 1.0 / number));
      optimizer.step(gradients(loss, network.parameters()));
      return loss;
    });
    const Profiler profiler(step, {.warm_up = 1});
    const Tensor x = waves(device, {2, Network::kChannels, Network::kLength}, number);
    for (int turn = 0; turn < 2; ++turn) step(x);
    if (number % 10 == 0) {
      EXPECT_EQ(profiler.report().steps, 1U);
    }
  };
  EXPECT_THAT(what_grows(device, 50, 1000, make_and_drop), IsEmpty());
}

// Caches fill up and start again, so the gauges are compared by their peaks.
TEST_P(ApartLongRuns, AThousandLengthsLeaveMemoryFlat) {
  constexpr std::int64_t kLengths = 2000;
  constexpr std::int64_t kWidth = 16;
  const Device device = open();
  const Linear layer(device, "layer", {.inputs = kWidth, .outputs = kWidth});
  AdamW optimizer(layer.parameters());
  std::int64_t recordings = 0;
  Program step = device.record([&](const Tensor& x) {
    ++recordings;
    const Tensor heads = reshape(layer(x), {1, 1, -1, kWidth});
    const Tensor mixed = attention(heads, heads, heads, {.causal = true});
    Tensor loss = mean(mixed * mixed);
    optimizer.step(gradients(loss, layer.parameters()));
    return loss;
  });
  const std::vector<Gauge> gauges = gauges_of(device);
  // The longest comes first, and then every other one, shuffled.
  const auto peaks_from = [&](std::int64_t first) {
    std::vector<std::int64_t> peaks(gauges.size());
    for (std::int64_t turn = first; turn < first + kLengths / 2; ++turn) {
      const std::int64_t length = 16 + kLengths - turn * 761 % kLengths;
      EXPECT_TRUE(std::isfinite(step(full(device, {length, kWidth}, 0.5)).item()));
      for (std::size_t index = 0; index < gauges.size(); ++index) {
        peaks[index] = std::max(peaks[index], static_cast<std::int64_t>(gauges[index].read()));
      }
    }
    return peaks;
  };
  const std::vector<std::int64_t> before = peaks_from(0);
  const std::vector<std::int64_t> after = peaks_from(kLengths / 2);
  EXPECT_EQ(recordings, kLengths);
  for (std::size_t index = 0; index < gauges.size(); ++index) {
    if (gauges[index].shared) continue;
    EXPECT_LE(after[index], before[index] + before[index] / 50 + gauges[index].slack)
        << gauges[index].name;
  }
}

TEST_P(ApartLongRuns, EagerEpochsWithQueuesAndCheckpointsLeaveMemoryFlat) {
  const Device device = open();
  const ScratchFolder folder;
  const Linear layer(device, "layer", {.inputs = 8, .outputs = 8});
  Sgd optimizer(layer.parameters(), {.momentum = 0.9});
  const auto epoch = [&] {
    InputQueue queue(device, {{.shape = {4, 8}}}, [](const HostBatch& batch) {
      std::ranges::fill(batch.values(0), 1.F);
      return 4;
    });
    for (int turn = 0; turn < 50; ++turn) {
      const Tensor x = queue.next()[0];
      optimizer.step(gradients(squared_error(layer(dropout(x)), x), layer.parameters()));
    }
    save_checkpoint(folder / "state", optimizer.state());
    load_checkpoint(folder / "state", optimizer.state());
  };
  EXPECT_THAT(what_grows(device, 10, 100, epoch), IsEmpty());
}

TEST_P(ApartLongRuns, DevicesThatComeAndGoLeaveMemoryFlat) {
  const auto open_and_drop = [] {
    const Device device = open({.staging_bytes = 1024});
    Program step = device.record([](const Tensor& x) { return relu(matmul(x, x)); },
                                 {.without = {Pass::tune}});
    EXPECT_EQ(step(full(device, {2, 2}, 1)).to_vector(), Floats(4, 2));
  };
  EXPECT_THAT(what_grows(open(), 10, 100, open_and_drop), IsEmpty());
}

}  // namespace
}  // namespace reprise::test
