// Saves that are cut off, and forks.

#include <gmock/gmock.h>
#include <omp.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "backends/forks.h"
#include "base/file.h"
#include "reprise/reprise.h"
#include "tests/faults/child.h"
#include "tests/faults/injection.h"
#include "tests/faults/training_run.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::SizeIs;

class ApartSaves : public testing::Test {
 protected:
  ApartSaves() {
    save(2);
    new_file_ = read_file(path_);
    save(1);
    old_file_ = read_file(path_);
  }

  // It runs no op, so a forked child may call it.
  void save(float value) const {
    constexpr std::int64_t kLength = 5000;  // More than a stream's buffer.
    const Tensor tensor = device_.tensor(std::vector<float>(kLength, value), {kLength});
    save_checkpoint(path_, {{"a", tensor}, {"b", tensor}});
  }

  [[nodiscard]] std::vector<fs::path> drafts() const {
    std::vector<fs::path> paths(fs::directory_iterator(folder_.path()), {});
    std::erase(paths, path_);
    return paths;
  }

  Device device_ = Device::open("cpu");
  ScratchFolder folder_;
  fs::path path_ = folder_ / "checkpoint";
  std::string old_file_;
  std::string new_file_;
};

TEST_F(ApartSaves, AKillAtAnyFileCallLeavesAWholeCheckpointAndAtMostOneDraft) {
  std::set<std::string> survivors;
  std::set<std::size_t> draft_counts;
  for (std::size_t number = 0;; ++number) {
    const std::string ending = run_in_fork([&] {
      arm({Operation::file_call, Effect::kill}, number);
      save(2);
    });
    if (ending.empty()) break;
    ASSERT_EQ(ending, "signal 9");
    survivors.insert(read_file(path_));
    draft_counts.insert(drafts().size());
  }
  EXPECT_TRUE(survivors == (std::set{old_file_, new_file_}));
  EXPECT_THAT(draft_counts, ElementsAre(0, 1));
  EXPECT_THAT(drafts(), SizeIs(0));
}

TEST_F(ApartSaves, AFullDiskLeavesTheOldCheckpointAndNoDraft) {
  const auto fill_the_disk = [&] {
    (void)std::signal(SIGXFSZ, SIG_IGN);
    rlimit limit{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
    for (const std::size_t room : {new_file_.size() - 1, new_file_.size() / 2, std::size_t{2000}}) {
      limit.rlim_cur = room;
      ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
      EXPECT_THAT([&] { save(2); }, fails_with<FileError>("/checkpoint", "File too large"));
    }
  };
  EXPECT_EQ(run_in_fork(fill_the_disk), "");
  EXPECT_TRUE(read_file(path_) == old_file_);
  EXPECT_THAT(drafts(), SizeIs(0));
}

TEST_F(ApartSaves, AFileCallThatFailsLeavesAWholeCheckpointAndNoDraft) {
  int errors = 0;
  for (std::size_t number = 0; number == 0 || struck_at(); ++number) {
    save(1);
    arm({Operation::file_call, Effect::keep_failing}, number);
    try {
      save(2);
    } catch (const FileError&) {
      ++errors;
    }
    disarm();
    EXPECT_TRUE(read_file(path_) == old_file_ || read_file(path_) == new_file_) << number;
    EXPECT_THAT(drafts(), SizeIs(0)) << number;
  }
  EXPECT_GT(errors, 0);
}

TEST_F(ApartSaves, ADraftThatIsBeingWrittenIsLeftAlone) {
  replace_file_in_parts(folder_ / "other", [&](const Append&) {
    ASSERT_THAT(drafts(), SizeIs(1));
    fs::last_write_time(drafts().front(), fs::file_time_type::clock::now() - std::chrono::days(1));
    save(2);
  });
  EXPECT_THAT(drafts(), ElementsAre(folder_ / "other"));
}

TEST_F(ApartSaves, TheDraftOfAnotherMachineGoesOnlyOnceItIsOld) {
  const fs::path draft = folder_ / ".reprise-elsewhere-1.tmp";
  write_file(draft, "half");
  save(2);
  EXPECT_THAT(drafts(), ElementsAre(draft));
  fs::last_write_time(draft, fs::file_time_type::clock::now() - std::chrono::hours(2));
  save(2);
  EXPECT_THAT(drafts(), SizeIs(0));
}

/// A device with all that has a thread, a graph or a library's handle.
struct Job {
  explicit Job(const std::string& name)
      : device(Device::open(name)),
        run(device),
        queue(device, {{.shape = {1}}}, [](const HostBatch&) { return 1; }),
        lanes(device.record([this] {
          for (const char* const lane : {"left", "right"}) {
            device.exec(lane, {.capturable = true}, [](Context&) {});
          }
        })),
        profiler(run.program(), {.warm_up = 0}),
        loss(run.step(0)) {
    lanes();
    (void)queue.next();
    device.wait();
  }

  Device device;
  TrainingRun run;
  InputQueue queue;
  Program lanes;
  Profiler profiler;
  Tensor loss;
};

using ApartForks = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Backends, ApartForks, testing::Values("cpu", "cuda"),
                         [](const auto& run) { return run.param == "cpu" ? "cpu" : "gpu"; });

