#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <filesystem>
#include <list>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/programs/data_folder.h"
#include "tests/programs/process.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;
using Words = std::vector<std::string>;

Process train(const std::string& device, const ScratchFolder& data, Words arguments = {},
              const ProcessOptions& options = {}) {
  arguments.insert(arguments.begin(), {"--device", device, "--data", data.path().string(),
                                       "--epochs", "3", "--batch", "16"});
  return {"train-fashion", std::move(arguments), options};
}

std::vector<double> losses(const std::string& output) {
  return numbers_after("train loss: ", output);
}

std::vector<double> accuracies(const std::string& output) {
  return numbers_after("test accuracy: ", output);
}

// Runs that should each end with one status, print no result, and name a cause.
class Refusals {
 public:
  explicit Refusals(int status) : status_(status) {}

  void add(const std::string& program, const Words& arguments, Words causes,
           const ProcessOptions& options = {}) {
    processes_.emplace_back(program, arguments, options);
    causes_.push_back(std::move(causes));
  }

  void check() {
    auto causes = causes_.begin();
    for (Process& process : processes_) {
      const Outcome outcome = process.finish();
      EXPECT_EQ(outcome.status, status_) << outcome;
      EXPECT_EQ(outcome.out, "");
      for (const std::string& cause : *causes++) EXPECT_THAT(outcome.err, HasSubstr(cause));
    }
  }

 private:
  int status_;
  std::list<Process> processes_;
  std::vector<Words> causes_;
};

REPRISE_ON_EACH_DEVICE(TrainFashion);

TEST_P(TrainFashion, EagerAndReplayedStepsGiveTheSameLosses) {
  const DataFolder data(50);
  Process replayed_run = train(GetParam(), data);
  Process eager_run = train(GetParam(), data, {"--eager"});
  const std::string replayed = replayed_run.output();
  const std::string eager = eager_run.output();
  ASSERT_THAT(losses(replayed), SizeIs(3));
  EXPECT_LT(losses(replayed).back(), losses(replayed).front());
  EXPECT_EQ(losses(eager), losses(replayed));
  EXPECT_EQ(accuracies(eager), accuracies(replayed));
  EXPECT_THAT(replayed, HasSubstr("median us"));
  EXPECT_THAT(eager, Not(HasSubstr("median us")));
}

// These cases are not named ".../cuda", which keeps their many steps away from compute-sanitizer.
using WholeRuns = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Backends, WholeRuns, testing::Values("cpu", "cuda"),
                         [](const auto& run) { return "on_" + run.param; });

TEST_P(WholeRuns, TheMlpReaches87PercentOnFashionMnist) {
  Process run("train-fashion", {"--device", GetParam(), "--epochs", "3"});
  const std::string output = run.output();
  ASSERT_THAT(accuracies(output), SizeIs(3)) << output;
  EXPECT_GE(accuracies(output).back(), 0.87) << output;
  EXPECT_THAT(output, HasSubstr("on " + GetParam()));
  EXPECT_THAT(output, HasSubstr("60000 images"));
  EXPECT_THAT(output, ContainsRegex("\ntest accuracy: 0\\.[0-9]{4}\n"));
  EXPECT_THAT(output, AllOf(ContainsRegex("total +forward"), ContainsRegex("total +backward"),
                            ContainsRegex("total +update")));
}

TEST_P(WholeRuns, ShortLastBatchesCount) {
  // Only the last three test images, which make a batch of their own, are labelled wrongly.
  const DataFolder data(190, 1003);
  write_file(data / kTestLabels, idx_file({1003}, cycling_labels(1000) + "\x09\x09\x09"));
  Process spoiled_run = train(GetParam(), data, {"--batch", "100", "--epochs", "20"});
  const DataFolder clean(190, 1003);
  Process clean_run = train(GetParam(), clean, {"--batch", "100", "--epochs", "20"});

  const std::string spoiled = spoiled_run.output();
  ASSERT_THAT(losses(spoiled), SizeIs(20));
  // An untrained network guesses. Without the batch of 90, the mean over 190 would be half this.
  EXPECT_NEAR(losses(spoiled).front(), std::log(10), 0.2);
  EXPECT_EQ(accuracies(spoiled).back(), 0.997);
  EXPECT_THAT(accuracies(clean_run.output()), testing::Contains(1.0));
}

