// What every backend promises, through the public API.

#include <gmock/gmock.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <thread>
#include <utility>

#include "device/recording_mark.h"
#include "reprise/device.h"
#include "tests/device/bytes.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

constexpr std::array kSpaces{Space::device, Space::temporary, Space::unified, Space::pinned};

REPRISE_ON_EACH_DEVICE(Devices);

TEST_P(Devices, DescribeTheirHardware) {
  const Device device = open();
  const DeviceProperties& properties = device.properties();
  EXPECT_EQ(to_string(device.id()), on_gpu() ? "cuda:0" : "cpu");
  EXPECT_FALSE(properties.name.empty());
  EXPECT_GT(properties.processors, 0);
  EXPECT_EQ(properties.compute_major >= 8, on_gpu());
  EXPECT_EQ(properties.max_threads_per_block > 0, on_gpu());
  EXPECT_EQ(properties.shared_memory_bytes_per_block > 0, on_gpu());
  EXPECT_GT(device.memory().free_bytes, 0U);
  EXPECT_LE(device.memory().free_bytes, properties.memory_bytes);
  EXPECT_NE(device, open());
}

TEST_P(Devices, RefuseBadOptions) {
  const Device other = open();
  for (const int count : {-1, 32}) {
    EXPECT_THAT([&] { (void)open({.alternate_streams = count}); },
                fails_with<InvalidArgument>("alternate_streams"));
  }
  EXPECT_THAT([&] { (void)open({.share_pool_with = &other, .pool_limit_bytes = 1}); },
              fails_with<InvalidArgument>("share_pool_with"));
  EXPECT_THROW((void)other.alternate_stream(3), InvalidArgument);
  EXPECT_THROW((void)other.alternate_stream(-1), InvalidArgument);
}

TEST_P(Devices, MakeEachStreamOnceWhicheverThreadAsksFirst) {
  const Device device = open({.alternate_streams = 2});
  const auto streams = [&] {
    return std::vector{device.compute_stream().impl(), device.copy_stream().impl(),
                       device.communication_stream().impl(), device.alternate_stream(0).impl(),
                       device.alternate_stream(1).impl()};
  };
  decltype(streams()) theirs;
  std::thread thread([&] { theirs = streams(); });
  auto ours = streams();
  thread.join();
  EXPECT_EQ(ours, theirs);
  std::ranges::sort(ours);
  EXPECT_EQ(std::ranges::adjacent_find(ours), ours.end());
}

TEST_P(Devices, TimeTheSpanBetweenEvents) {
  const Device device = open();
  const Event start = device.compute_stream().record();
  start.wait();
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  const Event end = device.copy_stream().record();
  EXPECT_GT(end.since(start), Microseconds(1500));
  EXPECT_TRUE(end.done());
}

TEST_P(Devices, RefuseHandlesThatWereMovedFrom) {
  std::vector<Device> devices{open()};
  std::vector<Stream> streams;
  std::vector<Event> events;
  streams.push_back(devices[0].make_stream());
  events.push_back(streams[0].record());
  const std::tuple moved(std::move(devices[0]), std::move(streams[0]), std::move(events[0]));
  EXPECT_THROW(devices[0].wait(), InvalidState);
  EXPECT_THROW(streams[0].wait(), InvalidState);
  EXPECT_THROW(events[0].wait(), InvalidState);
  const std::array<const Stream*, 1> null{};
  EXPECT_THROW(wait_for_streams(null, {}), InvalidArgument);
}

TEST_P(Devices, AreOutlivedByTheirStreamsEventsAndReservations) {
  std::optional<Device> device = open({.scratch = ScratchSize::bytes(kMiB)});
  const Stream stream = device->make_stream();
  const Bytes values = random_bytes(1000, 1);
  std::vector<Reservation> blocks;
  for (const Space space : kSpaces) {
    blocks.push_back(device->reserve(values.size(), {.space = space}));
    device->copy(blocks.back().bytes(), values, {.blocking = false});
  }
  const Event copied = device->compute_stream().record();
  device.reset();
  stream.wait_for(copied);
  const Device other = open();
  for (const Reservation& block : blocks) {
    EXPECT_EQ(downloaded(other, block.bytes(), &stream), values);
  }
}

void keep_a_static_device(const std::string& name) {
  // Made before the GPU's context, so its destructor runs late.
  static std::optional<std::pair<Device, Reservation>> held;
  const Device device = Device::open(name);
  held.emplace(device, device.reserve(kMiB));
  device.copy(held->second.bytes(), Bytes(kMiB), {.blocking = false});
}

