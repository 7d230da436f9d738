#include <gmock/gmock.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "base/build.h"
#include "tests/endurance/job.h"
#include "tests/profile/busy.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using std::chrono::milliseconds;

void keep_busy(const Device& device, milliseconds duration) {
  if constexpr (kCudaBuilt) {
    if (device.id().kind == DeviceKind::cpu) return;
    device.exec("busy", {}, [=](Context& context) { occupy_gpu(context, duration); });
  }
}

/// Lends the memory of another device, and counts what has not come back.
class Lender final : public Allocator {
 public:
  explicit Lender(Device source) : source_(std::move(source)) {}

  void* allocate(std::size_t bytes) override {
    Reservation block = source_.reserve(bytes);
    void* const address = block.data();
    blocks_[address] = std::move(block);
    return address;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/) noexcept override {
    blocks_.erase(pointer);
  }

  [[nodiscard]] std::size_t block_count() const { return blocks_.size(); }

 private:
  Device source_;
  std::map<void*, Reservation> blocks_;
};

enum class Part : std::uint8_t { device, tensor, program, profiler, queue, optimizer };
using Order = std::array<Part, 6>;
constexpr Order kAsMade{Part::device,   Part::tensor, Part::program,
                        Part::profiler, Part::queue,  Part::optimizer};

/// One of each thing that keeps a device alive. No part holds the handle of another.
class Parts {
 public:
  /// Each use leaves a GPU busy for `busy`, so that the next part ends with work in flight.
  Parts(const Device& device, milliseconds busy) : device_(device), busy_(busy) {
    const Tensor weight = parameter(device, "weight", {4});
    optimizer_ = Sgd(std::vector{weight}, {.rate = 1});
    program_ = device.record([weight, optimizer = *optimizer_]() mutable {
      optimizer.step({full(weight.device(), {4}, -1)});
      return stop_gradient(weight) + 0;
    });
    profiler_.emplace(*program_, ProfilerOptions{.warm_up = 0});
    queue_.emplace(device, std::vector<InputSpec>{{.shape = {4}}},
                   [made = 0.F](const HostBatch& batch) mutable {
                     std::ranges::fill(batch.values(0), made++);
                     return 4;
                   });
    tensor_ = (*program_)();
  }

  void end(Part part) {
    if (part == Part::device) device_.reset();
    if (part == Part::tensor) tensor_.reset();
    if (part == Part::program) program_.reset();
    if (part == Part::profiler) profiler_.reset();
    if (part == Part::queue) queue_.reset();
    if (part == Part::optimizer) optimizer_.reset();
  }

  /// Checks that each part that is left still works.
  void use() {
    if (device_) {
      EXPECT_EQ(full(*device_, {}, 7).item(), 7);
    }
    if (tensor_) {
      EXPECT_EQ(tensor_->to_vector(), Floats(4, 1));
    }
    if (queue_) {
      EXPECT_EQ(queue_->next()[0].to_vector(), Floats(4, batches_++));
    }
    if (optimizer_) {
      const Tensor weight = optimizer_->parameters()[0];
      optimizer_->step({full(weight.device(), {4}, -1)});
      EXPECT_EQ(weight.to_vector(), Floats(4, ++updates_));
    }
    if (profiler_) profiler_->set_enabled(true);
    if (program_) {
      const Tensor weight = (*program_)();
      EXPECT_EQ(weight.to_vector(), Floats(4, ++updates_));
      keep_busy(weight.device(), busy_);
      (*program_)();
      ++updates_;
    }
  }

  [[nodiscard]] const std::optional<Profiler>& profiler() const { return profiler_; }

 private:
  std::optional<Device> device_;
  std::optional<Tensor> tensor_;
  std::optional<Program> program_;
  std::optional<Profiler> profiler_;
  std::optional<InputQueue> queue_;
  std::optional<Optimizer> optimizer_;
  milliseconds busy_;
  float updates_ = 1;
  float batches_ = 0;
};

struct Ending {
  Order order = kAsMade;
  milliseconds busy{0};
  /// Asks a profiler that outlives all else for its report, which is slow on a new device.
  bool reports = false;
};

void end_in_order(const Device& source, const Ending& ending) {
  SCOPED_TRACE(testing::PrintToString(ending.order));
  const auto lender = std::make_shared<Lender>(source);
  Parts parts(Device::open(to_string(source.id()), {.allocator = lender, .staging_bytes = 1024}),
              ending.busy);
  for (const Part part : ending.order) {
    parts.use();
    if (ending.reports && part == Part::profiler && part == ending.order.back()) {
      EXPECT_GT(parts.profiler()->report().steps, 0U);
    }
    EXPECT_GT(lender->block_count(), 0U);
    parts.end(part);
  }
  EXPECT_EQ(lender->block_count(), 0U);
}

REPRISE_ON_EACH_DEVICE(Lifetimes);

TEST_P(Lifetimes, EachPartMayEndFirstOrLastWhileWorkRuns) {
  const Device source = open();
  Order order = kAsMade;
  for (std::size_t turn = 0; turn < 2 * order.size(); ++turn) {
    if (turn == order.size()) std::ranges::reverse(order);
    end_in_order(source, {.order = order, .busy = milliseconds(2), .reports = true});
    std::ranges::rotate(order, order.begin() + 1);
  }
}

