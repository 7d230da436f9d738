#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "report/diff.h"
#include "report/memory_use.h"
#include "report/rows.h"
#include "report/timeline.h"
#include "reprise/error.h"
#include "tests/report/sample.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using report::Bound;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <class Named>
std::vector<std::string> names_of(const std::vector<Named>& items) {
  std::vector<std::string> names(items.size());
  std::ranges::transform(items, names.begin(), &Named::name);
  return names;
}

void expect_headroom(const Profile& profile, std::size_t node, Bound bound, double saving_us) {
  const report::Headroom room = report::headroom(profile, profile.nodes[node], View::alone);
  EXPECT_EQ(to_string(room.bound), to_string(bound)) << "node " << node;
  EXPECT_NEAR(room.saving.count(), saving_us, 1e-9) << "node " << node;
}

TEST(Headroom, IsTheTimeBeyondTheLaunchAndTheSlowerCeiling) {
  const Profile profile = sample_profile();
  expect_headroom(profile, 0, Bound::compute, 9);
  expect_headroom(profile, 1, Bound::bandwidth, 5);
  expect_headroom(profile, 2, Bound::launch, 1.5);
}

TEST(Headroom, DoesNotBlameTheLaunchForASlowKernel) {
  Profile profile = sample_profile();
  profile.nodes[2].time = timings(30);
  expect_headroom(profile, 2, Bound::bandwidth, 28.5);
}

TEST(Headroom, IsZeroForDataThatCameFromTheCache) {
  Profile profile = sample_profile();
  profile.nodes[1].bytes = 3e7;
  expect_headroom(profile, 1, Bound::bandwidth, 0);
}

TEST(Headroom, IsOnlyALimitWhereFlopsOrTheirCeilingAreUnknown) {
  Profile profile = sample_profile();
  expect_headroom(profile, 4, Bound::unknown, 15);
  profile.nodes[2].bytes = profile.nodes[2].flops = 0;
  expect_headroom(profile, 2, Bound::unknown, 2);
  profile.nodes[0].arithmetic = "float64";
  expect_headroom(profile, 0, Bound::unknown, 17);
  profile.ceilings = {};
  expect_headroom(profile, 1, Bound::unknown, 9);
}

TEST(Rows, RankBySavingAndNotByTime) {
  Profile profile = sample_profile();
  profile.nodes[3].flops = 4.2e9;
  EXPECT_THAT(
      names_of(report::ranked_rows(profile, GroupBy::node, View::alone)),
      ElementsAre("sgd", "block/up/linear", "block/norm", "block/up/linear/matmul", "side/mul"));
}

TEST(Rows, OfAGroupAreTheSumsOfItsNodes) {
  const std::vector rows = report::ranked_rows(sample_profile(), GroupBy::op, View::alone);
  ASSERT_THAT(names_of(rows), ElementsAre("matmul", "closure", "layer_norm", "mul"));
  EXPECT_EQ(rows[0].node_count, 2U);
  EXPECT_DOUBLE_EQ(rows[0].time.median.count(), 65);
  EXPECT_DOUBLE_EQ(rows[0].time.p95.count(), 97.5);
  EXPECT_DOUBLE_EQ(rows[0].time.spread.count(), 0.65);
  EXPECT_DOUBLE_EQ(rows[0].share, 0.65);
  EXPECT_DOUBLE_EQ(rows[0].saving.count(), 33);
  EXPECT_FALSE(rows[0].saving_is_limit);
  EXPECT_TRUE(rows[1].saving_is_limit);
}

TEST(Rows, OfAScopeIncludeInnerScopesAndBackwardNodes) {
  const std::vector rows = report::ranked_rows(sample_profile(), GroupBy::scope, View::alone);
  ASSERT_THAT(names_of(rows), ElementsAre("block", "block/up", "", "side"));
  EXPECT_DOUBLE_EQ(rows[0].time.median.count(), 75);
  EXPECT_EQ(rows[0].bound, Bound::compute);
  EXPECT_DOUBLE_EQ(rows[1].time.median.count(), 65);
  EXPECT_EQ(rows[1].depth, 2U);
}

