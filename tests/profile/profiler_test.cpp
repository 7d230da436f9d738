#include "reprise/profiler.h"

#include <gmock/gmock.h>
#include <malloc.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/build.h"
#include "device/ceilings.h"
#include "device/device_state.h"
#include "execute/program_state.h"
#include "execute/sampler.h"
#include "report/roofline.h"
#include "reprise/input_queue.h"
#include "reprise/reprise.h"
#include "tests/profile/busy.h"
#include "tests/runtime/counted_new.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"
#include "timing/step_trace.h"

namespace reprise::test {
namespace {

using std::chrono::milliseconds;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::Gt;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;
using testing::StartsWith;

constexpr std::array kViews{View::alone, View::as_run};

struct Busy {
  milliseconds duration{0};
  bool capturable = true;
};

void spend(milliseconds duration, DeviceKind kind, const Context& context) {
  if constexpr (kCudaBuilt) {
    if (kind == DeviceKind::cuda) {
      occupy_gpu(context, duration);
      return;
    }
  }
  std::this_thread::sleep_for(duration);
}

// A node that takes at least its duration. Nodes that share a token run in program order.
void occupy(std::string_view name, const Tensor& token, Busy busy = {},
            SourceLine where = SourceLine::current()) {
  const DeviceKind kind = token.device().id().kind;
  const auto work = [=](Context& context) { spend(busy.duration, kind, context); };
  token.device().exec(name, {.writes = {token}, .capturable = busy.capturable}, work, where);
}

Program one_node(const Device& device, Busy busy = {}) {
  return device.record([token = device.zeros({}), busy] { occupy("only", token, busy); });
}

// Its plan has two lanes, so its two views are timed in different steps.
Program two_branches(const Device& device) {
  return device.record([left = device.zeros({}), right = device.zeros({})] {
    occupy("left", left, {.duration = milliseconds(2)});
    occupy("right", right, {.duration = milliseconds(4)});
  });
}

// No step is put off, since each has finished before the next.
void run_steps(const Device& device, Program& program, int count,
               const std::vector<Tensor>& inputs = {}) {
  for (int step = 0; step < count; ++step) {
    program.run(inputs);
    device.wait();
  }
}

std::vector<std::string> names_of(const Profile& profile) {
  std::vector<std::string> names;
  names.reserve(profile.nodes.size());
  for (const NodeProfile& node : profile.nodes) names.push_back(node.name);
  return names;
}

std::vector<std::string> notes_but_clocks(const Profile& profile) {
  std::vector<std::string> notes = profile.notes;
  std::erase_if(notes, [](const std::string& note) { return note.starts_with("The GPU"); });
  return notes;
}

// A loaded machine lengthens a reading, and can shorten it only by recording an event late.
void expect_most_of(milliseconds duration, const Timing& timing) {
  EXPECT_GE(timing.median.count(), 0.7 * Microseconds(duration).count());
}

// It holds CUPTI, keeps records of its own and slows every launch.
bool under_compute_sanitizer() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("libsanitizer-collection") != std::string::npos) return true;
  }
  return false;
}

void expect_typical_step_in_order(const Profile& profile) {
  for (const NodeProfile& node : profile.nodes) {
    SCOPED_TRACE(node.name);
    EXPECT_LE(node.typical.start, node.typical.end);
    for (const std::size_t earlier : node.predecessors) {
      EXPECT_EQ(profile.nodes.at(earlier).segment, node.segment);
      EXPECT_LE(profile.nodes.at(earlier).typical.end, node.typical.start);
    }
  }
}

// A small network with random numbers and an optimizer's state, which a repeated or a missed node
// would disturb.
class Training {
 public:
  explicit Training(const Device& device, const ProgramOptions& options = {})
      : hidden_(device, "hidden", {.inputs = 8, .outputs = 16}),
        head_(device, "head", {.inputs = 16, .outputs = 4}),
        weights_{hidden_.weight(), hidden_.bias(), head_.weight(), head_.bias()},
        labels_(device.tensor(std::vector<std::int32_t>{0, 3, 1, 2, 2, 0}, {6})),
        step_(device.record(
            [this, optimizer = AdamW(weights_)]() mutable {
              const Tensor points = labels_.device().empty({6, 8});
              fill_normal(points);
              Tensor loss = cross_entropy(head_(dropout(relu(hidden_(points)), 0.25)), labels_);
              optimizer.step(gradients(loss, weights_));
              return loss;
            },
            options)) {}

  [[nodiscard]] Program& step() { return step_; }

  // The bits of each step's loss, and then of the weights.
  [[nodiscard]] std::vector<std::uint32_t> run(int steps) {
    std::vector<std::uint32_t> bits;
    const auto append = [&](const Tensor& tensor) {
      for (const float value : tensor.to_vector()) {
        bits.push_back(std::bit_cast<std::uint32_t>(value));
      }
    };
    for (int step = 0; step < steps; ++step) {
      append(step_());
      labels_.device().wait();
    }
    for (const Tensor& weight : weights_) append(weight);
    return bits;
  }