TEST_P(Lifetimes, AllMayEndOnAThreadThatNeverUsedThem) {
  const auto lender = std::make_shared<Lender>(open());
  auto parts = std::make_unique<Parts>(open({.allocator = lender}), milliseconds(2));
  parts->use();
  std::jthread([&] { parts.reset(); }).join();
  EXPECT_EQ(lender->block_count(), 0U);
}

// The device's pool lives on in the other one, so nothing but the device waits for its kernels.
TEST_P(Lifetimes, TheLastStepOfADeviceStillRuns) {
  const Device owner = open();
  const Tensor result = owner.zeros({4});
  owner.wait();
  {
    const Device guest = open({.share_pool_with = &owner});
    const Tensor borrowed = guest.borrow(result.data(), result.layout());
    Program step = guest.record([&] { assign(borrowed, borrowed + 3); });
    step();
    keep_busy(guest, milliseconds(50));
    step();
  }
  EXPECT_EQ(result.to_vector(), Floats(4, 6));
}

REPRISE_ON_EACH_DEVICE(ApartLifetimes);

TEST_P(ApartLifetimes, ThePartsMayEndInEveryOrder) {
  const Device source = open();
  Order order = kAsMade;
  do {
    end_in_order(source, {.order = order});
  } while (!HasFailure() && std::ranges::next_permutation(order).found);
}

/// A run that is in full swing when it ends.
class Run {
 public:
  explicit Run(const Device& device)
      : network_(device, 0),
        input_(waves(device, {2, Network::kChannels, Network::kLength}, 0)),
        step_(device.record([this] { return network_.loss(input_); })),
        profiler_(step_, {.warm_up = 0, .kernels = true}),
        readback_(device),
        parts_(device, milliseconds(50)),
        first_loss_(network_.loss(input_).item()) {
    readback_.add(step_());
    parts_.use();
    readback_.add(step_());
  }

  /// Works once more, and says on standard error how that went.
  void work() {
    try {
      const bool same = network_.loss(input_).item() == first_loss_;
      std::cerr << (same && std::isfinite(step_().item()) ? "worked" : "wrong");
    } catch (const Error&) {
      std::cerr << "refused";
    }
  }

  ~Run() = default;
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

 private:
  Network network_;
  Tensor input_;
  Program step_;
  Profiler profiler_;
  Readback readback_;
  Parts parts_;
  float first_loss_;
};

struct WorksToTheEnd {  // NOLINT(*-special-member-functions): a `Run` cannot be copied.
  ~WorksToTheEnd() {
    if (run) run->work();
  }

  std::optional<Run> run;
};

// Made before any library has started, so it ends after they have all shut down.
WorksToTheEnd earliest;  // NOLINT(*-avoid-non-const-global-variables)

enum class Holder : std::uint8_t { global, static_after_open, static_after_use, thread };

[[noreturn]] void exit_with_a_run(const std::string& name, Holder holder) {
  // With this, freed memory is never as it was.
  mallopt(M_PERTURB, 0xA5);  // NOLINT(concurrency-mt-unsafe): no other thread allocates yet.
  if (holder == Holder::global) earliest.run.emplace(Device::open(name));
  if (holder == Holder::static_after_open) {
    static const Device device = Device::open(name);
    static std::optional<Run> run;
    run.emplace(device);
  }
  if (holder == Holder::static_after_use) {
    // NOLINTNEXTLINE(misc-const-correctness): its destructor changes it.
    static WorksToTheEnd late{.run = std::optional<Run>(std::in_place, Device::open(name))};
  }
  if (holder == Holder::thread) {
    std::jthread([&] {
      thread_local WorksToTheEnd own;
      own.run.emplace(Device::open(name));
    }).join();
  }
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): the destructors are under test.
}

TEST_P(ApartLifetimes, AGlobalMayEndWithTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // By then CUDA itself has ended.
  EXPECT_EXIT(exit_with_a_run(GetParam(), Holder::global), testing::ExitedWithCode(0),
              on_gpu() ? "^(refused|worked)$" : "^worked$");
}

// It ends while CUDA is up, but after the libraries that its work has loaded.
TEST_P(ApartLifetimes, AStaticThatIsOlderThanItsWorkMayEndWithTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_a_run(GetParam(), Holder::static_after_open), testing::ExitedWithCode(0),
              "^$");
}

TEST_P(ApartLifetimes, AStaticThatIsYoungerThanItsWorkStillWorksAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_a_run(GetParam(), Holder::static_after_use), testing::ExitedWithCode(0),
              "^worked$");
}

TEST_P(ApartLifetimes, AThreadLocalMayEndWithItsThread) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_a_run(GetParam(), Holder::thread), testing::ExitedWithCode(0), "^worked$");
}

#ifdef __SANITIZE_ADDRESS__
TEST(ApartSanitizer, SeesAWritePastATensorAndOneAfterItsEnd) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Tensor tensor = Device::open("cpu").zeros({3});
  const Device device = tensor.device();
  auto* const values = static_cast<volatile float*>(tensor.data());
  values[2] = 1;
  EXPECT_DEATH(values[3] = 1, "AddressSanitizer");
  tensor = {};
  EXPECT_DEATH(values[2] = 1, "AddressSanitizer");
}
#endif

}  // namespace
}  // namespace reprise::test
