// Each test runs a job many times, and makes another of its operations fail in each run. A long
// sweep takes an even sample of them. With REPRISE_FAULT_STRIDE=1 it takes them all, and with a
// larger stride, processes that differ in REPRISE_FAULT_FIRST share them out.

#include <gmock/gmock.h>
#include <omp.h>

#include <cstdlib>
#include <functional>
#include <iostream>
#include <limits>
#include <map>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "reprise/reprise.h"
#include "tests/faults/injection.h"
#include "tests/faults/training_run.h"
#include "tests/report/sample.h"
#include "tests/support/each_device.h"
#include "tests/support/environment.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using Floats = std::vector<float>;

/// What became of the fault in one run, or in all of a sweep.
struct Tally {
  int errors = 0;   ///< That reached the job.
  int reloads = 0;  ///< Of those, the ones that left the weights invalid.
};

template <class E>
bool is(const std::exception& error) {
  return dynamic_cast<const E*>(&error) != nullptr;
}

bool is_typed_as_promised(const std::exception& error, Operation operation) {
  switch (operation) {
    case Operation::host_allocation:
      return is<std::bad_alloc>(error) || is<ClosureError>(error);
    case Operation::device_allocation:
      return is<OutOfMemory>(error);
    case Operation::library_call:
    case Operation::compiler_call:
      return (is<BackendError>(error) && !is<DeviceLost>(error)) || is<DeviceUnavailable>(error);
    case Operation::file_call:
      return is<FileError>(error);
  }
  return false;
}

/// Runs the stages of a job as a careful host would. The first error ends the fault, so a second
/// one is Reprise's own, and fails the test.
class Supervisor {
 public:
  explicit Supervisor(Operation operation) : operation_(operation) {}

  template <class Stage>
  [[nodiscard]] bool succeeds(const Stage& stage) {
    try {
      stage();
      return true;
    } catch (const std::exception& error) {
      disarm();
      if (!struck_at() || tally.errors++ > 0) throw;
      EXPECT_TRUE(is_typed_as_promised(error, operation_)) << error.what();
      return false;
    }
  }

  template <class Stage>
  void insist(const Stage& stage) {
    if (!succeeds(stage)) stage();
  }

  Tally tally;

 private:
  Operation operation_;
};

/// Returns numbers that no fault may change.
using Job = std::function<Floats(Supervisor&)>;

class Sweep {
 public:
  // oneDNN wakes all threads even for these few numbers, which on a busy machine takes far longer.
  Sweep(Fault fault, Job job) : fault_(fault), job_(std::move(job)) { omp_set_num_threads(1); }
  ~Sweep() { omp_set_num_threads(outer_threads_); }
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;

  /// Takes about `most_runs` of the operations.
  Tally run(std::size_t most_runs) {
    (void)run_once(kNoFault);  // Fills the libraries' caches.
    expected_ = run_once(kNoFault);
    const std::size_t count = operation_count();
    const std::size_t stride =
        from_environment("REPRISE_FAULT_STRIDE", static_cast<std::uint32_t>(count / most_runs + 1));
    std::size_t runs = 0;
    for (std::size_t number = from_environment("REPRISE_FAULT_FIRST", 0); number < count;) {
      SCOPED_TRACE("failing number " + std::to_string(number));
      // A library may keep something for good when it first takes a path, but not twice.
      if (!leak_of_run(number).empty()) {
        EXPECT_EQ(leak_of_run(number), "");
      }
      if (testing::Test::HasFailure()) break;
      // Tuning makes some runs too short to be struck.
      if (struck_at()) ++runs;
      for (const std::size_t done = struck_at().value_or(number); number <= done;) number += stride;
    }
    std::cout << runs << " faults among " << count << " operations: " << total_.errors
              << " errors, " << total_.reloads << " reloads\n";
    return total_;
  }

 private:
  static constexpr std::size_t kNoFault = std::numeric_limits<std::size_t>::max();

  Floats run_once(std::size_t number) {
    Supervisor supervisor(fault_.operation);
    Floats numbers;
    arm(fault_, number);
    try {
      numbers = job_(supervisor);
    } catch (const std::exception& error) {
      disarm();
      ADD_FAILURE() << "the job did not recover: " << error.what();
    }
    disarm();
    total_.errors += supervisor.tally.errors;
    total_.reloads += supervisor.tally.reloads;
    return numbers;
  }

  std::string leak_of_run(std::size_t number) {
    const Holdings before = Holdings::now();
    // A failure may make a library's choice fall on another algorithm.
    EXPECT_THAT(run_once(number), testing::Pointwise(testing::FloatNear(1e-4F), expected_));
    const Holdings after = Holdings::now();
    std::string leak;
    if (after.host_blocks > before.host_blocks) leak += "host memory ";
    if (after.handles != before.handles) leak += "handles ";
    if (after.open_files > before.open_files) leak += "files ";
    return leak;
  }

