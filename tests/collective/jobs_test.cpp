// Starts jobs under mpirun: of this program's own cases, and of train-fashion.

#include <gmock/gmock.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "reprise/checkpoint.h"
#include "reprise/profile.h"
#include "tests/programs/data_folder.h"
#include "tests/programs/process.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;
using testing::SizeIs;
using Words = std::vector<std::string>;

std::string path_of(const std::string& program) {
  return fs::canonical("/proc/self/exe").replace_filename(program).string();
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words on_ranks(int count, const Words& command) {
  return Words{"-n", std::to_string(count)} + command;
}

// Open MPI refuses root, and more ranks than cores, unless it is told.
Process launch(const Words& arguments) {
  return {MPI_LAUNCHER,
          arguments,
          {.environment = {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                           "OMPI_MCA_rmaps_base_oversubscribe=1",
                           "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"}}};
}

Process start_alone(const Words& command, const ProcessOptions& options = {}) {
  return {command.front(), {command.begin() + 1, command.end()}, options};
}

struct Reports {
  Outcome job;
  Words of_ranks;
};

// `settings` are a shell's "NAME=value" for the process.
Words with_settings(const std::string& settings, const Words& command) {
  return Words{"sh", "-c", "exec env " + settings + R"( "$@")", "sh"} + command;
}

// Each rank prints into a file of its own, since the launcher mixes their output within lines.
Reports run_own_cases(int ranks, const Words& suites, const std::string& device,
                      const std::string& settings = "") {
  std::string filter = "--gtest_filter=";
  for (const std::string& suite : suites) {
    filter.append("Ranks/").append(suite).append(".*/" + device + ":");
  }
  const ScratchFolder folder;
  const Words into_a_file{"sh", "-c", R"(exec "$@" >"$0/$$")", folder.path().string()};
  const Words cases{path_of("test-collective"), "--gtest_brief=1", "--gtest_color=no", filter};
  Reports reports{
      .job = launch(on_ranks(ranks, with_settings(settings, into_a_file + cases))).finish()};
  for (const fs::directory_entry& file : fs::directory_iterator(folder.path())) {
    reports.of_ranks.push_back(read_file(file.path()));
  }
  return reports;
}

void expect_all_to_pass(int ranks, const Words& suites, const std::string& device,
                        const std::string& settings = "") {
  const Reports reports = run_own_cases(ranks, suites, device, settings);
  EXPECT_EQ(reports.job.status, 0) << reports.job;
  EXPECT_THAT(reports.of_ranks, SizeIs(ranks));
  for (const std::string& report : reports.of_ranks) {
    EXPECT_THAT(numbers_after("[  PASSED  ] ", report),
                testing::ElementsAre(testing::Ge(suites.size())));
    EXPECT_THAT(report, Not(testing::ContainsRegex("FAILED|SKIPPED")));
  }
}

Words suites_of_several_ranks() {
  return {"Collectives", "DataParallelTraining", "SeveralRanks*"};
}

TEST(CpuRanks, TwoAndFourPassTheCasesOfEveryRank) {
  for (const int ranks : {2, 4}) {
    expect_all_to_pass(ranks, suites_of_several_ranks() + Words{"CapturedCollectives"}, "cpu");
  }
}

TEST(CpuRanks, TheOthersNameOneThatIsStuckInAStep) {
  const Reports reports = run_own_cases(3, {"AStuckRank"}, "cpu");
  EXPECT_THAT(reports.of_ranks, testing::Contains(HasSubstr("[  PASSED  ] 1 test"))) << reports.job;
  EXPECT_THAT(reports.of_ranks, testing::Each(Not(HasSubstr("FAILED"))));
}

TEST(CpuRanks, AHostMayLendItsOwnCommunicator) {
  const std::string output = launch(on_ranks(4, {path_of("mpi-host")})).output();
  EXPECT_THAT(output, HasSubstr("0 is 0 of 2 with a sum of 2"));
  EXPECT_THAT(output, HasSubstr("3 is 1 of 2 with a sum of 4"));
}

// They start processes, which compute-sanitizer should not follow.
using ApartGpuRanks = OnGpu;

// With one GPU they share it, and exchange through host memory.
TEST_F(ApartGpuRanks, TwoPassTheCasesOfEveryRank) {
  expect_all_to_pass(2, suites_of_several_ranks(), "cuda");
}

#if WITH_NCCL
TEST_F(ApartGpuRanks, OneCapturesAndReplaysNccl) {
  expect_all_to_pass(1, {"Collectives", "DataParallelTraining", "CapturedCollectives"}, "cuda");
}

// NCCL lets two ranks share a GPU only if it takes them for two machines. It then connects them
// over the loopback interface.
std::string settings_for_two_nccl_ranks() {
  const bool has_two_gpus = list_devices().size() > 2;
  return has_two_gpus ? "" : "NCCL_HOSTID=$$ NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1";
}

TEST_F(ApartGpuRanks, TwoCaptureAndReplayNcclBetweenThem) {
  expect_all_to_pass(2, {"Collectives", "NcclRanks"}, "cuda", settings_for_two_nccl_ranks());
}

TEST_F(ApartGpuRanks, TwoRunNcclBetweenGraphsIfItWouldRegisterTheirMemory) {
  expect_all_to_pass(2, {"Collectives"}, "cuda",
                     settings_for_two_nccl_ranks() + " NCCL_GRAPH_REGISTER=1");
}

TEST_F(ApartGpuRanks, TwoTrainThroughNcclShardedAndNot) {
  expect_all_to_pass(
      2, {"NcclRanks", "DataParallelTraining", "SeveralRanksTraining", "SeveralRanksSharding"},
      "cuda", settings_for_two_nccl_ranks());
}
#endif

Words fashion(const std::string& device, const DataFolder& data, int epochs = 3) {
  return {path_of("train-fashion"), "--device", device, "--data",
          data.path().string(),     "--batch",  "15",   "--epochs",
          std::to_string(epochs)};
}

std::vector<double> losses(const std::string& output) {
  return numbers_after("train loss: ", output);
}

using ApartFashionJobs = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Backends, ApartFashionJobs, testing::Values("cpu", "cuda"),
                         [](const auto& run) { return "on_" + run.param; });