TEST_P(Devices, MayEndWithTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        keep_a_static_device(GetParam());
        std::exit(0);  // NOLINT(concurrency-mt-unsafe): static destructors are under test.
      },
      testing::ExitedWithCode(0), testing::Not(testing::HasSubstr("failed")));
}

REPRISE_ON_EACH_DEVICE(Memory);

TEST_P(Memory, EverySpaceIsAlignedTaggedAndLocated) {
  const Device device = open({.scratch = ScratchSize::bytes(kMiB)});
  for (const Space space : kSpaces) {
    SCOPED_TRACE(to_string(space));
    Reservation block = device.reserve(1001, {.space = space, .tag = "mine"});
    EXPECT_EQ(block.size_bytes(), 1001U);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block.data()) % 256, 0U);
    EXPECT_EQ(device_of(&block.bytes()[1000]), space == Space::pinned ? DeviceId{} : device.id());
    EXPECT_EQ(device.memory().usage("mine", space).live_bytes, 1001U);
    block.release();
    EXPECT_EQ(block.data(), nullptr);
    EXPECT_THAT(device.memory().usage("mine", space),
                testing::FieldsAre("mine", space, 0, 1001, 0, 1));
    EXPECT_EQ(device.reserve(0, {.space = space}).data(), nullptr);
  }
  EXPECT_EQ(device_of(&device), DeviceId{});
  EXPECT_EQ(device_of(nullptr), DeviceId{});
}

TEST_P(Memory, ScratchServesTheComputeStreamAndTheRestOverflows) {
  const Device device = open({.scratch = ScratchSize::bytes(4096)});
  const Reservation fits = device.reserve(1024, {.space = Space::temporary});
  const Reservation large = device.reserve(4096, {.space = Space::temporary});
  const Reservation aside =
      device.reserve(1, {.space = Space::temporary, .stream = &device.copy_stream()});
  const MemoryReport report = device.memory();
  EXPECT_EQ(report.scratch_left_bytes, 3072U);
  EXPECT_EQ(report.overflow_count, 2U);
  EXPECT_EQ(report.usage(tags::kOverflow).live_bytes, 4097U);
  EXPECT_EQ(open({.scratch = ScratchSize::fraction(0.5)}).memory().scratch_bytes,
            device.properties().memory_bytes / 2);
}

TEST_P(Memory, DevicesShareAPoolAndItsLimit) {
  const Device first = open({.pool_limit_bytes = 8 * kMiB});
  const Device second = open({.share_pool_with = &first});
  Reservation block = first.reserve(6 * kMiB, {.tag = tags::kWeights});
  EXPECT_THAT([&] { (void)second.reserve(4 * kMiB); },
              fails_with<OutOfMemory>("4.00 MiB", "2.00 MiB", "weights"));
  const void* const address = block.data();
  block.release();
  EXPECT_EQ(second.reserve(4 * kMiB).data(), address);
  EXPECT_EQ(second.reserve(8 * kMiB).size_bytes(), 8 * kMiB);
  first.release_idle_memory();
  EXPECT_EQ(second.memory().pool_bytes, 0U);
  EXPECT_EQ(second.memory().pool_peak_bytes, 8 * kMiB);
}

TEST_P(Memory, TooMuchIsRefusedInEverySpaceAndTheDeviceStaysUsable) {
  const Device device = open({.scratch = ScratchSize::bytes(kMiB)});
  for (const Space space : kSpaces) {
    for (const std::size_t bytes : {kMiB << 26U, std::numeric_limits<std::size_t>::max()}) {
      EXPECT_THAT(
          [&] { (void)device.reserve(bytes, {.space = space}); },
          testing::Throws<OutOfMemory>(testing::Property(&OutOfMemory::requested_bytes, bytes)));
    }
    EXPECT_NE(device.reserve(8, {.space = space}).data(), nullptr);
  }
}

TEST_P(Memory, SizesPastFourGibibytesWork) {
  const Device device = open();
  constexpr std::size_t kFar = 4096 * kMiB;
  if (!on_gpu() && device.properties().memory_bytes < kFar + 2 * kMiB) {
    GTEST_SKIP() << "this machine has no more than 4 GiB";
  }
  const Reservation block = device.reserve(kFar + 100);
  device.copy(block.bytes().first(100), random_bytes(100, 1));
  device.copy(block.bytes().last(100), random_bytes(100, 2));
  EXPECT_EQ(downloaded(device, block.bytes().first(100)), random_bytes(100, 1));
  EXPECT_EQ(downloaded(device, block.bytes().subspan(kFar)), random_bytes(100, 2));
  EXPECT_GT(device.memory().live_bytes, kFar);
}