TEST_P(WholeRuns, OnlyTheSeedChangesTheResult) {
  const DataFolder plain;
  const DataFolder packed;
  for (const std::string_view name : {kTrainImages, kTrainLabels, kTestImages}) packed.gzip(name);
  fs::rename(packed / kTestLabels, packed / "t10k-labels.idx1-ubyte");
  Process first_run = train(GetParam(), plain, {"--seed", "10"});
  Process packed_run = train(GetParam(), packed, {"--seed", "010"});
  Process other_run = train(GetParam(), plain, {"--seed", "18446744073709551615"});

  const std::string first = first_run.output();
  const std::string from_packed = packed_run.output();
  ASSERT_THAT(losses(first), SizeIs(3));
  EXPECT_EQ(losses(from_packed), losses(first));
  EXPECT_EQ(accuracies(from_packed), accuracies(first));
  EXPECT_NE(losses(other_run.output()), losses(first));
}

TEST_P(WholeRuns, TheProfileIsOfAFullBatchAndInItsFormat) {
  const DataFolder data(50);
  const fs::path path = data / "my profile.json";
  Process run = train(GetParam(), data, {"--batch", "49", "--profile", path.string()});
  const std::string output = run.output();

  const json profile = json::parse(read_file(path));
  EXPECT_EQ(profile.at("format"), "reprise-profile");
  EXPECT_EQ(profile.at("version"), 1);
  EXPECT_EQ(profile.at("device"), on_gpu() ? "cuda:0" : "cpu");
  EXPECT_EQ(profile.at("inputs"), "uint8[49, 1, 4, 4], int32[49]");
  EXPECT_EQ(profile.at("steps"), 3);
  EXPECT_GT(profile.at("step_us"), 0);
  std::set<std::string> phases;
  for (const json& node : profile.at("nodes")) {
    EXPECT_THAT(output, HasSubstr(node.at("name").get<std::string>()));
    EXPECT_NE(node.at("op"), "");
    EXPECT_GT(node.at("median_us"), 0) << node;
    phases.insert(node.at("phase").get<std::string>());
  }
  EXPECT_THAT(phases, ElementsAre("backward", "forward", "update"));
}

TEST_P(WholeRuns, TheBenchPrintsOneLineWithThePeersKeys) {
  Process run("reprise-bench", {"mlp", "--device", GetParam(), "--profile"});
  const Outcome outcome = run.finish();
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.out.find('\n'), outcome.out.size() - 1);
  EXPECT_THAT(outcome.err, HasSubstr("median us"));

  json result = json::parse(outcome.out);
  const auto take = [&](const char* key) {
    json value = result.at(key);
    result.erase(key);
    return value;
  };
  EXPECT_EQ(take("workload"), "mlp");
  EXPECT_EQ(take("peer"), "reprise");
  EXPECT_GT(take("step_ms"), 0);
  EXPECT_GE(take("spread"), 0);
  EXPECT_GE(take("first_step_s"), 0);
  EXPECT_GT(take("profiled_step_ms"), 0);
  EXPECT_GT(take("nodes"), 10);
  EXPECT_GE(take("arena_mib"), take("live_peak_mib"));
  EXPECT_EQ(take("carried_mib"), 0) << "its weights are not cast";
  if (on_gpu()) {
    const json allocated = take("peak_allocated_mib");
    EXPECT_GE(allocated, 5) << "the weights and their momentum alone take that";
    EXPECT_GE(take("peak_reserved_mib"), allocated);
  }
  EXPECT_EQ(result, json::object());
}