  int outer_threads_ = omp_get_max_threads();
  Fault fault_;
  Job job_;
  Floats expected_;
  Tally total_;
};

bool has_valid_weights(const TrainingRun& run) {
  try {
    (void)run.weights();
    return true;
  } catch (const InvalidState& error) {
    EXPECT_THAT(error.what(),
                testing::ContainsRegex("a step failed part way|host ran out of memory"));
    return false;
  }
}

/// Opens a device, builds a network, saves it, trains it, and saves and loads it again.
Job training(const std::string& name, const DeviceOptions& options, const ScratchFolder& folder) {
  return [name, options, &folder, path = folder / "checkpoint"](Supervisor& supervisor) {
    constexpr int kSteps = 3;
    std::optional<Device> device;
    std::optional<TrainingRun> run;
    Floats weights;
    supervisor.insist([&] { device = Device::open(name, options); });
    supervisor.insist([&] { run.emplace(*device); });
    supervisor.insist([&] { save_checkpoint(path, run->state()); });
    for (int number = 0; number < kSteps;) {
      Tensor loss;
      if (supervisor.succeeds([&] { loss = run->step(number); })) {
        supervisor.insist([&] { (void)loss.item(); });
        ++number;
      } else if (!has_valid_weights(*run)) {
        ++supervisor.tally.reloads;
        load_checkpoint(path, run->state());
        number = 0;
      }
    }
    supervisor.insist([&] { save_checkpoint(path, run->state()); });
    supervisor.insist([&] { load_checkpoint(path, run->state()); });
    supervisor.insist([&] { weights = run->weights(); });
    run.reset();
    // What the device itself keeps, such as its random state, is the same in every run.
    supervisor.insist([&] { weights.push_back(static_cast<float>(device->memory().live_bytes)); });
    device.reset();
    disarm();
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
    return weights;
  };
}

/// Uses all that has a thread or events of its own: an input queue, closures on side lanes, a
/// profiler and a readback.
Floats feed_and_profile(const Device& device) {
  InputQueue queue(device, {{.shape = {2}}}, [number = 0](const HostBatch& batch) mutable {
    std::ranges::fill(batch.values<float>(0), static_cast<float>(++number));
    return number <= 3 ? 2 : 0;
  });
  Program step = device.record([&](const Tensor& x) {
    for (const char* const name : {"left", "right"}) {
      device.exec(name, {.reads = {x}, .capturable = true},
                  [](Context&) { (void)std::make_shared<Floats>(1); });
    }
    return sum(x);
  });
  const Profiler profiler(step, {.warm_up = 0});
  Readback sums(device);
  for (auto batch = queue.next(); !batch.empty(); batch = queue.next()) sums.add(step(batch[0]));
  const std::vector<double> all = sums.take_all();
  return {all.begin(), all.end()};
}

/// A job that starts again after an error, on the same device.
Job on_one_device(const std::string& name, const DeviceOptions& options,
                  Floats (*work)(const Device&)) {
  return [=](Supervisor& supervisor) {
    std::optional<Device> device;
    Floats numbers;
    supervisor.insist([&] { device = Device::open(name, options); });
    supervisor.insist([&] { numbers = work(*device); });
    return numbers;
  };
}

/// Refuses the pool's large chunks, so that every block is an allocation that can fail.
class StingyAllocator final : public Allocator {
 public:
  explicit StingyAllocator(Device source) : source_(std::move(source)) {}

  void* allocate(std::size_t bytes) override {
    if (bytes % (std::size_t{2} << 20U) == 0 || must_fail(Operation::device_allocation)) {
      return nullptr;
    }
    Reservation block = source_.reserve(bytes);
    void* const address = block.data();
    blocks_.emplace(address, std::move(block));
    count_handles(1);
    return address;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/) noexcept override {
    count_handles(-static_cast<int>(blocks_.erase(pointer)));
  }

 private:
  Device source_;
  std::map<void*, Reservation> blocks_;
};

/// A cache that all runs share.
const ScratchFolder& kernels() {
  static const ScratchFolder folder;
  return folder;
}

class ApartSweeps : public OnEachDevice {
 protected:
  // Each run on a GPU makes the libraries' handles, and loads its kernels.
  [[nodiscard]] static std::size_t most_runs() { return on_gpu() ? 50 : 1000; }

