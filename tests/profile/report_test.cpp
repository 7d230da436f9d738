#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <numeric>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "profile/statistics.h"
#include "reprise/error.h"
#include "reprise/profile.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using nlohmann::json;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

// The view as run takes twice as long, so a figure from the wrong view shows.
Timings timings(double median_us) {
  const Microseconds median(median_us);
  return {.alone = {.calls = 7, .median = median, .p95 = median * 1.5},
          .as_run = {.calls = 6, .median = median * 2, .p95 = median * 3}};
}

Profile sample_profile() {
  return {
      .device = "cuda:0",
      .device_name = "Some GPU",
      .inputs = "float32[2, 3]",
      .steps = 13,
      .step = timings(120),
      .launch_gap = Microseconds(0.75),
      .nodes = {
          {.name = "fc/matmul", .op = "matmul", .fused = {{.name = "relu"}}, .time = timings(10)},
          {.name = "loss", .op = "cross_entropy", .time = timings(20)},
          {.name = "fc/grad", .op = "matmul", .phase = Phase::backward, .time = timings(45)},
          {.name = "sgd", .op = "sgd", .phase = Phase::update, .time = timings(25)}}};
}

// Each line with its runs of spaces made single.
std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) {
    std::erase_if(line, [previous = '\0'](char next) mutable {
      return std::exchange(previous, next) == ' ' && next == ' ';
    });
    lines.push_back(line);
  }
  return lines;
}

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

TEST(Table, HasARowForEachNodeAndATotalForEachPhase) {
  EXPECT_EQ(sample_profile().table(),
            "Nodes timed alone on cuda:0 (Some GPU), for float32[2, 3]\n"
            "name              phase     calls  median us  p95 us   share\n"
            "fc/matmul + relu  forward       7      10.00   15.00   10.0%\n"
            "loss              forward       7      20.00   30.00   20.0%\n"
            "fc/grad           backward      7      45.00   67.50   45.0%\n"
            "sgd               update        7      25.00   37.50   25.0%\n"
            "\n"
            "total             forward              30.00           30.0%\n"
            "total             backward             45.00           45.0%\n"
            "total             update               25.00           25.0%\n"
            "total             all                 100.00          100.0%\n"
            "A step as run takes 240.00 us (p95 360.00).\n"
            "A step with every node alone takes 120.00 us (p95 180.00).\n"
            "Each node's time includes a launch gap of about 0.75 us.\n");
}

TEST(Table, ShowsTheViewThatIsAskedFor) {
  const std::vector<std::string> lines = lines_of(sample_profile().table(View::as_run));
  EXPECT_THAT(lines.front(), HasSubstr("timed as run"));
  EXPECT_THAT(lines, Contains("loss forward 6 40.00 60.00 20.0%"));
  EXPECT_THAT(lines, Contains("total all 200.00 100.0%"));
}

TEST(Table, SaysSoIfItsViewWasNotTimed) {
  Profile profile = sample_profile();
  profile.step.as_run = {};
  EXPECT_THAT(profile.table(View::as_run), HasSubstr("No step was timed in this view"));
  EXPECT_THAT(profile.table(View::alone), Not(HasSubstr("as run")));
}

TEST(Table, KeepsAnAwkwardNameOnItsLine) {
  Profile profile = sample_profile();
  profile.nodes[1].name = "a\nb\x1b[2J\xff{}";
  profile.nodes[0].fused = {{.name = "c\rd"}};
  const std::vector<std::string> lines = lines_of(profile.table());
  EXPECT_EQ(lines.size(), lines_of(sample_profile().table()).size());
  EXPECT_THAT(lines, Contains(R"(a\nb\x1b[2J\xff{} forward 7 20.00 30.00 20.0%)"));
  EXPECT_THAT(lines, Contains(HasSubstr(R"(fc/matmul + c\rd)")));
}

TEST(Json, HasTheKeysOfItsFormat) {
  const json document = json::parse(sample_profile().json());
  EXPECT_EQ(document.at("format"), "reprise-profile");
  EXPECT_EQ(document.at("version"), 1);
  EXPECT_EQ(document.at("device"), "cuda:0");
  EXPECT_EQ(document.at("steps"), 13);
  EXPECT_EQ(document.at("step_us"), 240);
  EXPECT_EQ(document.at("launch_gap_us"), 0.75);
  ASSERT_EQ(document.at("nodes").size(), 4U);

  const json& node = document.at("nodes").at(2);
  EXPECT_EQ(node.at("name"), "fc/grad");
  EXPECT_EQ(node.at("op"), "matmul");
  EXPECT_EQ(node.at("phase"), "backward");
  EXPECT_EQ(node.at("median_us"), 45);
  EXPECT_EQ(node.at("views").at("as_run"),
            json::parse(R"({"calls": 6, "median_us": 90, "p95_us": 135, "spread_us": 0})"));
  EXPECT_EQ(node.at("fused"), json::array());
  EXPECT_EQ(document.at("nodes").at(0).at("fused"), json::array({"relu"}));
}

TEST(Json, FallsBackOnTheOnlyViewThatWasTimed) {
  Profile as_run_only = sample_profile();
  as_run_only.step.alone = {};
  EXPECT_EQ(json::parse(as_run_only.json()).at("nodes").at(0).at("median_us"), 20);
  Profile alone_only = sample_profile();
  alone_only.step.as_run = {};
  EXPECT_EQ(json::parse(alone_only.json()).at("step_us"), 120);
}

TEST(Json, NamesStayText) {
  const auto round_trip = [](const std::string& name) {
    const Profile profile{.nodes = {{.name = name}}};
    return json::parse(profile.json()).at("nodes").at(0).at("name").get<std::string>();
  };
  for (const std::string& name : std::vector<std::string>{
           R"(", "op": "\)", "two\r\nlines\t", "层/слой/طبقة/🙂", std::string("a\0b", 3), ""}) {
    EXPECT_EQ(round_trip(name), name);
  }
  EXPECT_EQ(round_trip("bad\xff/cut\xe5\xb1"), "bad\uFFFD/cut\uFFFD");
}

TEST(Json, IsSavedOrTheErrorNamesThePath) {
  const ScratchFolder folder;
  const Profile profile = sample_profile();
  profile.save(folder / "profile.json");
  EXPECT_EQ(read_file(folder / "profile.json"), profile.json());
  EXPECT_THAT([&] { profile.save(folder / "absent/profile.json"); },
              fails_with<FileError>("absent/profile.json", "No such file"));
}

}  // namespace
}  // namespace reprise::test