 private:
  Linear hidden_;
  Linear head_;
  std::vector<Tensor> weights_;
  Tensor labels_;
  Program step_;
};

REPRISE_ON_EACH_DEVICE(Profiling);

TEST_P(Profiling, ANodeHasItsNameOpPhaseAndSource) {
  const Device device = open();
  const Tensor token = device.zeros({});
  const SourceLine here = SourceLine::current();
  Program program = device.record([&] {
    const Scope block("block");
    occupy("in", token, {}, here);
    const Scope backward("grad", Phase::backward);
    occupy("back", token);
    const Scope update("", Phase::update);
    occupy("step", token);
  });
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 2);

  const Profile profile = profiler.report();
  EXPECT_EQ(profile.device, to_string(device.id()));
  EXPECT_EQ(profile.device_name, device.properties().name);
  ASSERT_THAT(names_of(profile), ElementsAre("block/in", "block/grad/back", "block/grad/step"));
  EXPECT_EQ(profile.nodes[0].op, "closure");
  EXPECT_EQ(profile.nodes[0].source, "profiler_test.cpp:" + std::to_string(here.line()));
  EXPECT_THAT(profile.nodes, ElementsAre(Field(&NodeProfile::phase, Phase::forward),
                                         Field(&NodeProfile::phase, Phase::backward),
                                         Field(&NodeProfile::phase, Phase::update)));
}

TEST_P(Profiling, EveryNodeOfATrainingStepIsTimedInBothViews) {
  Training training(open());
  const Profiler profiler(training.step(), {.warm_up = 0});
  (void)training.run(6);

  const Profile profile = profiler.report();
  EXPECT_EQ(profile.steps, 6U);
  EXPECT_THAT(profile.nodes, SizeIs(training.step().plan({}).node_count()));
  std::set<std::string> names;
  std::set<Phase> phases;
  Microseconds all_alone{};
  for (const NodeProfile& node : profile.nodes) {
    SCOPED_TRACE(node.name);
    EXPECT_TRUE(names.insert(node.name).second);
    phases.insert(node.phase);
    EXPECT_NE(node.op, "");
    EXPECT_THAT(node.source, StartsWith("profiler_test.cpp:"));
    for (const View view : kViews) {
      EXPECT_GE(node.time.in(view).calls, 3U);
      EXPECT_GE(node.time.in(view).p95, node.time.in(view).median);
      EXPECT_LE(node.time.in(view).median, profile.step.in(view).median);
    }
    all_alone += node.time.alone.p95;
  }
  // On a busy GPU, taking off the cost of its mark can leave nothing of a tiny node.
  EXPECT_GT(all_alone.count(), 0);
  EXPECT_THAT(phases, SizeIs(3));
  EXPECT_THAT(profile.nodes,
              Contains(Field(&NodeProfile::fused, Contains(Field(&FusedOp::name, "relu")))));
  EXPECT_THAT(profile.nodes, Contains(Field(&NodeProfile::flops, testing::Ge(2 * 6 * 8 * 16))));
}

TEST_P(Profiling, ResultsAreTheSameToTheBit) {
  Training plain(open({.seed = 5}));
  Training timed(open({.seed = 5}));
  Profiler profiler(timed.step(), {.every = 2, .warm_up = 1});
  EXPECT_EQ(timed.run(6), plain.run(6));
  EXPECT_EQ(profiler.report().steps, 3U);
  profiler.set_enabled(false);
  EXPECT_EQ(timed.run(2), plain.run(2));
}

TEST_P(Profiling, AReadingBelongsToItsOwnNode) {
  const Device device = open();
  Program program = device.record([token = device.zeros({})] {
    occupy("long", token, {.duration = milliseconds(2)});
    occupy("short", token);
    occupy("longer", token, {.duration = milliseconds(6)});
    occupy("last", token);
  });
  for (const View view : kViews) {
    SCOPED_TRACE(to_string(view));
    const Profiler profiler(program, {.warm_up = 0, .view = view});
    run_steps(device, program, 5);
    const Profile profile = profiler.report();
    ASSERT_THAT(names_of(profile), ElementsAre("long", "short", "longer", "last"));
    expect_most_of(milliseconds(2), profile.nodes[0].time.in(view));
    expect_most_of(milliseconds(6), profile.nodes[2].time.in(view));
    expect_most_of(milliseconds(8), profile.step.in(view));
  }
}