TEST(Rows, NestAtTheDotsOfAModulesPathButNotAtThoseOfAnOp) {
  Profile profile;
  profile.nodes = {{.name = "model.layers.0.mlp/linear", .time = timings(8)},
                   {.name = "model.layers.1/add.Tensor", .time = timings(4)},
                   {.name = "model.norm/inner/mul", .time = timings(2)}};
  const std::vector rows = report::ranked_rows(profile, GroupBy::scope, View::alone);
  ASSERT_THAT(names_of(rows),
              ElementsAre("model", "model.layers", "model.layers.0", "model.layers.0.mlp",
                          "model.layers.1", "model.norm", "model.norm/inner"));
  EXPECT_DOUBLE_EQ(rows[0].time.median.count(), 14);
  EXPECT_DOUBLE_EQ(rows[1].time.median.count(), 12);
  EXPECT_EQ(rows[3].depth, 4U);
  EXPECT_EQ(rows[6].depth, 3U);

  profile.nodes = {{.name = std::string(100'000, '.') + "/op"}};
  EXPECT_EQ(report::ranked_rows(profile, GroupBy::scope, View::alone).size(),
            report::kMaxScopeDepth);
}

TEST(Scopes, FollowAForwardOpThatWasFusedOrRenumberedAndStopAtTheirLimit) {
  Profile profile = sample_profile();
  NodeProfile& backward = profile.nodes[3];
  backward.name = "block/relu/where";
  EXPECT_EQ(report::scopes_of(profile)[3], "block");
  profile.nodes[0].name += "#2";
  backward.name = "block/up/linear/matmul#3";
  EXPECT_EQ(report::scopes_of(profile)[3], "block/up");

  profile.nodes = {{.name = std::string(100'000, '/')}};
  EXPECT_EQ(report::ranked_rows(profile, GroupBy::scope, View::alone).size(),
            report::kMaxScopeDepth);
}

TEST(Scopes, AreNeverTheOpsThatAFusedStepNamesItsNodesUnder) {
  Profile profile;
  profile.nodes = {
      {.name = "a/norm#2", .fused = {{.name = "b/norm"}}},
      {.name = "loss/gradient", .phase = Phase::backward, .fused = {{.name = "loss"}}},
      {.name = "b/norm/sums", .phase = Phase::backward, .forward = 0},
      {.name = "b/norm/sums/finish#2", .phase = Phase::backward, .forward = 0},
      {.name = "b/norm/sums/stack", .phase = Phase::backward},
      {.name = "by_hand/closure", .phase = Phase::backward},
      {.name = "a/weight/sgd", .phase = Phase::update, .forward = 0},
  };
  EXPECT_THAT(report::scopes_of(profile),
              ElementsAre("a", "", "b", "b", "b", "by_hand", "a/weight"));
}

TEST(Timeline, FindsThePathTheSlackAndTheGaps) {
  const report::Timeline timeline = report::timeline_of(sample_profile());
  EXPECT_THAT(timeline.critical_path, ElementsAre(0, 1, 3, 4));
  EXPECT_EQ(timeline.length.count(), 102);
  EXPECT_EQ(timeline.critical_time.count(), 97);
  EXPECT_EQ(timeline.slack[2].count(), 7);
  EXPECT_EQ(timeline.overlapped.count(), 3);
  EXPECT_EQ(timeline.idle.count(), 1);
  EXPECT_EQ(timeline.between_segments.count(), 3);
  ASSERT_EQ(timeline.gaps.size(), 2U);
  EXPECT_EQ(timeline.gaps[0].before, 2U);
  EXPECT_EQ(timeline.gaps[1].before, 4U);
}

TEST(Timeline, KnowsThatNodesTakeTurnsAloneAndOnTheCpu) {
  Profile profile = sample_profile();
  profile.nodes[2].typical = between(32, 35);
  profile.nodes[3].typical = between(35, 77);
  EXPECT_THAT(report::timeline_of(profile).critical_path, ElementsAre(0, 2, 3, 4));
  profile.device = "cpu";
  EXPECT_THAT(report::timeline_of(profile).critical_path, ElementsAre(0, 1, 2, 3, 4));
  profile.device = "cuda:0";
  profile.step.as_run = {};
  EXPECT_THAT(report::timeline_of(profile).critical_path, ElementsAre(0, 1, 2, 3, 4));
}

// Starts each node as soon as it may, with `delay` added to one, and returns the step's length.
double schedule(Profile& profile, std::size_t late = 0, double delay = 0) {
  Microseconds length{};
  Microseconds segment_start{};
  for (std::size_t index = 0; index < profile.nodes.size(); ++index) {
    NodeProfile& node = profile.nodes[index];
    if (index > 0 && node.segment != profile.nodes[index - 1].segment) segment_start = length;
    Microseconds start = segment_start;
    for (const std::size_t other : node.predecessors) {
      start = std::max(start, profile.nodes[other].typical.end);
    }
    node.typical = {start,
                    start + node.time.alone.median + Microseconds(index == late ? delay : 0)};
    length = std::max(length, node.typical.end);
  }
  return length.count();
}

TEST(Timeline, SlackIsExactlyTheDelayThatTheStepAbsorbs) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Profile profile{.step = timings(1)};
    for (int index = 0; index < 30; ++index) {
      NodeProfile node{.segment = index / 12, .lane = index};
      node.time = timings(static_cast<double>(1 + random() % 9));
      for (int other = node.segment * 12; other < index; ++other) {
        if (random() % 4 == 0) node.predecessors.push_back(other);
      }
      profile.nodes.push_back(node);
    }
    const double length = schedule(profile);
    const report::Timeline timeline = report::timeline_of(profile);
    EXPECT_EQ(timeline.critical_time.count(), length) << "seed " << seed;
    for (std::size_t node = 0; node < profile.nodes.size(); ++node) {
      const double slack = timeline.slack[node].count();
      EXPECT_EQ(schedule(profile, node, slack + 1), length + 1) << seed << ", node " << node;
    }
  }
}

TEST(MemoryUse, FindsThePeakWhatIsLiveThereAndWhatReuseSaved) {
  const Profile profile = sample_profile();
  const report::MemoryUse use = report::memory_use_of(profile);
  EXPECT_THAT(use.live_bytes, ElementsAre(4096, 5120, 5120, 6144, 2048));
  EXPECT_EQ(use.peak_node, 3U);
  EXPECT_THAT(use.live_at_peak, ElementsAre(0, 2));
  EXPECT_EQ(use.saved_bytes, 1024U);

  std::vector<std::pair<double, std::size_t>> levels;
  for (const auto& level : report::memory_over_time(profile, report::timeline_of(profile))) {
    levels.emplace_back(level.from.count(), level.live_bytes);
  }
  const decltype(levels) expected{{0, 4096}, {22, 5120}, {32, 6144}, {77, 2048}, {102, 0}};
  EXPECT_EQ(levels, expected);
}

// A run of 1000 nodes from 20 to 220 us, whose medians are off by `scatter` of their time.
Profile noisy_run(unsigned seed, double scatter, double drift = 0) {
  std::mt19937 random(seed);
  std::normal_distribution<double> error(drift, scatter);
  Profile profile{.device = "cuda:0"};
  double total_us = 0;
  for (int index = 0; index < 1000; ++index) {
    const double median_us = (20 + index * 0.2) * (1 + error(random));
    profile.nodes.push_back({.name = std::to_string(index), .time = timings(median_us)});
    total_us += median_us;
  }
  profile.step = timings(total_us);
  return profile;
}

void stretch(Timings& time, double factor) {
  time = timings(time.alone.median.count() * factor);
}

TEST(Diff, RaisesNothingOnUnchangedRunsThatDifferByMoreThanTheirSpread) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    for (const double scatter : {0.005, 0.03}) {
      const report::Diff diff =
          report::compare(noisy_run(seed, scatter), noisy_run(seed + 100, scatter, 0.01));
      EXPECT_THAT(names_of(diff.changed), IsEmpty()) << "seed " << seed << ", " << scatter;
      EXPECT_FALSE(diff.regressed(0));
    }
  }
}

TEST(Diff, NamesTheOneNodeThatIsATenthSlower) {
  const Profile before = noisy_run(1, 0.005);
  Profile after = noisy_run(2, 0.005);
  stretch(after.nodes[400].time, 1.1);
  const report::Diff diff = report::compare(before, after);
  EXPECT_THAT(names_of(diff.changed), ElementsAre("400"));
  EXPECT_TRUE(diff.regressed(5));
  EXPECT_FALSE(diff.regressed(15));
  EXPECT_THAT(to_table(diff, 5, 100), HasSubstr("Regression above 5% in 1 node."));

  const report::Diff reverse = report::compare(noisy_run(2, 0.005, 0.5), before);
  EXPECT_EQ(reverse.changed.size(), 1000U) << "a change to all nodes must not pass for drift";
  EXPECT_FALSE(reverse.regressed(0));
}

TEST(Diff, AsksForMoreOfANodeThatIsShortErraticOrSeldomTimed) {
  const auto is_raised = [](const Timing& before, double after_us) {
    Profile old_run = sample_profile();
    old_run.nodes[0].time.alone = before;
    Profile new_run = old_run;
    new_run.nodes[0].time.alone.median = Microseconds(after_us);
    return report::compare(old_run, new_run).regressed(0);
  };
  Timing timing = timings(100).alone;
  EXPECT_TRUE(is_raised(timing, 115));
  EXPECT_FALSE(is_raised(timings(1).alone, 1.15));
  timing.calls = 2;
  EXPECT_FALSE(is_raised(timing, 115));
  timing.calls = 70;
  timing.spread = Microseconds(40);
  EXPECT_FALSE(is_raised(timing, 115));
}

TEST(Diff, ShortNodesThatJitterHideNeitherALongNodeNorTheStep) {
  Profile before{.step = timings(1000)};
  for (int index = 0; index < 100; ++index) {
    before.nodes.push_back({.name = std::to_string(index), .time = timings(index < 99 ? 6 : 60)});
  }
  Profile after = before;
  for (int index = 0; index < 99; ++index) after.nodes[index].time = timings(5 + index * 0.02);
  after.nodes[7].time = timings(8.5);
  stretch(after.nodes[99].time, 1.1);
  stretch(after.step, 1.08);
  const report::Diff diff = report::compare(before, after);
  EXPECT_THAT(names_of(diff.changed), ElementsAre("99"));
  EXPECT_TRUE(diff.step.is_real());
}

TEST(Diff, MatchesByNameAndWarnsOfWhatIsNotAlike) {
  const Profile before = sample_profile();
  Profile after = sample_profile();
  std::swap(after.nodes[1], after.nodes[2]);
  after.nodes[4].name = "adamw";
  EXPECT_THAT(report::compare(before, after).warnings, IsEmpty());
  after.device_name = "Another GPU";
  after.inputs = "float32[4, 3]";
  const report::Diff diff = report::compare(before, after);
  EXPECT_THAT(names_of(diff.changed), IsEmpty());
  EXPECT_THAT(names_of(diff.added), ElementsAre("adamw"));
  EXPECT_THAT(names_of(diff.removed), ElementsAre("sgd"));
  EXPECT_THAT(diff.warnings, ElementsAre(HasSubstr("Another GPU"), HasSubstr("float32[4, 3]")));
}

TEST(Diff, WarnsOfOtherFusedOpsAndSaysNothingOfAnArenaThatReadsTheSame) {
  Profile before = sample_profile();
  before.memory.arena_bytes = std::size_t{1} << 30U;
  Profile after = before;
  after.memory.arena_bytes += 256;
  after.nodes[1].fused = {{.name = "add"}};
  const report::Diff diff = report::compare(before, after);
  EXPECT_THAT(diff.warnings,
              ElementsAre(R"(the fused ops differ in 1 node, first in "block/norm")"));
  EXPECT_THAT(report::to_table(diff, 0, 100), testing::Not(HasSubstr("arena")));
}

TEST(Diff, NeverComparesOneViewWithTheOther) {
  Profile before = sample_profile();
  Profile after = sample_profile();
  after.step.alone = {};
  EXPECT_THAT(names_of(report::compare(before, after).changed), IsEmpty());
  before.step.as_run = {};
  EXPECT_THAT([&] { (void)report::compare(before, after); },
              fails_with<InvalidArgument>("no view"));
}

}  // namespace
}  // namespace reprise::test
