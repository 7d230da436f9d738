#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "reprise/profile.h"
#include "tests/programs/process.h"
#include "tests/report/sample.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using Arguments = std::vector<std::string>;

class Tool : public testing::Test {
 protected:
  void SetUp() override {
    profile_.save(path_);
    Profile slower = profile_;
    slower.nodes[3].time = timings(54);
    slower.inputs = "float32[9]";
    slower.save(slower_path_);
  }

  static Outcome run(Arguments arguments, const ProcessOptions& options = {{"COLUMNS="}}) {
    return Process("reprise", std::move(arguments), options).finish();
  }

  static std::string output_of(Arguments arguments,
                               const ProcessOptions& options = {{"COLUMNS="}}) {
    const Outcome outcome = run(std::move(arguments), options);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(outcome.err, "");
    return outcome.out;
  }

  ScratchFolder folder_;
  Profile profile_ = sample_profile();
  std::string path_ = folder_ / "old.json";
  std::string slower_path_ = folder_ / "new.json";
};

TEST_F(Tool, ListsTheCpuAndSaysWhyThereIsNoGpu) {
  EXPECT_THAT(output_of({"devices"}, {{"CUDA_VISIBLE_DEVICES="}}),
              AllOf(ContainsRegex("\ncpu .*iB"), HasSubstr("No GPU: ")));
}

TEST_F(Tool, PassesEachOptionOn) {
  EXPECT_EQ(output_of({"report", path_}), profile_.table());
  EXPECT_EQ(output_of({"report", path_}, {{"COLUMNS=60"}}), profile_.render({.columns = 60}));
  EXPECT_EQ(output_of({"report", path_, "--top", "2", "--view", "as-run"}),
            profile_.render({.top = 2, .view = View::as_run}));
  const std::array groupings{"node", "op", "scope", "phase"};
  for (std::size_t index = 0; index < groupings.size(); ++index) {
    EXPECT_EQ(output_of({"report", path_, "--by", groupings.at(index)}),
              profile_.render({.by = kGroupings.at(index)}));
  }
  const std::array formats{"table", "csv", "json", "html", "trace", "dot"};
  for (std::size_t index = 0; index < formats.size(); ++index) {
    EXPECT_TRUE(output_of({"report", path_, "--format", formats.at(index)}) ==
                profile_.render({.format = kFormats.at(index)}))
        << formats.at(index);
  }
}

TEST_F(Tool, WritesAFileInTheFormatOfItsExtensionUnlessTold) {
  const std::string file = folder_ / "out.csv";
  EXPECT_EQ(output_of({"report", path_, "-o", file}), "");
  EXPECT_EQ(read_file(file), profile_.render({.format = ReportFormat::csv}));
  EXPECT_EQ(output_of({"report", path_, "-o", file, "--format", "table"}, {{"COLUMNS=60"}}), "");
  EXPECT_EQ(read_file(file), profile_.table());
}

TEST_F(Tool, DiffExitsWithOneOnlyForARegression) {
  EXPECT_THAT(output_of({"diff", path_, path_}), HasSubstr("No regression."));
  const Outcome slower = run({"diff", path_, slower_path_});
  EXPECT_EQ(slower.status, 1);
  EXPECT_THAT(slower.out, AllOf(ContainsRegex("block/up/linear/matmul .*[+]20.0%"),
                                Not(HasSubstr("block/norm"))));
  EXPECT_THAT(slower.err, HasSubstr("warning: the inputs differ"));
  EXPECT_EQ(run({"diff", path_, slower_path_, "--fail-above", "19.5"}).status, 1);
  EXPECT_EQ(run({"diff", path_, slower_path_, "--fail-above", "21%"}).status, 0);
  EXPECT_EQ(run({"diff", slower_path_, path_}).status, 0);
}

TEST_F(Tool, ExitsWithTwoAndTheCauseOnAnError) {
  const std::string link = folder_ / "link.json";
  std::filesystem::create_symlink(path_, link);
  const std::string cut = folder_ / "cut.json";
  write_file(cut, profile_.json().substr(0, 200));
  const std::vector<std::pair<Arguments, std::string>> cases{
      {{}, "report"},
      {{"repot"}, "repot"},
      {{"report"}, "PROFILE"},
      {{"report", folder_ / "absent.json"}, "No such file"},
      {{"report", path_, "--by", "colour"}, "--by"},
      {{"report", path_, "--top", "-1"}, "--top"},
      {{"report", path_, "--format", "trace", "--by", "op"}, "--by is for table, csv and json"},
      {{"report", path_, "--format", "html", "--view", "alone"}, "--view"},
      {{"report", path_, "-o", link}, "would overwrite the profile"},
      {{"report", path_, "-o", folder_ / "absent/out.txt"}, "cannot write"},
      {{"diff", path_, cut}, "cut off"},
      {{"diff", path_, path_, "--fail-above", "nan"}, "not a percentage"}};
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << outcome;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, AllOf(HasSubstr(cause), Not(HasSubstr("reprise: reprise"))));
  }
  EXPECT_EQ(read_file(path_), profile_.json());
}

TEST_F(Tool, AFullDiskIsAnErrorAndAClosedPipeIsNot) {
  const Outcome full = run({"report", path_}, {.output = "/dev/full"});
  EXPECT_EQ(full.status, 2);
  EXPECT_THAT(full.err, HasSubstr("No space left"));

  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  // The page is larger than a pipe holds, so the tool is still writing when the pipe closes.
  Process process("reprise", {"report", path_, "--format", "html"},
                  {.output = "/dev/fd/" + std::to_string(ends[1])});
  for (const int end : ends) close(end);
  const Outcome closed = process.finish();
  EXPECT_EQ(closed.status, 0);
  EXPECT_EQ(closed.err, "");
}

}  // namespace
}  // namespace reprise::test
