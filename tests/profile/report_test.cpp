#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "profile/statistics.h"

namespace reprise::test {
namespace {

TEST(Percentiles, AreInterpolatedBetweenSortedReadings) {
  const Timing timing = profile::summarize({40, 10, 30, 20}, 9);
  EXPECT_EQ(timing.calls, 9U);
  EXPECT_DOUBLE_EQ(timing.median.count(), 25);
  EXPECT_DOUBLE_EQ(timing.p95.count(), 38.5);
}

TEST(Percentiles, IgnoreAnOutlier) {
  std::vector<float> readings(101);
  std::iota(readings.rbegin(), readings.rend(), 0.0F);
  readings.front() = 1e9F;
  const Timing timing = profile::summarize(readings, readings.size());
  EXPECT_DOUBLE_EQ(timing.median.count(), 50);
  EXPECT_DOUBLE_EQ(timing.p95.count(), 95);
}

TEST(Percentiles, OfOneReadingAreThatReadingAndOfNoneAreZero) {
  EXPECT_EQ(profile::summarize({3}, 1).median.count(), 3);
  EXPECT_EQ(profile::summarize({3}, 1).p95.count(), 3);
  EXPECT_EQ(profile::summarize({}, 0).p95.count(), 0);
}

}  // namespace
}  // namespace reprise::test