TEST_P(Profiling, NodesTimedAloneAddUpToNoMoreThanTheStep) {
  const Device device = open();
  Program program = two_branches(device);
  const Profiler profiler(program, {.warm_up = 0, .view = View::alone});
  run_steps(device, program, 1);

  const Profile profile = profiler.report();
  ASSERT_THAT(profile.nodes, SizeIs(2));
  const Microseconds sum = profile.nodes[0].time.alone.median + profile.nodes[1].time.alone.median;
  EXPECT_LE(sum.count(), profile.step.alone.median.count() * 1.001);
  EXPECT_GE(profile.step.alone.median.count(), 5500) << "the branches overlapped";
  EXPECT_EQ(profile.step.as_run.calls, 0U);
}

TEST_P(Profiling, BranchesAreTimedInTheTwoViewsByTurns) {
  const Device device = open();
  Program program = two_branches(device);
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 10);

  const Profile profile = profiler.report();
  ASSERT_THAT(names_of(profile), ElementsAre("left", "right"));
  EXPECT_NE(profile.nodes[0].lane, profile.nodes[1].lane);
  for (const View view : kViews) {
    SCOPED_TRACE(to_string(view));
    EXPECT_EQ(profile.step.in(view).calls, 5U);
    expect_most_of(milliseconds(2), profile.nodes[0].time.in(view));
    expect_most_of(milliseconds(4), profile.nodes[1].time.in(view));
  }
}

TEST_P(Profiling, ClosuresBetweenSegmentsAreTimedAndRunOnceAStep) {
  const Device device = open();
  int host_calls = 0;
  Program program = device.record([&, token = device.zeros({})] {
    occupy("before", token, {.duration = milliseconds(2)});
    occupy("host", token, {.duration = milliseconds(4), .capturable = false});
    device.exec("count", {}, [&](Context& /*context*/) { ++host_calls; });
    occupy("short", token);
    occupy("after", token, {.duration = milliseconds(3)});
  });
  const Profiler profiler(program, {.warm_up = 1});
  run_steps(device, program, 7);

  const Profile profile = profiler.report();
  EXPECT_EQ(host_calls, 7);
  ASSERT_THAT(names_of(profile), ElementsAre("before", "host", "count", "short", "after"));
  for (const View view : kViews) {
    SCOPED_TRACE(to_string(view));
    expect_most_of(milliseconds(2), profile.nodes[0].time.in(view));
    expect_most_of(milliseconds(4), profile.nodes[1].time.in(view));
    expect_most_of(milliseconds(3), profile.nodes[4].time.in(view));
    expect_most_of(milliseconds(9), profile.step.in(view));
  }
}

TEST_P(Profiling, AStepThatThrowsIsNotCounted) {
  const Device device = open();
  const Tensor token = device.zeros({});
  bool fail = false;
  Program program = device.record([&] {
    occupy("first", token);
    device.exec("fragile", {}, [&](Context& /*context*/) {
      if (fail) throw InvalidState("on purpose");
    });
  });
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 1);
  fail = true;
  EXPECT_THAT([&] { program(); }, fails_with<Error>("on purpose"));
  fail = false;
  token.upload(std::vector{0.F});  // The failed step has left it invalid.
  run_steps(device, program, 1);
  EXPECT_EQ(profiler.report().steps, 2U);
}

TEST_P(Profiling, WarmUpStepsAreNotTimed) {
  const Device device = open();
  Program program = one_node(device);
  const Profiler profiler(program, {.warm_up = 3});
  run_steps(device, program, 3);
  EXPECT_THAT(profiler.reports(), IsEmpty());
  EXPECT_THAT([&] { (void)profiler.report(); }, fails_with<InvalidState>("warm_up"));
  run_steps(device, program, 2);
  EXPECT_EQ(profiler.report().steps, 2U);
}

TEST_P(Profiling, OneStepInEveryFewIsTimed) {
  const Device device = open();
  Program program = one_node(device);
  for (const auto& [every, timed] :
       {std::pair<std::size_t, std::size_t>{1, 9}, {4, 3}, {9, 1}, {SIZE_MAX, 1}}) {
    const Profiler profiler(program, {.every = every, .warm_up = 1});
    run_steps(device, program, 10);
    EXPECT_EQ(profiler.report().steps, timed) << "every " << every;
  }
}

TEST_P(Profiling, ItIsSwitchedOffAndOnBetweenSteps) {
  const Device device = open();
  Program program = one_node(device);
  Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 2);
  profiler.set_enabled(false);
  run_steps(device, program, 5);
  EXPECT_EQ(profiler.report().steps, 2U);
  profiler.set_enabled(true);
  run_steps(device, program, 1);
  EXPECT_EQ(profiler.report().steps, 3U);
}

TEST_P(Profiling, AReportWaitsForTheStepThatIsRunning) {
  const Device device = open();
  Program program = one_node(device, {.duration = milliseconds(20)});
  const Profiler profiler(program, {.warm_up = 0});
  for (int step = 0; step < 3; ++step) program();
  expect_most_of(milliseconds(20), profiler.report().step.alone);
}