  Tally sweep_training(Fault fault, DeviceOptions options = {}) {
    options.scratch = ScratchSize::none();
    options.deterministic = true;
    options.cache_folder = kernels().path();
    return Sweep(fault, training(GetParam(), options, folder_)).run(most_runs());
  }

  static Tally sweep_threads(Fault fault) {
    const DeviceOptions options{.cache_folder = kernels().path()};
    return Sweep(fault, on_one_device(GetParam(), options, feed_and_profile)).run(most_runs());
  }

 private:
  ScratchFolder folder_;
};

INSTANTIATE_TEST_SUITE_P(Backends, ApartSweeps, testing::Values("cpu", "cuda"),
                         [](const auto& run) { return run.param == "cpu" ? "cpu" : "gpu"; });

TEST_P(ApartSweeps, TrainingSurvivesAHostAllocationThatFails) {
  EXPECT_GT(sweep_training({Operation::host_allocation, Effect::fail_once}).errors, 0);
}

TEST_P(ApartSweeps, TrainingSurvivesAHostThatStaysOutOfMemoryWhileTheStackUnwinds) {
  EXPECT_GT(sweep_training({Operation::host_allocation, Effect::keep_failing}).errors, 0);
}

TEST_P(ApartSweeps, ADeviceThatRunsOutOfMemoryLeavesTheWeightsIntact) {
  const Tally tally = sweep_training({Operation::device_allocation, Effect::keep_failing},
                                     {.allocator = std::make_shared<StingyAllocator>(open())});
  EXPECT_GT(tally.errors, 0);
  EXPECT_EQ(tally.reloads, 0);
}

TEST_P(ApartSweeps, TrainingSurvivesALibraryCallThatFails) {
  EXPECT_GT(sweep_training({Operation::library_call, Effect::fail_once}).errors, 0);
}

TEST_P(ApartSweeps, TrainingSurvivesAFileCallThatFails) {
  const Tally tally = sweep_training({Operation::file_call, Effect::fail_once});
  EXPECT_GT(tally.errors, 0);
  EXPECT_EQ(tally.reloads, 0);
}

TEST(ApartProfileSweep, LoadingSurvivesAHostThatStaysOutOfMemory) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "profile.json";
  sample_profile().save(path);
  const Job load = [&](Supervisor& supervisor) {
    Floats numbers;
    supervisor.insist([&] { numbers = {static_cast<float>(Profile::load(path).nodes.size())}; });
    return numbers;
  };
  EXPECT_GT(Sweep({Operation::host_allocation, Effect::keep_failing}, load).run(1000).errors, 0);
}

TEST(ApartProfileSweep, WritingSurvivesAHostThatStaysOutOfMemory) {
  const Profile profile = sample_profile();
  const Job write = [&](Supervisor& supervisor) {
    Floats numbers;
    supervisor.insist([&] {
      const std::string both = profile.json() + profile.render({.format = ReportFormat::json});
      numbers = {static_cast<float>(both.size())};
    });
    return numbers;
  };
  EXPECT_GT(Sweep({Operation::host_allocation, Effect::keep_failing}, write).run(300).errors, 0);
}

TEST_P(ApartSweeps, AFailureOnAnotherThreadOrInTheProfilerReachesTheCaller) {
  EXPECT_GT(sweep_threads({Operation::host_allocation, Effect::fail_once}).errors, 0);
  EXPECT_GT(sweep_threads({Operation::host_allocation, Effect::keep_failing}).errors, 0);
  if (!on_gpu()) return;
  EXPECT_GT(sweep_threads({Operation::library_call, Effect::fail_once}).errors, 0);
}

using ApartGpuSweeps = OnGpu;

TEST_F(ApartGpuSweeps, AKernelThatFailedToCompileIsCompiledAgain) {
  const Job job = on_one_device("cuda", {.cache_folder = ""}, [](const Device& device) {
    return relu(device.tensor(Floats{-1, 2}, {2})).to_vector();
  });
  EXPECT_GT(Sweep({Operation::compiler_call, Effect::fail_once}, job).run(50).errors, 0);
}

TEST_F(ApartGpuSweeps, TuningSurvivesALibraryCallThatFails) {
  const Job job =
      on_one_device("cuda", {.cache_folder = kernels().path()}, [](const Device& device) {
        static std::int64_t rows = 64;  // A shape that the cache knows would not be tuned.
        ++rows;
        const Tensor x = device.tensor(Floats(rows * 64, 1), {rows, 64});
        const Floats product =
            device.record([&] { return matmul(x, slice(x, 0, 0, 64)); })().to_vector();
        return Floats{product.front(), product.back()};
      });
  EXPECT_GT(Sweep({Operation::library_call, Effect::fail_once}, job).run(25).errors, 0);
}

}  // namespace
}  // namespace reprise::test
