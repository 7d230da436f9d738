// Seeded random programs against the same work done eagerly. REPRISE_FIRST_SEED and
// REPRISE_SEED_COUNT choose other programs than the few that run by default.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <random>
#include <ranges>
#include <stdexcept>

#include "execute/program_state.h"
#include "reprise/ops.h"
#include "reprise/random.h"
#include "tests/runtime/fixtures.h"
#include "tests/runtime/improviser.h"
#include "tests/runtime/shuffled_program.h"
#include "tests/support/each_device.h"
#include "tests/support/environment.h"

namespace reprise::test {
namespace {

REPRISE_ON_EACH_DEVICE(RandomPrograms);

using Trace = std::vector<std::vector<std::uint32_t>>;
using Step = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

auto chosen_seeds(std::uint32_t default_count) {
  const std::uint32_t first = from_environment("REPRISE_FIRST_SEED", 0);
  return std::views::iota(first, first + from_environment("REPRISE_SEED_COUNT", default_count));
}

// One program, and the tensors that it takes and changes.
class RandomProgram {
 public:
  RandomProgram(const Device& device, std::uint32_t seed) : device_(device), seed_(seed) {
    // A small block fills one slot of the arena, and a large one is enough for `work_in_place`.
    const std::int64_t side = seed % 500 == 99 ? 512 : 8;
    for (Tensor& block : lasting_) block = device.empty({side, side});
  }

  [[nodiscard]] std::vector<Tensor> inputs(int turn = 0) const {
    return {lasting_.at(turn % 2), lasting_.at(1 - turn % 2)};
  }

  [[nodiscard]] Program::Body body() const {
    return [seed = seed_, lasting = lasting_](std::span<const Tensor> inputs) {
      return improvise(seed, {inputs[0], inputs[1], lasting[2], lasting[3]});
    };
  }

  // Seeds that are neighbours take turns, so that a few of them have every option.
  [[nodiscard]] ProgramOptions options() const {
    ProgramOptions options{.serial = seed_ % 7 == 6};
    if (seed_ % 3 == 2) {
      std::mt19937 random(~seed_);
      for (const Pass pass : all_passes()) {
        if (random() % 2 == 0) options.without.insert(pass);
      }
    }
    // Many fused kernels are new, and compiling one for a GPU takes longer than a whole program.
    if (device_.id().kind == DeviceKind::cuda && seed_ % 4 != 0) {
      options.without.insert({Pass::fuse_elementwise, Pass::recompute_cheap});
    }
    return options;
  }

  // What `make` gives for the options, which for one seed in five include a tight budget.
  template <class Make>
  [[nodiscard]] auto planned(const Make& make) const {
    ProgramOptions chosen = options();
    auto program = make(chosen);
    if (seed_ % 5 != 1) return program;
    chosen.memory_budget_bytes = program.plan(inputs())->live_peak_bytes * (80 + seed_ % 19) / 100;
    try {
      program = make(chosen);
      (void)program.plan(inputs());
    } catch (const OutOfMemory& error) {
      chosen.memory_budget_bytes = error.requested_bytes();
      program = make(chosen);
    }
    EXPECT_LE(program.plan(inputs())->arena_bytes, *chosen.memory_budget_bytes) << "seed " << seed_;
    return program;
  }

  // All that the steps return and leave behind. The host waits for none of them before the next.
  [[nodiscard]] Trace trace(const Step& step, int steps = 3) const {
    device_.seed(seed_);
    for (const Tensor& block : lasting_) fill_normal(block);
    std::vector<Tensor> outcomes;
    for (int turn = 0; turn < steps; ++turn) {
      std::vector<Tensor> parts = step(inputs(turn));
      parts.insert(parts.end(), lasting_.begin(), lasting_.end());
      outcomes.push_back(concat(parts));
    }
    Trace trace(outcomes.size());
    std::ranges::transform(outcomes, trace.begin(), bits_of);
    return trace;
  }

