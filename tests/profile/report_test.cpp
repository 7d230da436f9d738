#include <gmock/gmock.h>

#include <numeric>
#include <string>
#include <vector>

#include "base/slow_path.h"
#include "profile/statistics.h"
#include "reprise/reprise.h"
#include "tests/support/each_device.h"
#include "tests/support/scratch_folder.h"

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

REPRISE_ON_EACH_DEVICE(MeasuredProfile);

TEST_P(MeasuredProfile, ReadsBackAndRendersInEveryFormat) {
  const Device device = open();
  Program step = device.record([&device](const Tensor& x) {
    const Scope scope("block");
    const Tensor sum = relu(matmul(x, x)) + tanh(x);
    device.exec("on the host", {.reads = {sum}, .writes = {x}}, [](Context&) {});
    return sum + sum;
  });
  const Profiler profiler(step, {.warm_up = 1});
  const Tensor x = device.zeros({64, 64});
  for (int count = 0; count < 8; ++count) {
    step.run({x});
    device.wait();
  }
  const ScratchFolder folder;
  profiler.report().save(folder / "profile.json");
  const Profile profile = Profile::load(folder / "profile.json");
  EXPECT_EQ(profile.json(), read_file(folder / "profile.json"));
  for (const ReportFormat format : {ReportFormat::table, ReportFormat::csv, ReportFormat::json,
                                    ReportFormat::html, ReportFormat::trace, ReportFormat::dot}) {
    EXPECT_NE(profile.render({.format = format}).find("block/on the host"), std::string::npos);
  }
  EXPECT_THAT(profile.table(), testing::HasSubstr("with 3 segments"));
}

TEST_P(MeasuredProfile, NamesTheSlowPathOfAnOpAndOfItsGradientAsThePlanDoes) {
  const Device device = open();
  Program step = device.record([](const Tensor& given) {
    const Tensor x = track_gradient(given);
    Tensor y = matmul(x, x);
    {
      const SlowPath outer("outer");
      {
        const SlowPath inner("no\nkernel");
        y = matmul(y, given);
      }
      y = matmul(y, given);
    }
    const Tensor loss = sum(matmul(y, given));
    return std::vector{loss, gradients(loss, {x}).front()};
  });
  const Tensor x = device.zeros({64, 64});
  EXPECT_THAT(step.plan({x}).text(),
              testing::ContainsRegex("slow path\n +2 +[0-9]+ +matmul#2 +report_test.cpp:[0-9]+ +"
                                     "no.nkernel\n +2 +[0-9]+ +matmul#3 [^\n]* outer\n\n"));
  const Profiler profiler(step, {.warm_up = 0});
  step.run({x});
  device.wait();
  std::vector<std::string> reasons;
  for (const NodeProfile& node : profiler.report().nodes) {
    if (!node.slow_path.empty()) reasons.push_back(node.slow_path);
  }
  EXPECT_THAT(reasons, testing::ElementsAre("no\nkernel", "outer", "outer", "no\nkernel"));
}

TEST_P(MeasuredProfile, KeepsTheSlowPathOfAnOpThatIsFusedIntoAnother) {
  const Device device = open();
  Program step = device.record([](const Tensor& x) {
    const Tensor y = tanh(x);
    const SlowPath path("no kernel");
    return y * y;
  });
  const Profiler profiler(step, {.warm_up = 0});
  step.run({device.zeros({8})});
  device.wait();
  const Profile profile = profiler.report();
  ASSERT_EQ(profile.nodes.size(), 1U);
  EXPECT_EQ(profile.nodes[0].slow_path, "no kernel");
}

}  // namespace
}  // namespace reprise::test