// Batches of 15 are shared unevenly, and the last, of one image, leaves ranks with none.
TEST_P(ApartFashionJobs, MatchOneProcessAndReportEveryRank) {
  const DataFolder data(46);
  const Words command = fashion(GetParam(), data);
  Process single = start_alone(command);
  const int ranks = on_gpu() ? 2 : 4;
  const fs::path file = data / "profile.json";
  const std::string output =
      launch(on_ranks(ranks, command + Words{"--profile", file.string()})).output();
  const std::string alone = single.output();
  ASSERT_THAT(losses(alone), SizeIs(3));
  // A GPU rounds the operands of products to TF32, which magnifies the other order of sums.
  EXPECT_THAT(losses(output), Pointwise(DoubleNear(on_gpu() ? 2e-3 : 2e-5), losses(alone)));
  EXPECT_EQ(numbers_after("test accuracy: ", output), numbers_after("test accuracy: ", alone));
  EXPECT_THAT(output, HasSubstr("is exposed"));
  EXPECT_THAT(Profile::load(file).ranks, SizeIs(ranks));
}

TEST(FashionJobs, RanksWithOtherArgumentsAreToldAtTheStart) {
  const DataFolder data;
  const Outcome outcome =
      launch(on_ranks(1, fashion("cpu", data)) + Words{":"} + on_ranks(1, fashion("cpu", data, 4)))
          .finish();
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr(R"(rank 0 has "--epochs 3", rank 1 has "--epochs 4")"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("epoch 1")));
}

TEST(FashionJobs, TheLauncherOfAnotherMpiIsNotTakenForAJobOfOne) {
  const DataFolder data;
  const Outcome outcome =
      start_alone(fashion("cpu", data), {.environment = {"OMPI_COMM_WORLD_SIZE=2"}}).finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the launcher does not suit the MPI"));
}

struct Job {
  std::string device = "cpu";
  std::string settings{};
  /// It covers all that a rank does alone before the first step.
  int timeout_seconds = 5;
  double tolerance = 2e-5;
};

// Gives rank 1 `signal` once there is a checkpoint, and then runs the job again.
Outcome interrupt_and_resume(int signal, const Job& given = {}) {
  const DataFolder data;
  const fs::path file = data / "run.safetensors";
  const auto until = [&](int epochs, const fs::path& checkpoint) {
    return with_settings(given.settings, fashion(given.device, data, epochs) +
                                             Words{"--checkpoint", checkpoint.string()});
  };
  const Words command =
      until(1'000'000, file) + Words{"--timeout", std::to_string(given.timeout_seconds)};
  const Words noting_its_id{"sh", "-c", R"(echo $$ >"$0" && exec "$@")", (data / "id").string()};
  Process job = launch(on_ranks(1, command) + Words{":"} + on_ranks(1, noting_its_id + command));
  for (int tries = 0; tries < 60'000 && !fs::exists(file); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_EQ(kill(std::stoi(read_file(data / "id")), signal), 0);
  const Outcome outcome = job.finish();
  EXPECT_NE(outcome.status, 0);

  const int done = read_checkpoint(file, Device::open("cpu")).at("epochs_done").item<int>();
  fs::copy_file(file, data / "copy.safetensors");
  Process single = start_alone(fashion(given.device, data, done + 3) +
                               Words{"--checkpoint", (data / "copy.safetensors").string()});
  const std::string resumed = launch(on_ranks(2, until(done + 3, file))).output();
  EXPECT_THAT(resumed, HasSubstr("Resuming after epoch " + std::to_string(done)));
  EXPECT_THAT(losses(resumed), SizeIs(3));
  EXPECT_THAT(losses(resumed), Pointwise(DoubleNear(given.tolerance), losses(single.output())));
  return outcome;
}

TEST(FashionJobs, ADeadRankEndsTheJobWhichResumesFromItsCheckpoint) {
  const Outcome outcome = interrupt_and_resume(SIGKILL);
  EXPECT_THAT(outcome.out + outcome.err,
              testing::ContainsRegex("Killed|signal 9|no answer from rank 1"));
}

TEST(FashionJobs, AStuckRankEndsTheJobWhichResumesFromItsCheckpoint) {
  EXPECT_THAT(interrupt_and_resume(SIGSTOP).err, HasSubstr("no answer from rank 1"));
}

#if WITH_NCCL
Job nccl_job() {
  return {.device = "cuda",
          .settings = settings_for_two_nccl_ranks(),
          .timeout_seconds = 30,
          .tolerance = 2e-3};
}

// The signal comes within a collective of NCCL's or between two, so either may report it.
TEST_F(ApartGpuRanks, ADeadRankEndsAnNcclJobWhichResumesFromItsCheckpoint) {
  const Outcome outcome = interrupt_and_resume(SIGKILL, nccl_job());
  EXPECT_THAT(outcome.out + outcome.err,
              testing::ContainsRegex("Killed|signal 9|no answer from rank 1|NCCL"));
}

TEST_F(ApartGpuRanks, AStuckRankEndsAnNcclJobWhichResumesFromItsCheckpoint) {
  EXPECT_THAT(interrupt_and_resume(SIGSTOP, nccl_job()).err,
              testing::ContainsRegex("no answer from rank 1|time limit of 30 s"));
}
#endif

}  // namespace
}  // namespace reprise::test
