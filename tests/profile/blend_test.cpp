#include "profile/blend.h"

#include <gmock/gmock.h>

#include "report/timeline.h"
#include "report/validation.h"
#include "tests/report/sample.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Its first node is five times as long, and its last has another name.
Profile other_plan() {
  Profile profile = sample_profile();
  profile.inputs = "float32[10, 3]";
  profile.step = timings(131);
  profile.nodes.front().time = timings(100);
  profile.nodes.front().flops *= 5;
  profile.nodes.back().name = "padding";
  return profile;
}

TEST(Blend, WeighsNodesByNameSoThatTheyStillAddUp) {
  profile::Blend blend;
  blend.add(other_plan(), 1);
  blend.add(sample_profile(), 3);
  const Profile mean = blend.mean(Microseconds(0));
  report::validate(mean);

  ASSERT_EQ(mean.nodes.size(), 6U);
  EXPECT_DOUBLE_EQ(mean.nodes[0].time.alone.median.count(), 40);
  EXPECT_DOUBLE_EQ(mean.nodes[0].flops, 2e9);
  EXPECT_EQ(mean.nodes[0].time.alone.calls, 140U);
  EXPECT_EQ(mean.nodes[5].name, "padding");
  EXPECT_EQ(3 * mean.nodes[5].time.alone.median, mean.nodes[4].time.alone.median);
  Microseconds sum{};
  for (const NodeProfile& node : mean.nodes) sum += node.time.alone.median;
  EXPECT_DOUBLE_EQ(sum.count(), 120);
  EXPECT_DOUBLE_EQ(mean.step.alone.median.count(), 71);
  EXPECT_EQ(mean.inputs, "float32[2, 3] and 1 other plan");
  EXPECT_THAT(mean.notes, ElementsAre("A note.", HasSubstr("2 plans")));
  EXPECT_EQ(report::timeline_of(mean).critical_time,
            report::timeline_of(sample_profile()).critical_time);
}

TEST(Blend, TakesTheMarksCostOffANodeOnlyAsOftenAsItRan) {
  profile::Blend blend;
  blend.add(other_plan(), 1);
  blend.add(sample_profile(), 3);
  const Profile with_marks = blend.mean(Microseconds(0));
  const Profile mean = blend.mean(Microseconds(1));
  EXPECT_DOUBLE_EQ(mean.nodes[0].time.alone.median.count(), 39);
  EXPECT_DOUBLE_EQ(mean.nodes[0].time.as_run.median.count(), 80);
  EXPECT_DOUBLE_EQ(
      (with_marks.nodes[5].time.alone.median - mean.nodes[5].time.alone.median).count(), 0.25);
}

TEST(Blend, LetsAPlanWithOneViewCountInBoth) {
  Profile once = other_plan();
  once.step.as_run = {};
  for (NodeProfile& node : once.nodes) node.time.as_run = {};
  profile::Blend blend;
  blend.add(once, 1);
  EXPECT_EQ(blend.mean({}).step.as_run.median.count(), 0);

  blend.add(sample_profile(), 1);
  const Timing timing = blend.mean({}).nodes[0].time.as_run;
  EXPECT_DOUBLE_EQ(timing.median.count(), (100 + 40) / 2.0);
  EXPECT_EQ(timing.calls, 60U);
}

}  // namespace
}  // namespace reprise::test