 private:
  Device device_;
  std::uint32_t seed_;
  std::array<Tensor, 4> lasting_;
};

// A program as the device itself replays it.
struct OrdinaryProgram {
  Program program;

  [[nodiscard]] std::shared_ptr<const graph::Plan> plan(const std::vector<Tensor>& inputs) const {
    return program.impl().plan(inputs);
  }
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) { return program.run(inputs); }
};

std::set<std::string_view> features_of(const graph::Plan& plan) {
  std::set<std::string_view> features;
  const auto note = [&](std::string_view feature, bool found) {
    if (found) features.insert(feature);
  };
  note("several lanes", plan.lane_count > 1);
  std::vector<bool> was_read(plan.graph.buffers.size());
  for (const graph::Node& node : plan.graph.nodes) {
    const bool is_closure = node.operation->kind() == "closure" && !node.writes.empty();
    note(node.capturable ? "captured closures" : "host closures", is_closure);
    note("fusion", !node.absorbed.empty());
    note("recomputation", node.label.name.find("/again") != std::string::npos);
    for (const graph::Operand& write : node.writes) note("writes in place", was_read[write.buffer]);
    for (const graph::Operand& read : node.reads) {
      note("views", read.offset_bytes > 0);
      was_read[read.buffer] = true;
    }
  }
  return features;
}

// NaN would equal the NaN that a wrong order leaves.
bool is_finite(const Trace& trace) {
  return std::ranges::all_of(trace, [](const std::vector<std::uint32_t>& step) {
    return std::ranges::all_of(
        step, [](std::uint32_t bits) { return std::isfinite(std::bit_cast<float>(bits)); });
  });
}

// `make` takes a body, its options and its seed.
template <class Make>
void expect_as_eager(const Device& device, std::uint32_t default_count, const Make& make) {
  std::map<std::string_view, int> counts;
  int agreed = 0;
  for (const std::uint32_t seed : chosen_seeds(default_count)) {
    SCOPED_TRACE(fmt::format("REPRISE_FIRST_SEED={} REPRISE_SEED_COUNT=1", seed));
    const RandomProgram random(device, seed);
    const Trace eager = random.trace(random.body());
    ASSERT_TRUE(is_finite(eager));
    auto program = random.planned(
        [&](const ProgramOptions& options) { return make(random.body(), options, seed); });
    ASSERT_TRUE(random.trace([&](const auto& inputs) { return program.run(inputs); }) == eager);
    for (const std::string_view feature : features_of(*program.plan(random.inputs()))) {
      ++counts[feature];
    }
    ++agreed;
  }
  fmt::print("{} programs agree with eager work, with {}\n", agreed, counts);
  if (agreed < 32) return;  // So short a run is for repeating a failure.
  for (const auto& [feature, least_percent] : {std::pair("views", 80),
                                               {"writes in place", 70},
                                               {"captured closures", 70},
                                               {"host closures", 30},
                                               {"several lanes", 50},
                                               {"recomputation", 4},
                                               {"fusion", 5}}) {
    EXPECT_GE(counts[feature], least_percent * agreed / 100) << feature;
  }
}

TEST(RandomProgramSizes, RunFrom10To200Nodes) {
  const Device device = Device::open("cpu", {.plan_only = true});
  std::set<std::size_t> sizes;
  for (const std::uint32_t seed : chosen_seeds(300)) {
    const RandomProgram random(device, seed);
    Program program(device, random.body(), {.serial = true, .without = all_passes()});
    sizes.insert(program.plan(random.inputs()).node_count());
  }
  ASSERT_FALSE(sizes.empty());
  EXPECT_THAT(*sizes.begin(), testing::AllOf(testing::Ge(10U), testing::Lt(20U)));
  EXPECT_THAT(*sizes.rbegin(), testing::AllOf(testing::Gt(190U), testing::Le(200U)));
}

TEST_P(RandomPrograms, GiveTheBitsOfEagerWork) {
  const Device& device = shared_device(GetParam());
  expect_as_eager(device, on_gpu() ? 32 : 100,
                  [&](Program::Body body, const ProgramOptions& options, std::uint32_t) {
                    return OrdinaryProgram{Program(device, std::move(body), options)};
                  });
}

TEST(ShuffledReplay, GivesTheBitsOfEagerWorkInAnyLegalOrder) {
  const Device device = Device::open("cpu", {.deterministic = true});
  expect_as_eager(device, 300,
                  [&](Program::Body body, const ProgramOptions& options, std::uint32_t seed) {
                    return ShuffledProgram(device, std::move(body), options, seed);
                  });
}

// Whether one of the two writes bytes of a buffer that the other touches.
bool conflict(const graph::Node& a, const graph::Node& b) {
  const auto meet = [](const auto& these, const auto& those) {
    const auto overlap = [](const graph::Operand& x, const graph::Operand& y) {
      return x.buffer == y.buffer && x.offset_bytes < y.end_bytes() &&
             y.offset_bytes < x.end_bytes();
    };
    return std::ranges::find_first_of(these, those, overlap) != these.end();
  };
  return meet(a.writes, b.reads) || meet(a.reads, b.writes) || meet(a.writes, b.writes);
}

// The others only keep a lane in order, or follow from longer paths.
std::vector<Dependence> needed_dependences(const graph::Plan& plan) {
  std::vector<Dependence> needed;
  std::vector<std::set<graph::NodeId>> ancestors(plan.slots.size());
  for (graph::NodeId later = 0; later < plan.slots.size(); ++later) {
    const std::vector<graph::NodeId>& direct = plan.slots[later].predecessors;
    for (const graph::NodeId earlier : direct) {
      ancestors[later].insert(ancestors[earlier].begin(), ancestors[earlier].end());
    }
    for (const graph::NodeId earlier : direct) {
      const bool is_only_path = ancestors[later].insert(earlier).second;
      if (is_only_path && conflict(plan.graph.nodes[earlier], plan.graph.nodes[later])) {
        needed.push_back({earlier, later});
      }
    }
  }
  return needed;
}

// Not every drop can show: the order may happen to be right, and a wrong value may be overwritten.
TEST(ShuffledReplay, CatchesTheLossOfOneNeededDependence) {
  const Device device = Device::open("cpu", {.deterministic = true});
  int tried = 0;
  int caught = 0;
  for (const std::uint32_t seed : chosen_seeds(90)) {
    const RandomProgram random(device, seed);
    ShuffledProgram program(device, random.body(), random.options(), seed);
    const std::vector<Dependence> needed = needed_dependences(*program.plan(random.inputs()));
    if (needed.empty()) continue;
    const Step step = [&](const auto& inputs) { return program.run(inputs); };
    const Trace eager = random.trace(random.body());
    ASSERT_TRUE(random.trace(step) == eager) << "seed " << seed;
    program.drop(needed[seed % needed.size()]);
    ++tried;
    if (random.trace(step) != eager) ++caught;
  }
  fmt::print("{} of {} dropped dependences were caught\n", caught, tried);
  EXPECT_GT(caught, tried / 2);
}

// Every step has the same input, so a value left over from the last one would be right.
TEST(ShuffledReplay, CatchesAReadOfAStaleValue) {
  const Device device = Device::open("cpu");
  ShuffledProgram step(
      device, [](std::span<const Tensor> x) { return std::vector{sum(x[0] + x[0]) + x[0]}; },
      {.without = all_passes()}, 0);
  const Tensor x = row(device, {1});
  const auto wrong_steps = [&] {
    return std::ranges::count_if(std::views::iota(0, 40),
                                 [&](int) { return step.run({x}).front().item() != 3; });
  };
  EXPECT_EQ(wrong_steps(), 0);
  step.drop(needed_dependences(*step.plan({x})).at(0));
  EXPECT_GE(wrong_steps(), 5);
}

}  // namespace
}  // namespace reprise::test