TEST_P(ApartForks, TheChildIsRefusedAndEndsCleanlyAndTheParentGoesOn) {
  Job twin(GetParam());
  std::optional<Job> job(GetParam());
  const auto in_child = [&] {
    const auto refused = fails_with<DeviceUnavailable>("in a fork", on_gpu() ? "CUDA" : "CPU");
    EXPECT_THAT([&] { job->run.step(1); }, refused);
    EXPECT_THAT([&] { job->lanes(); }, refused);
    EXPECT_THAT([&] { (void)relu(job->loss); }, refused);
    EXPECT_THAT([&] { (void)open().zeros({1}); }, refused);
    EXPECT_THAT([&] { (void)job->queue.next(); }, fails_with<InvalidState>("before a fork"));
    if (on_gpu()) {
      EXPECT_THAT([&] { (void)job->loss.item(); }, refused);
      EXPECT_THAT([&] { job->device.wait(); }, refused);
      EXPECT_THAT([&] { (void)Device::open("auto"); }, refused);
    } else {
      EXPECT_EQ(job->loss.item(), twin.loss.item());
    }
    EXPECT_EQ(Device::open("cpu").tensor(std::vector<float>{3}, {1}).item(), 3);
    job.reset();
  };
  EXPECT_EQ(run_in_fork(in_child), "");
  EXPECT_NEAR(job->run.step(1).item(), twin.run.step(1).item(), 1e-5);
}

TEST(ApartFork, BeforeTheFirstUseLeavesBothProcessesFreeToTrain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // That starts a new program.
  const auto train = [] { EXPECT_GT(TrainingRun(Device::open("auto")).step(0).item(), 0); };
  const auto fork_first = [&] {
    EXPECT_EQ(run_in_fork(train), "");
    train();
  };
  EXPECT_EXIT(run_and_exit(fork_first), testing::ExitedWithCode(0), testing::IsEmpty());
}

int team_size() {
  int members = 0;
#pragma omp parallel reduction(+ : members)
  members += 1;
  return members;
}

TEST(ApartFork, AfterTheHostHasUsedOpenMpTheChildHasATeamOfItsOwn) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto work = [] {
    const Device device = Device::open("cpu");
    const auto body = [&] {
      const Tensor x = device.empty({4, 16, 32, 32});
      fill_uniform(x, 1, 1);
      const Tensor matrix = reshape(x, {256, 256});
      return mean(conv2d(x, full(device, {16, 16, 1, 1}, 1))) + mean(matmul(matrix, matrix));
    };
    EXPECT_EQ(body().item(), 16 + 256);
    Program program = device.record(body);
    const Profiler profiler(program, {.warm_up = 0});
    EXPECT_EQ(program().item(), 16 + 256);
    EXPECT_GT(profiler.report().ceilings.bytes_per_second, 0);

    int members = 0;
    with_live_team([&] { members = team_size(); });
    EXPECT_EQ(members, 3);
    EXPECT_THAT([] { with_live_team([] { throw InvalidState("inside"); }); },
                fails_with<InvalidState>("inside"));
  };
  const auto fork_after_a_team = [&] {
    omp_set_num_threads(3);
    ASSERT_EQ(team_size(), 3);
    EXPECT_EQ(run_in_fork(work), "");
    std::thread::id worker;
    with_live_team([&] { worker = std::this_thread::get_id(); });
    EXPECT_EQ(worker, std::this_thread::get_id());
  };
  EXPECT_EXIT(run_and_exit(fork_after_a_team), testing::ExitedWithCode(0), testing::IsEmpty());
}

}  // namespace
}  // namespace reprise::test