TEST_P(WholeRuns, AResumedResNetEndsAsAnUnbrokenOne) {
  const DataFolder data(20);
  const fs::path unbroken = data / "unbroken.safetensors";
  const fs::path resumed = data / "resumed.safetensors";
  const auto run = [&](const fs::path& file) {
    return train(GetParam(), data, {"--model", "resnet18", "--checkpoint", file.string()});
  };
  // A save replaces the file, so a second name for the first one is what a crash would have left.
  Process first = run(unbroken);
  for (int tries = 0; tries < 100'000 && !fs::exists(unbroken); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  fs::create_hard_link(unbroken, resumed);
  const std::string whole = first.output();
  Process second = run(resumed);
  const std::string rest = second.output();
  EXPECT_THAT(rest, HasSubstr("Resuming after epoch"));
  EXPECT_THAT(losses(rest), testing::IsSubsetOf(losses(whole)));
  EXPECT_TRUE(read_file(resumed) == read_file(unbroken));

  Process finished = run(resumed);
  Refusals refusals(1);
  refusals.add(
      "train-fashion",
      {"--device", "cpu", "--data", data.path().string(), "--checkpoint", resumed.string()},
      {"fc1.weight"});
  EXPECT_THAT(accuracies(finished.output()), ElementsAre(accuracies(whole).back()));
  refusals.check();
}

TEST_P(WholeRuns, TheGptLearnsAFileAndPrintsItSafely) {
  const ScratchFolder folder;
  write_file(folder / "text", "ab\x1b\xff\nab\x1b\xff\nab\x1b\xff\n");
  Process run("train-gpt", {"--device", GetParam(), "--text", (folder / "text").string(), "--steps",
                            "100", "--sample", "9"});
  EXPECT_THAT(run.output(),
              AllOf(HasSubstr("step 1/100 loss: 5."), HasSubstr("step 100/100 loss: 0.0"),
                    HasSubstr("sample:\nab\\x1b\\xff\nab\\x1b\\xff\n")));
}

TEST(Programs, ATextThatCannotServeIsNamed) {
  const ScratchFolder folder;
  write_file(folder / "short", "a");
  Refusals refusals(1);
  refusals.add("train-gpt", {"--text", (folder / "short").string()}, {"short", "two bytes"});
  refusals.add("train-gpt", {"--text", (folder / "absent").string()}, {"absent", "No such file"});
  refusals.add("train-gpt", {"--text", folder.path().string()}, {"directory"});
  refusals.check();
}

TEST(Programs, EveryWorkloadIsPlannedWithoutAGpu) {
  for (const char* const name : {"mlp", "lstm", "resnet18", "resnet50", "gpt-small", "gpt2"}) {
    Process run("reprise-bench", {name, "--plan-only"}, {.environment = {"CUDA_VISIBLE_DEVICES="}});
    const json figures = json::parse(run.output());
    EXPECT_GT(figures.at("nodes"), 10) << name;
    EXPECT_GT(figures.at("live_peak_mib"), 1) << name;
    EXPECT_GE(figures.at("arena_mib"), figures.at("live_peak_mib")) << name;
    EXPECT_GT(figures.at("plan_s"), 0) << name;
  }
}

TEST(Programs, NoOutputTakesThePlaceOfTheCheckpointOrTheData) {
  const DataFolder data;
  const fs::path file = data / "run.safetensors";
  fs::create_symlink("run.safetensors", data / "link");
  fs::create_directory_symlink(data.path(), data / "folder");
  const std::string labels = read_file(data / kTestLabels);
  Refusals refusals(2);
  const auto add = [&](const fs::path& profile, const std::string& cause) {
    refusals.add("train-fashion",
                 {"--device", "cpu", "--data", data.path().string(), "--checkpoint", file.string(),
                  "--profile", profile.string()},
                 {"--profile", cause});
  };
  add(data / "./run.safetensors", "--checkpoint");
  add(data / "link", "--checkpoint");
  add(data / "folder/run.safetensors", "--checkpoint");
  add(data / "folder" / kTestLabels, "data file");
  add(data / (std::string(kTestLabels) + ".gz"), "data file");
  refusals.check();
  EXPECT_FALSE(fs::exists(file));
  EXPECT_EQ(read_file(data / kTestLabels), labels);
}

TEST(Programs, ARunThatIsResumedWithALargerBatchGoesOnLearning) {
  const DataFolder data(50);
  const std::string file = (data / "run.safetensors").string();
  (void)train("cpu", data, {"--checkpoint", file, "--epochs", "1", "--batch", "5"}).output();
  const std::vector<double> resumed =
      losses(train("cpu", data, {"--checkpoint", file, "--epochs", "4", "--batch", "50"}).output());
  ASSERT_THAT(resumed, SizeIs(3));
  EXPECT_LT(resumed[2], resumed[0] - 0.01);
}

TEST(Programs, AnyBatchSizeTrains) {
  const DataFolder data(50);
  const DataFolder single(1, 1);
  Process smallest = train("cpu", data, {"--batch", "1"});
  Process largest = train("cpu", data, {"--batch", "9223372036854775807"});
  Process one_step = train("cpu", single, {"--epochs", "1"});
  EXPECT_THAT(losses(smallest.output()), SizeIs(3));
  EXPECT_THAT(largest.output(), HasSubstr("50 images in batches of 50\n"));
  EXPECT_THAT(one_step.output(), HasSubstr("median us"));
}

TEST(Programs, BadDataIsNamed) {
  Refusals refusals(1);
  const auto expect_refused = [&](const fs::path& folder, Words causes) {
    refusals.add("train-fashion", {"--device", "cpu", "--data", folder.string()},
                 std::move(causes));
  };
  std::list<DataFolder> folders;
  const auto with_file = [&](std::string_view name, const std::string& bytes) {
    write_file(folders.emplace_back() / name, bytes);
    return folders.back().path();
  };

  const DataFolder data;
  expect_refused(data / "absent", {"absent", "does not exist"});
  expect_refused(data / kTestLabels, {"t10k-labels", "not a folder"});
  expect_refused(data / std::string(300, 'x'), {"the data folder", "too long"});
  fs::remove(folders.emplace_back() / kTestImages);
  expect_refused(folders.back().path(), {"has no file t10k-images-idx3-ubyte"});

  expect_refused(with_file(kTrainImages, read_file(data / kTrainImages).substr(0, 100)),
                 {"train-images", "cut off"});
  folders.emplace_back().gzip(kTrainImages);
  fs::resize_file(folders.back() / "train-images-idx3-ubyte.gz", 100);
  expect_refused(folders.back().path(), {"train-images-idx3-ubyte.gz", "cut off"});
  expect_refused(with_file(kTestImages, "<html>Not found"), {"t10k-images", "not an IDX file"});

  expect_refused(with_file(kTrainLabels, idx_file({49}, cycling_labels(49))),
                 {"50 images", "49 labels"});
  expect_refused(with_file(kTestLabels, idx_file({20}, cycling_labels(19) + "\x0a")),
                 {"label 19", "t10k-labels", "is 10"});
  expect_refused(with_file(kTrainImages, read_file(data / kTrainLabels)), {"train-images", "[50]"});
  expect_refused(with_file(kTestImages, idx_file({0, 4, 4}, "")), {"t10k-images", "[0, 4, 4]"});
  expect_refused(with_file(kTestImages, idx_file({20, 2, 8}, std::string(320, 'x'))),
                 {"4 x 4", "2 x 8"});
  refusals.check();
}

TEST(Programs, BadFlagsAreNamed) {
  const ScratchFolder folder;
  const std::string profile = (folder / "profile.json").string();
  const std::vector<std::pair<Words, Words>> cases{
      {{"--epoch", "1"}, {"--epoch"}},
      {{"--epochs", "0"}, {"--epochs", "\"0\""}},
      {{"--epochs", "1\x1b"}, {"--epochs", R"("1\x1b")"}},
      {{"--batch", "1e3"}, {"--batch", "\"1e3\""}},
      {{"--batch", "9223372036854775808"}, {"--batch", "whole number"}},
      {{"--seed", "-1"}, {"--seed", "\"-1\""}},
      {{"--data", ""}, {"--data", "empty"}},
      {{"--profile", ""}, {"--profile", "empty"}},
      {{"--model", "cnn"}, {"cnn", "mlp"}},
      {{"--eager", "--profile", profile}, {"--eager", "--profile"}},
      {{"--profile", folder.path().string()}, {"--profile", "is a folder"}},
      {{"--profile", profile + "/inner.json"}, {"--profile", "No such file"}},
      {{"--profile", profile + std::string(300, 'x')}, {"--profile", "too long"}}};
  Refusals refusals(2);
  for (const auto& [arguments, causes] : cases) refusals.add("train-fashion", arguments, causes);
  refusals.add("reprise-bench", {}, {"workload"});
  refusals.add("reprise-bench", {"gpt9"}, {"gpt9", "mlp"});
  refusals.check();
}

TEST(Programs, AMissingGpuIsNamedAndAutoTakesTheCpu) {
  const DataFolder data;
  const ProcessOptions no_gpu{.environment = {"CUDA_VISIBLE_DEVICES="}};
  Process automatic = train("auto", data, {}, no_gpu);
  Refusals refusals(1);
  refusals.add("train-fashion", {"--device", "cuda"}, {"cuda:0 is not available: "}, no_gpu);
  refusals.add("reprise-bench", {"mlp", "--device", "cuda"}, {"cuda:0 is not available: "}, no_gpu);
  refusals.add("train-fashion", {"--device", "gpu"}, {"\"gpu\" names no device"});
  refusals.check();
  EXPECT_THAT(automatic.output(), HasSubstr("on cpu"));
}

TEST(Programs, AProfileSentToRedirectedOutputFollowsWhatIsThere) {
  const DataFolder data;
  Process run = train("cpu", data, {"--profile", "/dev/stdout"});
  EXPECT_THAT(run.output(), ContainsRegex("^Training.*median us.*reprise-profile"));
}

TEST(Programs, OutputThatIsLostIsAFailure) {
  const DataFolder data;
  const ProcessOptions full_disk{.output = "/dev/full"};
  Refusals refusals(1);
  refusals.add("train-fashion", {"--device", "cpu", "--data", data.path().string()},
               {"standard output"}, full_disk);
  refusals.add("reprise-bench", {"mlp", "--device", "cpu"}, {"standard output"}, full_disk);
  refusals.check();
}

}  // namespace
}  // namespace reprise::test
