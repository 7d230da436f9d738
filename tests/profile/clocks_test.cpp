#include <dlfcn.h>
#include <gmock/gmock.h>

#include <chrono>
#include <vector>

#include "reprise/ops.h"
#include "reprise/profiler.h"
#include "tests/support/each_device.h"
#include "timing/clock_watch.h"

namespace reprise::test {
namespace {

using runtime::ClockWatch;
using testing::ElementsAre;
using testing::IsEmpty;

TEST(Clocks, TheNotesHaveTheirRangeAndEachCauseOfThrottling) {
  const std::vector<backend::ClockReading> readings{
      {1980, 1980, 2619, {}},
      {1410, 1980, 2619, {"its power limit", "its temperature"}},
      {1755, 1980, 2619, {"its power limit"}}};
  ClockWatch watch([&, next = std::size_t{0}]() mutable { return readings.at(next++); });
  for (const int milliseconds : {0, 1, 99, 100, 150, 500}) {
    watch.read(ClockWatch::Time(std::chrono::milliseconds(milliseconds)));
  }
  EXPECT_THAT(
      watch.notes(),
      ElementsAre(
          "The GPU's clock was 1410 to 1980 of at most 1980 MHz, and its memory's 2619 MHz.",
          "The GPU was throttled by its power limit in 2 of 3 readings.",
          "The GPU was throttled by its temperature in 1 of 3 readings."));
}

TEST(Clocks, WithoutAReadingThereIsNoNote) {
  ClockWatch unanswered([] { return std::nullopt; });
  ClockWatch of_cpu(Device::open("cpu").id());
  for (ClockWatch* const watch : {&unanswered, &of_cpu}) {
    watch->read();
    EXPECT_THAT(watch->notes(), IsEmpty());
  }
}

using GpuClocks = OnGpu;

TEST_F(GpuClocks, AProfileNotesThem) {
  if (dlopen("libnvidia-ml.so.1", RTLD_NOW) == nullptr) GTEST_SKIP() << "NVML is not installed";
  const Device device = Device::open("cuda");
  Program program = device.record([](const Tensor& x) { return exp(x); });
  const Profiler profiler(program, {.warm_up = 0});
  program(device.zeros({8}));
  EXPECT_THAT(profiler.report().notes,
              testing::Contains(testing::ContainsRegex("clock was [1-9][0-9]+ of at most [1-9]")));
}

}  // namespace
}  // namespace reprise::test
