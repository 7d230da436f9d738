#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <set>
#include <stdexcept>
#include <vector>

#include "base/build.h"
#include "reprise/input_queue.h"
#include "reprise/ops/elementwise.h"
#include "reprise/readback.h"
#include "tests/profile/busy.h"
#include "tests/runtime/counted_new.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

REPRISE_ON_EACH_DEVICE(Inputs);
REPRISE_ON_EACH_DEVICE(Readbacks);

// Lets the host and the copy stream get ahead of the compute stream. The CPU has no such lag.
void delay(const Device& device, std::chrono::nanoseconds duration) {
  if constexpr (kCudaBuilt) {
    if (device.id().kind != DeviceKind::cuda) return;
    device.exec("delay", {}, [=](Context& context) { occupy_gpu(context, duration); });
  }
}

// Batch n is n in every element.
InputQueue counting(const Device& device, int batches, const Shape& shape = {4}) {
  return InputQueue(device, {{.shape = shape}},
                    [batches, shape, made = 0](const HostBatch& batch) mutable {
                      std::ranges::fill(batch.values(0), static_cast<float>(made));
                      return made++ < batches ? shape[0] : 0;
                    });
}

std::vector<double> first_numbers(std::size_t count) {
  std::vector<double> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0);
  return numbers;
}

TEST_P(Inputs, ComeInOrderWithShortBatchesAndThenEnd) {
  const std::vector<std::int64_t> rows{3, 1, 3, 3, 2, 0};
  std::atomic<int> calls = 0;
  InputQueue queue(open(), {{.shape = {3, 2}}, {.shape = {3}, .dtype = DType::int64}},
                   [&](const HostBatch& batch) {
                     const int number = calls++;
                     std::ranges::fill(batch.values(0), static_cast<float>(number));
                     std::ranges::fill(batch.values<std::int64_t>(1), -number);
                     return rows.at(number);
                   });
  for (int number = 0; number < 5; ++number) {
    const auto batch = queue.next();
    ASSERT_EQ(batch.size(), 2);
    EXPECT_EQ(batch[0].layout(), Layout::dense({rows[number], 2}));
    EXPECT_THAT(batch[0].to_vector(), Each(number));
    EXPECT_EQ(batch[1].to_vector<std::int64_t>(), std::vector<std::int64_t>(rows[number], -number));
  }
  EXPECT_TRUE(queue.next().empty());
  EXPECT_TRUE(queue.next().empty());
  EXPECT_EQ(calls, 6);
}

TEST_P(Inputs, AreNotOverwrittenWhileASlowStepHasYetToReadThem) {
  const Device device = open();
  Program step = device.record([](const Tensor& x) { return x + 0; });
  Readback seen(device);
  InputQueue queue = counting(device, 40, {1});
  for (auto batch = queue.next(); !batch.empty(); batch = queue.next()) {
    delay(device, 2ms);
    seen.add(step(batch[0]));
  }
  EXPECT_EQ(seen.take_all(), first_numbers(40));
}

TEST_P(Inputs, HaveArrivedWholeWhenAFastStepReadsThem) {
  const Device device = open();
  constexpr std::int64_t kCount = 2'000'000;
  Readback seen(device);
  InputQueue queue = counting(device, 12, {kCount});
  for (auto batch = queue.next(); !batch.empty(); batch = queue.next()) {
    seen.add(batch[0].view(Layout::dense({}), (kCount - 1) * sizeof(float)));
  }
  EXPECT_EQ(seen.take_all(), first_numbers(12));
}

TEST_P(Inputs, ThatAreHeldKeepTheirValuesEvenPastTheQueue) {
  std::vector<Tensor> held;
  {
    InputQueue queue = counting(open(), 10);
    for (auto batch = queue.next(); !batch.empty(); batch = queue.next()) held.push_back(batch[0]);
  }
  ASSERT_EQ(held.size(), 10);
  for (int number = 0; number < 10; ++number) EXPECT_THAT(held[number].to_vector(), Each(number));
}

TEST_P(Inputs, UseThreeAddressesAndAllocateNothingThoughTheLatestIsHeld) {
  const Device device = open();
  InputQueue queue = counting(device, 50);
  const std::size_t reservations = device.memory().allocation_count;
  std::set<void*> addresses;
  std::size_t news = 0;
  Tensor latest;
  for (int number = 0; number < 50; ++number) {
    const std::size_t before = new_count();
    latest = queue.next()[0];
    news += new_count() - before;
    addresses.insert(latest.data());
  }
  EXPECT_EQ(addresses.size(), 3);
  EXPECT_EQ(news, 0);
  EXPECT_EQ(device.memory().allocation_count, reservations);
}