TEST_P(Profiling, SamplesAreBoundedAndAllCallsCounted) {
  const Device device = open();
  Program program = one_node(device);
  const auto sampler =
      program.impl().attach_sampler({.warm_up = 0, .max_samples = 4, .view = View::alone});
  run_steps(device, program, 30);
  const std::vector<runtime::Track> tracks = sampler->tracks();
  ASSERT_THAT(tracks, SizeIs(1));
  EXPECT_EQ(tracks[0].in(View::alone).count, 30U);
  EXPECT_THAT(tracks[0].in(View::alone).kept, SizeIs(4));
}

TEST_P(Profiling, ALongRunTakesNoMoreMemoryThanAShortOne) {
  const Device device = open();
  Program program = device.record([left = device.zeros({}), right = device.zeros({})] {
    for (int node = 0; node < 8; ++node) occupy("any", node % 2 == 0 ? left : right);
  });
  const Profiler profiler(program, {.every = 2, .max_samples = 8, .kernels = true});
  const auto heap_bytes_after = [&](int steps) {
    run_steps(device, program, steps);
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
  };
  const int steps = under_compute_sanitizer() ? 100 : 4000;
  const std::size_t before = heap_bytes_after(steps / 4 + 3);
  const std::size_t after = heap_bytes_after(steps);
  EXPECT_EQ(profiler.report().steps, (steps / 4 + steps + 1) / 2U);
  if (!under_compute_sanitizer()) {
    EXPECT_LT(after, before + (32 << 10)) << "the samples alone would take 300 KiB";
  }
}

TEST_P(Profiling, StepsBetweenTimedOnesAllocateNothing) {
  const Device device = open();
  Program program = one_node(device);
  const Profiler profiler(program, {.every = 100, .warm_up = 0});
  run_steps(device, program, 202);  // Past the early comparisons of its body.
  const std::size_t before = new_count();
  for (int step = 0; step < 90; ++step) program();
  EXPECT_EQ(new_count(), before);
}

TEST_P(Profiling, ANodeHasItsOperandsArithmeticAndForwardOp) {
  // Fused, the relu's gradient would be part of the dropout's.
  Training training(open({.tf32 = true}),
                    {.without = {Pass::fuse_elementwise, Pass::recompute_cheap}});
  const Profiler profiler(training.step(), {.warm_up = 0});
  (void)training.run(4);

  const Profile profile = profiler.report();
  const auto hidden = std::ranges::find(profile.nodes, "hidden/linear", &NodeProfile::name);
  ASSERT_NE(hidden, profile.nodes.end());
  EXPECT_THAT(hidden->reads, ElementsAre("float32[6, 8]", "float32[8, 16]", "float32[16]"));
  EXPECT_THAT(hidden->writes, ElementsAre("float32[6, 16]"));
  EXPECT_EQ(hidden->arithmetic, on_gpu() ? "tf32" : "float32");
  EXPECT_EQ(hidden->forward, std::nullopt);

  // The relu has no node of its own, so its gradient points to the node that absorbed it.
  std::set<std::string> scopes;
  for (const NodeProfile& node : profile.nodes) {
    if (!node.forward) continue;
    EXPECT_EQ(node.phase, Phase::backward) << node.name;
    EXPECT_EQ(profile.nodes.at(*node.forward).phase, Phase::forward) << node.name;
    if (&profile.nodes[*node.forward] == &*hidden) {
      scopes.insert(node.name.substr(0, node.name.find('/')));
    }
  }
  EXPECT_THAT(scopes, ElementsAre("hidden", "relu"));
  expect_typical_step_in_order(profile);
}

TEST_P(Profiling, TemporariesHaveTheirLivesAndPlaces) {
  const Device device = open();
  Program program =
      device.record([](const Tensor& x) { return exp(tanh(exp(x))); }, {.without = all_passes()});
  const Profiler profiler(program, {.warm_up = 0});
  const Tensor input = device.zeros({1000});
  run_steps(device, program, 1, {input});

  const MemoryProfile memory = profiler.report().memory;
  EXPECT_EQ(memory.external_bytes, 8000U);
  EXPECT_EQ(memory.arena_bytes, program.plan({input}).arena_bytes());
  ASSERT_THAT(memory.temporaries, ElementsAre(testing::FieldsAre("exp", 4000, testing::_, 0, 1),
                                              testing::FieldsAre("tanh", 4000, testing::_, 1, 2)));
  const auto [low, high] =
      std::minmax(memory.temporaries[0].offset_bytes, memory.temporaries[1].offset_bytes);
  EXPECT_LE(low + 4000, high);
  EXPECT_LE(high + 4000, memory.arena_bytes);
}

