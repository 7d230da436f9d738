#include <atomic>
#include <bit>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "reprise/ops.h"
#include "tests/runtime/fixtures.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::HasSubstr;
using testing::Not;

REPRISE_ON_EACH_DEVICE(Closures);

// Calls `check` with a function that runs a body eagerly, and then with one that records it.
template <class Check>
void eager_and_recorded(const Device& device, const Check& check) {
  for (const bool recorded : {false, true}) {
    SCOPED_TRACE(recorded ? "recorded" : "eager");
    check([&](const std::function<void()>& body) {
      if (recorded) {
        device.record(body)();
      } else {
        body();
      }
    });
  }
}

// Two threads meet here only if they run at the same time.
class Rendezvous {
 public:
  bool meet() {
    std::unique_lock lock(mutex_);
    ++arrived_;
    changed_.notify_all();
    return changed_.wait_for(lock, std::chrono::seconds(10), [this] { return arrived_ == 2; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int arrived_ = 0;
};

TEST_P(Closures, ABlockIsReadBeforeTheStepFirstWritesIt) {
  const Device& device = shared_device(GetParam());
  const Tensor a = row(device, {1});
  const Tensor b = row(device, {2});
  const auto swap = [&] {
    const Tensor spare = device.empty({1});
    exec_copy("save", spare, a);
    exec_copy("overwrite", a, b);
    exec_copy("restore", b, spare);
  };
  swap();
  Program step = device.record(swap);
  for (int turn = 0; turn < 20; ++turn) {
    step();
    ASSERT_EQ(a.item(), 1 + turn % 2);
    ASSERT_EQ(b.item(), 2 - turn % 2);
  }
}

TEST_P(Closures, APointerBorrowedTwiceIsOneBlock) {
  const Device& device = shared_device(GetParam());
  const Tensor memory = device.zeros({3});
  const Tensor head = device.borrow(memory.data(), Layout::dense({2}));
  const Tensor tail = device.borrow(slice(memory, 0, 1, 3).data(), Layout::dense({2}));
  Program step = device.record([&](const Tensor& x) {
    Tensor y = device.empty({2});
    exec_copy("write", head, x);
    exec_copy("read", y, tail);
    return y;
  });
  EXPECT_THAT(step.plan({row(device, {1, 2})}).dot(), HasSubstr("n0 -> n1"));
  EXPECT_EQ(step(row(device, {1, 2})).to_vector(), (Floats{2, 0}));
}

TEST_P(Closures, DisjointSlicesAreNotOrdered) {
  const Device& device = shared_device(GetParam());
  const Tensor whole = device.zeros({4});
  const Tensor x = row(device, {1, 2});
  const auto write_from = [&](std::int64_t begin) {
    return device.record([&, begin] {
      exec_copy("first", slice(whole, 0, 0, 2), x);
      exec_copy("second", slice(whole, 0, begin, begin + 2), x);
    });
  };
  EXPECT_THAT(write_from(1).plan({}).dot(), HasSubstr("n0 -> n1"));
  EXPECT_THAT(write_from(2).plan({}).dot(), Not(HasSubstr("->")));
  write_from(2)();
  EXPECT_EQ(whole.to_vector(), (Floats{1, 2, 1, 2}));
}

TEST_P(Closures, OnlyACapturableClosureThatNothingNeedsIsRemoved) {
  const Device& device = shared_device(GetParam());
  Program step = device.record([&](const Tensor& x) {
    const Tensor unused = device.empty({1});
    exec_copy("dead source", unused, x);
    exec_copy("dead end", device.empty({1}), unused);
    exec_copy("on the host", device.empty({1}), x, false);
    device.exec("observer", {.reads = {x}, .capturable = true}, [](Context&) {});
  });
  const Plan plan = step.plan({row(device, {1})});
  EXPECT_EQ(plan.node_count(), 2);
  EXPECT_THAT(plan.text(), Not(HasSubstr("dead")));
  EXPECT_NO_THROW(step(row(device, {1})));
}

TEST_P(Closures, OthersRunAgainInOrderOnTheCallingThread) {
  const Device& device = shared_device(GetParam());
  Floats seen;
  const auto observe = [&](const Tensor& x) {
    device.exec("observe", {.reads = {x}},
                [&, x, caller = std::this_thread::get_id()](Context& context) {
                  EXPECT_EQ(std::this_thread::get_id(), caller);
                  EXPECT_EQ(context.stream().impl(), device.compute_stream().impl());
                  device.copy(std::as_writable_bytes(std::span(&seen.emplace_back(), 1)),
                              std::as_bytes(std::span(context.read(x), 1)));
                });
  };
  Program step = device.record([&](const Tensor& x) {
    const Tensor twice = x + x;
    observe(twice);
    observe(x);
    observe(twice + x);
    return twice + twice;
  });
  (void)step.plan({row(device, {0})});
  EXPECT_EQ(step(row(device, {1})).item(), 4);
  EXPECT_EQ(step(row(device, {10})).item(), 40);
  EXPECT_EQ(seen, (Floats{2, 1, 3, 20, 10, 30}));
}

TEST_P(Closures, ScratchIsAlignedAndAsLargeAsDeclared) {
  const Device& device = shared_device(GetParam());
  eager_and_recorded(device, [&](const auto& run) {
    const Tensor x = ramp(device, {3});
    const Tensor y = device.zeros({3});
    run([&] {
      device.exec("relay", {.reads = {x}, .writes = {y}, .capturable = true, .scratch_bytes = 300},
                  [x, y](Context& context) {
                    const std::span<std::byte> scratch = context.scratch();
                    EXPECT_EQ(scratch.size(), 300);
                    EXPECT_EQ(std::bit_cast<std::uintptr_t>(scratch.data()) % 256, 0);
                    enqueue_copy(context, scratch.last(12).data(), context.read(x), 12);
                    enqueue_copy(context, context.write(y), scratch.last(12).data(), 12);
                  });
    });
    EXPECT_EQ(y.to_vector(), (Floats{0, 1, 2}));
  });
}

TEST_P(Closures, UndeclaredAccessIsRefusedByName) {
  const Device& device = shared_device(GetParam());
  const Tensor x = ramp(device, {4});
  const Tensor head = slice(x, 0, 0, 2);
  eager_and_recorded(device, [&](const auto& run) {
    const auto inside = [&](const Closure& closure) {
      return [&, closure] {
        run([&] { device.exec("sly", {.reads = {head}, .capturable = true}, closure); });
      };
    };
    EXPECT_THAT(inside([&](Context& context) { (void)context.read(x); }),
                fails_with<InvalidArgument>("\"sly\"", "declared reads or writes"));
    EXPECT_THAT(inside([&](Context& context) { (void)context.write(head); }),
                fails_with<InvalidArgument>("\"sly\"", "declared writes"));
    EXPECT_THAT(inside([&](Context& context) { (void)context.read<std::int32_t>(head); }),
                fails_with<InvalidArgument>("holds float32, not int32"));
    EXPECT_THAT(inside([&](Context&) { (void)head.data(); }),
                fails_with<InvalidState>("\"sly\"", "Context"));
    EXPECT_THAT(inside([&](Context&) { (void)(head + head); }),
                fails_with<InvalidState>("\"sly\"", "capturable closure"));
    EXPECT_NO_THROW(inside([&](Context& context) {
      EXPECT_EQ(context.read(slice(x, 0, 1, 2)), context.read(head) + 1);
    })());
  });
}

TEST_P(Closures, BadDeclarationsAreRefused) {
  const Device& device = shared_device(GetParam());
  const Closure nothing = [](Context&) {};
  EXPECT_THAT([&] { device.exec("", {}, nothing); }, fails_with<InvalidArgument>("needs a name"));
  EXPECT_THAT([&] { device.exec("f", {}, nullptr); }, fails_with<InvalidArgument>("is empty"));
  EXPECT_THAT([&] { device.exec("f", {.writes = {Tensor()}}, nothing); },
              fails_with<InvalidArgument>("undefined"));
  EXPECT_THAT([&] { device.exec("f", {.scratch_bytes = SIZE_MAX}, nothing); },
              fails_with<InvalidArgument>("2^62"));
  const ExecOptions on_copy_stream{.stream = &device.copy_stream()};
  EXPECT_THAT([&] { device.record([&] { device.exec("f", on_copy_stream, nothing); })(); },
              fails_with<InvalidArgument>("name no stream"));
}

TEST_P(Closures, ImpossibleFlopsAndUnknownArithmeticAreRefused) {
  const Device device = open();
  for (const double flops : {-1.0, 1e31, std::numeric_limits<double>::quiet_NaN()}) {
    EXPECT_THAT([&] { device.exec("work", {.flops = flops}, [](Context&) {}); },
                fails_with<InvalidArgument>("\"work\"", "flops must be from 0"));
  }
  EXPECT_THAT([&] { device.exec("work", {.arithmetic = "float64"}, [](Context&) {}); },
              fails_with<InvalidArgument>("tf32", "not \"float64\""));
}

TEST_P(Closures, AnExceptionIsNestedInOneThatNamesTheNode) {
  const Device& device = shared_device(GetParam());
  for (const bool capturable : {false, true}) {
    eager_and_recorded(device, [&](const auto& run) {
      const auto throwing = [&](auto exception) {
        run([&] {
          const Scope scope("block");
          device.exec("norm", {.capturable = capturable},
                      [exception](Context&) { throw decltype(exception)(exception); });
        });
      };
      EXPECT_THAT([&] { throwing(FileError("gone")); },
                  fails_with<FileError>("\"block/norm\"", "gone"));
      try {
        throwing(std::out_of_range("too far"));
        ADD_FAILURE() << "nothing was thrown";
      } catch (const ClosureError& error) {
        EXPECT_THAT(error.what(), testing::AllOf(HasSubstr("\"block/norm\" (closure_test.cpp:"),
                                                 HasSubstr("too far")));
        EXPECT_THROW(std::rethrow_if_nested(error), std::out_of_range);
      }
    });
  }
}

TEST_P(Closures, AProgramWhoseClosureFailedRunsAgain) {
  const Device& device = shared_device(GetParam());
  for (const bool capturable : {false, true}) {
    std::atomic<bool> broken = true;
    Program step = device.record([&](const Tensor& x) {
      const Tensor twice = x + x;
      for (int branch = 0; branch < 3; ++branch) {
        device.exec("moody", {.reads = {twice}, .capturable = capturable}, [&](Context&) {
          if (broken) throw std::runtime_error("not now");
        });
      }
      return twice + x;
    });
    EXPECT_THROW(step(row(device, {1})), ClosureError);
    broken = false;
    EXPECT_EQ(step(row(device, {1})).item(), 3);
  }
}

TEST_P(Closures, EagerWorkMayTakeAnAlternateStream) {
  const Device& device = shared_device(GetParam());
  const Stream& side = device.alternate_stream(0);
  const Tensor y = device.zeros({3});
  {
    const Tensor x = ramp(device, {3});
    device.exec("aside", {.reads = {x}, .writes = {y}, .scratch_bytes = 12, .stream = &side},
                [&](Context& context) {
                  EXPECT_EQ(context.stream().impl(), side.impl());
                  enqueue_copy(context, context.scratch().data(), context.read(x), 12);
                  enqueue_copy(context, context.write(y), context.scratch().data(), 12);
                });
  }
  const Tensor in_its_place = ramp(device, {3}, 7);
  device.compute_stream().wait_for(side);
  EXPECT_EQ(y.to_vector(), (Floats{0, 1, 2}));
  EXPECT_EQ(in_its_place.to_vector(), (Floats{7, 8, 9}));
}

TEST(CpuClosures, IndependentCapturableOnesOverlap) {
  const Device& device = shared_device("cpu");
  Rendezvous rendezvous;
  const auto met = [&] {
    Tensor flag = device.empty({});
    device.exec("meet", {.writes = {flag}, .capturable = true},
                [&, flag](Context& context) { *context.write(flag) = rendezvous.meet() ? 1 : 0; });
    return flag;
  };
  EXPECT_EQ(device.record([&] { return met() + met(); })().item(), 2);
}

}  // namespace
}  // namespace reprise::test