TEST_P(Inputs, AreFollowedByTheProducersException) {
  InputQueue queue(open(), {{.shape = {1}}}, [made = 0](const HostBatch& batch) mutable {
    if (made == 2) throw std::out_of_range("a bad record");
    batch.values(0)[0] = static_cast<float>(made++);
    return 1;
  });
  EXPECT_EQ(queue.next()[0].item(), 0);
  EXPECT_EQ(queue.next()[0].item(), 1);
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT([&] { (void)queue.next(); }, fails_with<std::out_of_range>("a bad record"));
  }
}

TEST_P(Inputs, RunThreeAheadAndStopWhenTheQueueEndsEarly) {
  const Device device = open();
  std::atomic<int> calls = 0;
  {
    const InputQueue queue(device, {{.shape = {1}}}, [&](const HostBatch&) {
      ++calls;
      calls.notify_all();
      return 1;
    });
    for (int seen = 0; seen < 3; seen = calls) calls.wait(seen);
  }
  EXPECT_EQ(calls, 3);
  EXPECT_EQ(device.memory().usage("inputs").live_bytes, 0);
  EXPECT_EQ(device.memory().usage("inputs", Space::pinned).live_bytes, 0);
}

TEST_P(Inputs, ThatAreMisdeclaredOrMisfilledAreRefused) {
  const Device device = open();
  const auto first = [&](const std::vector<InputSpec>& specs, const InputQueue::Producer& fill) {
    return [=] { (void)InputQueue(device, specs, fill).next(); };
  };
  const auto three = [](const HostBatch&) { return 3; };
  const std::vector<InputSpec> two{{.shape = {2}}};
  EXPECT_THAT(first({}, three), fails_with<InvalidArgument>("at least one tensor"));
  EXPECT_THAT(first({{.shape = {0, 2}}}, three), fails_with<InvalidArgument>("no rows"));
  EXPECT_THAT(first({{.shape = {3}}, {.shape = {4}}}, three),
              fails_with<InvalidArgument>("tensor 1 has 4 rows"));
  EXPECT_THAT(first(two, nullptr), fails_with<InvalidArgument>("empty function"));
  EXPECT_THAT(first(two, three), fails_with<InvalidArgument>("returned 3 rows"));
  EXPECT_THAT(first(two, [](const HostBatch& batch) { return std::ssize(batch.values(1)); }),
              fails_with<InvalidArgument>("no tensor 1"));
  EXPECT_THAT(first(two, [](const HostBatch& batch) { return std::ssize(batch.values<bool>(0)); }),
              fails_with<InvalidArgument>("holds float32"));
  InputQueue queue = counting(device, 1);
  EXPECT_THAT([&] { device.record([&] { (void)queue.next(); })(); },
              fails_with<InvalidState>("InputQueue::next"));
}

TEST_P(Readbacks, ReturnEachValueOnceInOrderThoughTheTensorIsOverwritten) {
  const Device device = open();
  const Tensor counter = device.zeros({});
  Program count = device.record([=] { assign(counter, counter + 1); });
  Readback readback(device);
  std::vector<double> values;
  for (int step = 0; step < 700; ++step) {
    readback.add(counter);
    count();
    if (step % 300 == 0) std::ranges::copy(readback.take_arrived(), std::back_inserter(values));
  }
  std::ranges::copy(readback.take_all(), std::back_inserter(values));
  EXPECT_EQ(values, first_numbers(700));
  EXPECT_THAT(readback.take_all(), IsEmpty());
}

TEST_P(Readbacks, TakeEveryDtypeAndHaveArrivedOnceTheDeviceIsIdle) {
  const Device device = open();
  Readback readback(device);
  delay(device, 2ms);
  readback.add(device.tensor(std::array{BFloat16{0x4040}}, {1}));
  readback.add(device.tensor(std::array{Float16{0x3e00}}, {1, 1}));
  readback.add(device.tensor(std::array{std::int32_t{-7}}, {}));
  readback.add(device.tensor(std::array{std::int64_t{1} << 40U}, {}));
  readback.add(device.tensor(std::array{std::uint8_t{200}}, {}));
  readback.add(device.tensor(std::array{true}, {}));
  device.wait();
  EXPECT_THAT(readback.take_arrived(), ElementsAre(3, 1.5, -7, 0x1p40, 200, 1));
}

TEST_P(Readbacks, RefuseWhatIsNotOneValueOfTheirDevice) {
  const Device device = open();
  Readback readback(device);
  EXPECT_THAT([&] { readback.add(device.zeros({2})); }, fails_with<InvalidArgument>("single"));
  EXPECT_THAT([&] { readback.add(Tensor()); }, fails_with<InvalidArgument>("undefined"));
  EXPECT_THAT([&] { readback.add(open().zeros({})); },
              fails_with<InvalidArgument>("another Device"));
  EXPECT_THAT([&] { device.record([&] { readback.add(device.zeros({})); })(); },
              fails_with<InvalidState>("Readback::add"));
  EXPECT_THAT(readback.take_all(), IsEmpty());
}

}  // namespace
}  // namespace reprise::test