TEST_P(Profiling, TheTypicalStepIsTheOneOfMedianLength) {
  const Device device = open();
  milliseconds duration(0);
  Program program = device.record([&, token = device.zeros({})] {
    occupy("fixed", token, {.duration = milliseconds(2)});
    device.exec("varying", {},
                [&](Context& context) { spend(duration, device.id().kind, context); });
  });
  const Profiler profiler(program, {.warm_up = 0, .view = View::alone});
  for (const int length : {40, 0, 10, 30, 0}) {
    duration = milliseconds(length);
    run_steps(device, program, 1);
  }
  const Profile profile = profiler.report();
  ASSERT_THAT(profile.nodes,
              ElementsAre(Field(&NodeProfile::segment, 0), Field(&NodeProfile::segment, 1)));
  EXPECT_LE(profile.nodes[0].typical.end, profile.nodes[1].typical.start);
  EXPECT_NEAR(profile.nodes[1].typical.end.count(), profile.step.alone.median.count(), 0.1);
  EXPECT_GT(profile.nodes[1].time.alone.spread, milliseconds(10));
  EXPECT_EQ(profile.starts_measured, !on_gpu());
}

TEST_P(Profiling, TheTimeBetweenStepsShowsTheWaitForInput) {
  const Device device = open();
  Program program = device.record([](const Tensor& batch) { occupy("use", batch); });
  const Profiler profiler(program, {.every = 2, .warm_up = 1});
  std::atomic<int> wanted = 0;
  // Each batch is begun only once it is asked for.
  InputQueue queue(device, {{.shape = {4}}}, [&, made = 0](const HostBatch& /*batch*/) mutable {
    if (made == 30) return 0;
    wanted.wait(made++);
    std::this_thread::sleep_for(milliseconds(4));
    return 4;
  });
  for (int step = 0; step < 30; ++step) {
    std::this_thread::sleep_for(milliseconds(2));
    ++wanted;
    wanted.notify_one();
    program(queue.next()[0]);
  }
  const Profile profile = profiler.report();
  EXPECT_GE(profile.between_steps.calls, 3U);
  EXPECT_EQ(profile.input_wait.calls, profile.between_steps.calls);
  expect_most_of(milliseconds(4), profile.input_wait);
  expect_most_of(milliseconds(2),
                 {.median = profile.between_steps.median - profile.input_wait.median});
}

TEST_P(Profiling, APauseOfTheHostIsNoWaitForInput) {
  const Device device = open();
  Program program = one_node(device);
  const Profiler profiler(program, {.warm_up = 0});
  for (int step = 0; step < 13; ++step) {
    program();
    std::this_thread::sleep_for(milliseconds(2));
  }
  const Profile profile = profiler.report();
  expect_most_of(milliseconds(2), profile.between_steps);
  EXPECT_EQ(profile.input_wait.p95.count(), 0);
}

TEST_P(Profiling, CeilingsAreMeasuredOnceAndLeaveNoTrace) {
  const Device device = open();
  Program program =
      device.record([](const Tensor& x) { return matmul(x, x); }, {.autocast = DType::bfloat16});
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 1, {device.zeros({8, 8})});
  const MemoryReport before = device.memory();

  const Ceilings ceilings = profiler.report().ceilings;
  EXPECT_THAT(ceilings.bytes_per_second, AllOf(Gt(1e7), testing::Lt(1e14)));
  EXPECT_THAT(ceilings.flops_per_second,
              Contains(Pair(on_gpu() ? "bfloat16" : "float32", AllOf(Gt(1e6), testing::Lt(1e17)))));
  EXPECT_FALSE(ceilings.flops_per_second.contains("float16"));
  EXPECT_EQ(device.memory().pool_peak_bytes, before.pool_peak_bytes);
  EXPECT_EQ(device.memory().live_bytes, before.live_bytes);
  EXPECT_EQ(profiler.report().ceilings.bytes_per_second, ceilings.bytes_per_second);
  EXPECT_EQ(profiler.report().ceilings.flops_per_second, ceilings.flops_per_second);
}

TEST_P(Profiling, AClosureThatStatesItsFlopsHasABound) {
  const Device device = open();
  const Tensor x = device.zeros({8});
  Program program = device.record([&] {
    device.exec("stated", {.writes = {x}, .flops = 1e15, .arithmetic = "bfloat16"},
                [](Context&) {});
    device.exec("silent", {.writes = {x}}, [](Context&) {});
  });
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 1);

  const Profile profile = profiler.report();
  ASSERT_THAT(profile.nodes, SizeIs(2));
  EXPECT_EQ(profile.nodes[0].flops, 1e15);
  EXPECT_EQ(profile.nodes[0].arithmetic, on_gpu() ? "bfloat16" : "float32");
  EXPECT_EQ(report::headroom(profile, profile.nodes[0], View::alone).bound, report::Bound::compute);
  EXPECT_EQ(report::headroom(profile, profile.nodes[1], View::alone).bound, report::Bound::unknown);
}