REPRISE_ON_EACH_DEVICE(Copies);

// Sends bytes from ordinary memory into `from`, on into `to`, and back, with no wait between.
void expect_round_trip(const Device& device, std::span<std::byte> to, std::span<std::byte> from,
                       const CopyOptions& options, unsigned seed) {
  const Bytes values = random_bytes(to.size(), seed);
  device.copy(from, values, options);
  device.copy(to, from, options);
  EXPECT_TRUE(downloaded(device, to, options.stream) == values);
}

TEST_P(Copies, GoInEveryDirectionThroughStagingOfAnySize) {
  constexpr std::size_t kBytes = 5003;
  unsigned seed = 0;
  for (const std::size_t staging : {std::size_t{0}, std::size_t{4099}, kMiB}) {
    const Device device = open({.staging_bytes = staging});
    Bytes ordinary(2 * kBytes);
    const std::array blocks{device.reserve(2 * kBytes),
                            device.reserve(2 * kBytes, {.space = Space::unified}),
                            device.reserve(2 * kBytes, {.space = Space::pinned})};
    const std::array<std::span<std::byte>, 4> places{blocks[0].bytes(), blocks[1].bytes(),
                                                     blocks[2].bytes(), ordinary};
    for (std::size_t pair = 0; pair < 16; ++pair) {
      for (const CopyOptions options :
           {CopyOptions{}, CopyOptions{.blocking = false},
            CopyOptions{
                .blocking = false, .borrow_source = true, .stream = &device.copy_stream()}}) {
        SCOPED_TRACE(testing::Message() << "staging " << staging << ", from " << pair % 4 << " to "
                                        << pair / 4 << ", options " << seed % 3);
        expect_round_trip(device, places.at(pair / 4).first(kBytes),
                          places.at(pair % 4).last(kBytes), options, seed++);
      }
    }
    EXPECT_EQ(device.memory().usage(tags::kStaging, Space::pinned).live_bytes,
              on_gpu() ? staging : 0);
  }
}

TEST_P(Copies, AreCheckedBeforeAnyByteMoves) {
  const Device device = open();
  const Reservation block = device.reserve(16);
  const std::span<std::byte> bytes = block.bytes();
  const Bytes values = random_bytes(16, 1);
  device.copy(bytes, values);
  EXPECT_THAT([&] { device.copy(bytes, Bytes(15)); }, fails_with<InvalidArgument>("15", "16"));
  EXPECT_THAT([&] { device.copy(bytes.first(9), bytes.last(9)); },
              fails_with<InvalidArgument>("overlap"));
  const std::span null(static_cast<const std::byte*>(nullptr), 16);
  EXPECT_THAT([&] { device.copy(bytes, null); }, fails_with<InvalidArgument>("source is null"));
  {
    const RecordingMark recording;
    EXPECT_THAT([&] { device.copy(bytes, Bytes(16)); }, fails_with<InvalidState>("Device::copy"));
  }
  device.copy({}, {});
  EXPECT_EQ(downloaded(device, bytes), values);
}

TEST_P(Copies, AndReservationsComeFromManyThreadsAtOnce) {
  const Device device = open({.scratch = ScratchSize::bytes(8192), .staging_bytes = 16384});
  const auto work = [&](unsigned number) {
    const Stream own = device.make_stream();
    const Stream* const stream = number % 2 == 0 ? &own : nullptr;
    for (unsigned round = 0; round < 40; ++round) {
      const std::size_t bytes = 1 + (number * 40 + round) * 37;
      const Space space = round % 2 == 0 ? Space::temporary : Space::pinned;
      const Reservation from = device.reserve(bytes, {.stream = stream});
      const Reservation to = device.reserve(bytes, {.space = space, .stream = stream});
      expect_round_trip(device, to.bytes(), from.bytes(), {.blocking = false, .stream = stream},
                        number * 40 + round);
      // Still in flight at the release, so it spoils the next owner's bytes if order is not kept.
      device.copy(from.bytes(), Bytes(bytes), {.blocking = false, .stream = stream});
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (unsigned number = 0; number < 4; ++number) threads.emplace_back(work, number);
  }
  const MemoryReport report = device.memory();
  EXPECT_EQ(report.live_bytes, report.usage(tags::kScratch).live_bytes);
  EXPECT_EQ(report.scratch_left_bytes, 8192U);
}

}  // namespace
}  // namespace reprise::test