TEST_P(Profiling, ACeilingIsLeftUnknownWhenMemoryIsShort) {
  const Device device = open();
  (void)device.impl().attachments().get<CeilingMeter>(
      memory::Source{.capacity = [] { return memory::Capacity{.free_bytes = 1024}; }});
  Program program = one_node(device);
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 1);
  const Profile profile = profiler.report();
  EXPECT_EQ(profile.ceilings.bytes_per_second, 0);
  EXPECT_THAT(notes_but_clocks(profile),
              ElementsAre(AllOf(HasSubstr("bandwidth"), HasSubstr("1.00 KiB"))));
}

TEST_P(Profiling, LateStepsReachAFullSample) {
  const Device device = open();
  milliseconds duration(0);
  Program program = device.record([&] {
    device.exec("varying", {},
                [&](Context& context) { spend(duration, device.id().kind, context); });
  });
  const Profiler profiler(program, {.warm_up = 0, .max_samples = 5, .view = View::alone});
  run_steps(device, program, 5);
  duration = milliseconds(1);
  run_steps(device, program, 95);
  const Timing timing = profiler.report().nodes.at(0).time.alone;
  EXPECT_EQ(timing.calls, 100U);
  expect_most_of(milliseconds(1), timing);
}

TEST_P(Profiling, EachSetOfShapesHasItsOwnProfileAndWarmUp) {
  const Device device = open();
  Program program = device.record([](const Tensor& token) {
    occupy("sized", token, {.duration = milliseconds(token.shape()[0])});
  });
  const Profiler profiler(program, {.warm_up = 1});
  run_steps(device, program, 4, {device.zeros({1})});
  run_steps(device, program, 6, {device.zeros({5})});
  run_steps(device, program, 1, {device.zeros({2})});

  const std::vector<Profile> profiles = profiler.reports();
  ASSERT_THAT(profiles, ElementsAre(Field(&Profile::steps, 5U), Field(&Profile::steps, 3U)));
  EXPECT_THAT(profiles[0].inputs, HasSubstr("float32[5]"));
  EXPECT_THAT(profiles[1].inputs, HasSubstr("float32[1]"));
  expect_most_of(milliseconds(5), profiles[0].step.alone);
}

TEST_P(Profiling, TheReportOfSeveralPlansIsWeightedByAllTheirCalls) {
  const Device device = open();
  Program program = device.record([](const Tensor& x) { return exp(x); });
  const Profiler profiler(program, {.warm_up = 1});
  run_steps(device, program, 6, {device.zeros({100})});
  run_steps(device, program, 2, {device.zeros({900})});

  const std::vector<Profile> each = profiler.reports();
  const Profile all = profiler.report();
  ASSERT_THAT(each, SizeIs(2));
  ASSERT_THAT(names_of(all), ElementsAre("exp"));
  EXPECT_EQ(all.steps, 6U);
  EXPECT_DOUBLE_EQ(all.nodes[0].bytes, 8 * 300);
  EXPECT_NEAR(all.step.alone.median.count(),
              (0.75 * each[0].step.alone.median + 0.25 * each[1].step.alone.median).count(), 1e-6);
  EXPECT_THAT(all.table(), HasSubstr("means over 2 plans"));
}

TEST_P(Profiling, HundredsOfLengthsThatComeOnceEachGiveAFairReport) {
  const Device device = open();
  Program program = device.record([](const Tensor& token) { occupy("any", token); });
  for (const std::size_t every : {1, 3}) {
    SCOPED_TRACE(every);
    const Profiler profiler(program, {.every = every});
    for (std::int64_t size = 1; size <= 316; ++size) {
      program(device.zeros({1000 * static_cast<std::int64_t>(every) + size}));
    }
    const Profile profile = profiler.report();
    EXPECT_LE(profiler.reports().size(), 32U);
    ASSERT_THAT(names_of(profile), ElementsAre("any"));
    // The first 16 stay in their warm-up. Each of the others is timed with a chance of 1 in
    // `every`.
    const double leeway = every == 1 ? 0 : 1;
    EXPECT_NEAR(static_cast<double>(profile.steps), 300.0 / static_cast<double>(every),
                30 * leeway);
    const Profile latest = profiler.reports().front();
    const double size = std::stod(latest.inputs.substr(latest.inputs.find('[') + 1));
    const double mean_size = profile.nodes[0].bytes / latest.nodes[0].bytes * size;
    EXPECT_NEAR(mean_size, 1000.0 * static_cast<double>(every) + 166.5, 0.01 + 25 * leeway);
  }
}

TEST_P(Profiling, TheMostTimedPlanSurvivesAFloodOfShapes) {
  const Device device = open();
  Program program =
      device.record([](const Tensor& token) { occupy("any", token); }, {.max_plans = 2});
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 3, {device.zeros({100})});
  for (std::int64_t size = 1; size <= 24; ++size) program(device.zeros({size}));
  EXPECT_LT(profiler.reports().size(), 24U);
  EXPECT_THAT(profiler.reports().front().inputs, HasSubstr("[100]"));
  EXPECT_EQ(profiler.report().steps, 27U);
}

TEST_P(Profiling, AProfilerOutlivesItsProgramAndDevice) {
  std::optional<Profiler> profiler;
  {
    Program program = one_node(open(), {.duration = milliseconds(20)});
    profiler.emplace(program, ProfilerOptions{.warm_up = 0});
    program();
  }
  const Profile profile = profiler->report();
  ASSERT_THAT(names_of(profile), ElementsAre("only"));
  expect_most_of(milliseconds(20), profile.nodes[0].time.alone);
}

TEST_P(Profiling, AProgramOutlivesItsProfilerAndTakesAnother) {
  const Device device = open();
  Program program = one_node(device, {.duration = milliseconds(2)});
  {
    const Profiler first(program, {.warm_up = 0});
    EXPECT_THAT([&] { const Profiler second(program); }, fails_with<InvalidState>("already"));
    program();
  }
  program();
  const Profiler next(program, {.warm_up = 0});
  run_steps(device, program, 3);
  EXPECT_EQ(next.report().steps, 3U);
  expect_most_of(milliseconds(2), next.report().step.alone);
}

TEST_P(Profiling, AProfilerFollowsMoves) {
  const Device device = open();
  Program first_program = one_node(device);
  std::vector<Profiler> first;
  first.emplace_back(first_program, ProfilerOptions{.warm_up = 0});
  Program program = std::move(first_program);
  const Profiler profiler = std::move(first[0]);
  run_steps(device, program, 2);
  EXPECT_EQ(profiler.report().steps, 2U);
  EXPECT_THAT([&] { (void)first[0].report(); }, fails_with<InvalidState>("moved"));
}

TEST_P(Profiling, AnotherThreadReportsWhileStepsRun) {
  const Device device = open();
  Program program = one_node(device);
  const Profiler profiler(program, {.warm_up = 0, .view = View::alone, .kernels = true});
  std::atomic<bool> finished = false;
  std::jthread stepper([&] {
    run_steps(device, program, 50);
    finished = true;
  });
  while (!finished) {
    for (const Profile& profile : profiler.reports()) {
      EXPECT_EQ(profile.nodes.at(0).time.alone.calls, profile.steps);
    }
    std::this_thread::yield();
  }
  stepper.join();
  EXPECT_EQ(profiler.report().steps, 50U);
}

TEST_P(Profiling, AnEmptyProgramHasAnEmptyProfile) {
  const Device device = open();
  Program program = device.record([] {});
  const Profiler profiler(program, {.warm_up = 0});
  run_steps(device, program, 2);
  const Profile profile = profiler.report();
  EXPECT_EQ(profile.steps, 2U);
  EXPECT_THAT(profile.nodes, IsEmpty());
  EXPECT_THAT(profile.table(), testing::Not(HasSubstr("nan")));
  EXPECT_THAT(profile.json(), HasSubstr(R"("nodes": [])"));
}

TEST(Kernels, OnTheCpuANoteSaysThatThereAreNone) {
  const Device device = Device::open("cpu");
  Program program = one_node(device);
  const Profiler profiler(program, {.warm_up = 0, .kernels = true});
  program();
  EXPECT_THAT(profiler.report().notes, ElementsAre(HasSubstr("only a GPU")));
}

TEST(Kernels, RecordsThatCannotComeFromTheGraphAreRejected) {
  const std::vector<runtime::TracedLaunch> launches{
      {.ticket = 5,
       .owners = std::make_shared<runtime::NodeOwners>(runtime::NodeOwners{{7, 0}, {8, 1}})},
      {.ticket = 6, .first_node = 2}};
  const auto ran = [](std::uint64_t ticket, std::optional<std::uint32_t> node, int start) {
    return backend::Activity{.ticket = ticket,
                             .graph_node = node,
                             .start = milliseconds(start),
                             .end = milliseconds(start + 1)};
  };
  const auto attributed = [&](const std::vector<backend::Activity>& activities, View view) {
    return runtime::attribute(activities, launches, view);
  };
  const auto of = [](graph::NodeId node, float start_us) {
    return testing::FieldsAre(node, testing::FieldsAre(start_us, 1000), testing::_);
  };
  EXPECT_THAT(attributed({ran(6, {}, 9), ran(5, 8, 4), ran(4, 8, 0), ran(5, 7, 2)}, View::alone),
              testing::Optional(ElementsAre(of(0, 0), of(1, 2000), of(2, 7000))));
  EXPECT_FALSE(attributed({ran(5, 9, 0)}, View::as_run));
  EXPECT_FALSE(attributed({ran(5, 7, 0), ran(5, 7, 2)}, View::as_run));
  EXPECT_FALSE(attributed({ran(5, 8, 0), ran(5, 7, 2)}, View::alone));
  EXPECT_TRUE(attributed({ran(5, 8, 0), ran(5, 7, 2)}, View::as_run));
}

using GpuProfiling = OnGpu;

TEST_F(GpuProfiling, AHostThatRunsFarAheadStillGetsAnEvenSample) {
  const Device device = Device::open("cuda");
  int position = 0;
  Program program = device.record([&] {
    device.exec("varying", {}, [&](Context& context) {
      spend(milliseconds(position < 8 ? 4 : 1), DeviceKind::cuda, context);
    });
  });
  const Profiler profiler(program, {.warm_up = 0, .view = View::alone});
  for (int round = 0; round < 6; ++round) {
    for (position = 0; position < 80; ++position) program();
    device.wait();
  }
  const Timing timing = profiler.report().step.alone;
  EXPECT_GE(timing.calls, 24U);
  EXPECT_LT(timing.median, milliseconds(4)) << "mostly the first steps after a wait were timed";
}

TEST_F(GpuProfiling, EachKernelBelongsToTheNodeThatLaunchedIt) {
  const Device device = Device::open("cuda");
  Program program = device.record([&, left = device.zeros({}), right = device.zeros({})] {
    device.exec("pair", {.writes = {left}, .capturable = true}, [](Context& context) {
      spend(milliseconds(1), DeviceKind::cuda, context);
      spend(milliseconds(3), DeviceKind::cuda, context);
    });
    device.exec("idle", {.writes = {left}, .capturable = true}, [](Context& /*context*/) {});
    occupy("beside", right, {.duration = milliseconds(2)});
    occupy("host", left, {.duration = milliseconds(5), .capturable = false});
    assign(right, 1.0);
  });
  // Its replays were made without CUPTI, and the next profiler must make its own.
  for (const Profiler first(program, {.warm_up = 0}); first.reports().empty();) program();
  const Profiler profiler(program, {.every = 2, .warm_up = 0, .kernels = true});
  for (int step = 0; step < 12; ++step) program();

  const Profile profile = profiler.report();
  if (under_compute_sanitizer()) {
    EXPECT_THAT(notes_but_clocks(profile), ElementsAre(HasSubstr("holds CUPTI")));
    return;
  }
  EXPECT_THAT(notes_but_clocks(profile), IsEmpty());
  const auto about = [](int length) {
    return AllOf(Gt(0.98 * milliseconds(length)), testing::Lt(milliseconds(length + 1)));
  };
  const auto spin = [&](int length) {
    return testing::FieldsAre(HasSubstr("::spin_kernel("), about(length));
  };
  ASSERT_THAT(names_of(profile), ElementsAre("pair", "idle", "beside", "host", "assign"));
  EXPECT_THAT(profile.nodes[0].kernels, ElementsAre(spin(1), spin(3)));
  EXPECT_THAT(profile.nodes[0].kernel_time.median, about(4));
  EXPECT_EQ(profile.nodes[0].kernel_time.calls, 3U);
  EXPECT_THAT(profile.nodes[1].kernels, IsEmpty());
  EXPECT_THAT(profile.nodes[2].kernels, ElementsAre(spin(2)));
  EXPECT_THAT(profile.nodes[3].kernels, ElementsAre(spin(5)));
  EXPECT_THAT(profile.nodes[4].kernels, SizeIs(1));
  EXPECT_TRUE(profile.starts_measured);
  EXPECT_THAT(profile.nodes[2].typical.end - profile.nodes[2].typical.start, about(2));
  expect_typical_step_in_order(profile);
}

TEST_F(GpuProfiling, ASecondProfilerStepsAsideUntilTheFirstLetsGoOfCupti) {
  const Device device = Device::open("cuda");
  const auto profile_once = [&] {
    Program program = one_node(device, {.duration = milliseconds(1)});
    const Profiler profiler(program, {.warm_up = 0, .kernels = true});
    program();
    return profiler.report();
  };
  {
    Program program = one_node(device);
    const Profiler holder(program, {.warm_up = 0, .kernels = true});
    program();
    const Profile profile = profile_once();
    EXPECT_THAT(notes_but_clocks(profile), ElementsAre(HasSubstr("holds CUPTI")));
    EXPECT_THAT(profile.nodes.at(0).kernels, IsEmpty());
    expect_most_of(milliseconds(1), profile.step.alone);
  }
  EXPECT_THAT(profile_once().nodes.at(0).kernels, SizeIs(under_compute_sanitizer() ? 0 : 1));
}

TEST(ProfilerOptions, ZeroIsRefusedAndLeavesTheProgramFree) {
  const Program program = one_node(Device::open("cpu"));
  EXPECT_THAT([&] { const Profiler profiler(program, {.every = 0}); },
              fails_with<InvalidArgument>("every"));
  EXPECT_THAT([&] { const Profiler profiler(program, {.max_samples = 0}); },
              fails_with<InvalidArgument>("max_samples"));
  EXPECT_THAT(Profiler(program).reports(), IsEmpty());
}

}  // namespace
}  // namespace reprise::test
