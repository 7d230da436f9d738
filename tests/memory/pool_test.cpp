#include "memory/pool.h"

#include <gtest/gtest.h>

#include <array>
#include <limits>
#include <random>
#include <stdexcept>
#include <vector>

#include "reprise/error.h"
#include "tests/memory/fakes.h"

namespace reprise::test {
namespace {

using memory::Pool;

class PoolTest : public testing::Test {
 protected:
  std::shared_ptr<FakeAllocator> raw_ = std::make_shared<FakeAllocator>();
  std::shared_ptr<FakeTimeline> first_ = busy_timeline();
  std::shared_ptr<FakeTimeline> second_ = busy_timeline();
  Pool pool_{raw_};
};

TEST_F(PoolTest, SmallRequestsShareAChunkAndALargeOneGetsAboutItsOwnSize) {
  for (int count = 0; count < 8; ++count) ASSERT_NE(pool_.allocate(256 * kKiB, nullptr), nullptr);
  EXPECT_EQ(raw_->held_bytes, 2 * kMiB);
  ASSERT_NE(pool_.allocate(5 * kGiB + 1, nullptr), nullptr);
  EXPECT_EQ(raw_->held_bytes, 5 * kGiB + 4 * kMiB);
  EXPECT_EQ(pool_.figures().live_bytes, 5 * kGiB + 2 * kMiB + 256);
}

TEST_F(PoolTest, TheTightestHoleIsTakenAndNeighboursMerge) {
  std::vector<std::byte*> blocks;
  for (const std::size_t kibibytes : {8, 1, 2, 1, 4, 1}) {
    blocks.push_back(pool_.allocate(kibibytes * kKiB, nullptr));
  }
  for (const int index : {0, 2, 4}) pool_.release(blocks[index], nullptr);
  EXPECT_EQ(pool_.allocate(3 * kKiB, nullptr), blocks[4]);
  pool_.release(blocks[1], nullptr);
  EXPECT_EQ(pool_.allocate(11 * kKiB, nullptr), blocks[0]);
}

TEST_F(PoolTest, ASmallBlockDoesNotPinALargeChunk) {
  pool_.release(pool_.allocate(kGiB, nullptr), nullptr);
  ASSERT_NE(pool_.allocate(1, nullptr), nullptr);
  pool_.release_idle();
  EXPECT_EQ(raw_->held_bytes, 2 * kMiB);
}

TEST_F(PoolTest, AStreamReusesItsOwnBlockWithNoWait) {
  std::byte* const block = pool_.allocate(4 * kMiB, first_.get());
  pool_.release(block, first_.get());
  EXPECT_EQ(pool_.allocate(4 * kMiB, first_.get()), block);
  EXPECT_TRUE(first_->followed.empty());
  EXPECT_EQ(first_->host_waits, 0);
}

TEST_F(PoolTest, AnotherStreamIsMadeToWaitAndTheHostIsNot) {
  std::byte* const block = pool_.allocate(4 * kMiB, first_.get());
  pool_.release(block, first_.get());
  EXPECT_EQ(pool_.allocate(4 * kMiB, second_.get()), block);
  EXPECT_TRUE(second_->comes_after(*first_, 1));
  EXPECT_EQ(first_->host_waits + second_->host_waits, 0);
}

TEST_F(PoolTest, AnIdleStreamIsNeitherWaitedForNorKept) {
  std::byte* const block = pool_.allocate(4 * kMiB, first_.get());
  pool_.release(block, first_.get());
  first_->run_all();
  EXPECT_EQ(pool_.allocate(2 * kMiB, second_.get()), block);
  EXPECT_TRUE(second_->followed.empty());
  EXPECT_EQ(first_.use_count(), 1);
}

TEST_F(PoolTest, IdleChunksAreReleasedAfterTheirStreamToMakeRoom) {
  raw_->capacity_bytes = 10 * kMiB;
  pool_.release(pool_.allocate(6 * kMiB, first_.get()), first_.get());
  raw_->before_deallocate = [&](std::byte*, std::size_t) { EXPECT_TRUE(first_->idle()); };
  EXPECT_NE(pool_.allocate(8 * kMiB, second_.get()), nullptr);
  EXPECT_EQ(raw_->held_bytes, 8 * kMiB);
}

TEST_F(PoolTest, ALimitThatIsNoMultipleOfAChunkCanBeUsedToTheEnd) {
  Pool limited(raw_, 3 * kMiB + kKiB);
  EXPECT_NE(limited.allocate(3 * kMiB - kKiB, nullptr), nullptr);
  EXPECT_NE(limited.allocate(2 * kKiB, nullptr), nullptr);
  EXPECT_EQ(limited.allocate(1, nullptr), nullptr);
  EXPECT_EQ(raw_->held_bytes, 3 * kMiB + kKiB);
}

TEST_F(PoolTest, GrowingRequestsDoNotPileUpChunks) {
  for (std::size_t bytes = 2 * kMiB; bytes <= 400 * kMiB; bytes += 2 * kMiB) {
    pool_.release(pool_.allocate(bytes, first_.get()), first_.get());
  }
  EXPECT_LE(pool_.figures().held_peak_bytes, 800 * kMiB + Pool::kSlackBytes);
}

TEST_F(PoolTest, AbsurdSizesAreRefused) {
  constexpr std::size_t kMax = std::numeric_limits<std::size_t>::max();
  for (const std::size_t bytes : {kMax, kMax - 255, kMax - kMiB, kMax / 2, kMax / 8}) {
    EXPECT_EQ(pool_.allocate(bytes, nullptr), nullptr);
  }
  EXPECT_EQ(raw_->allocation_count, 0U);
}

TEST_F(PoolTest, AFaultyAllocatorLeavesItIntact) {
  raw_->before_allocate = [] { throw std::domain_error("the host's own"); };
  EXPECT_THROW((void)pool_.allocate(1, nullptr), std::domain_error);
  raw_->before_allocate = nullptr;
  raw_->misalignment = 16;
  EXPECT_THROW((void)pool_.allocate(1, nullptr), InvalidArgument);
  EXPECT_EQ(raw_->held_bytes + pool_.figures().held_peak_bytes + pool_.figures().live_bytes, 0U);
  raw_->misalignment = 0;
  EXPECT_NE(pool_.allocate(1, nullptr), nullptr);
}

// Random requests on three streams. The model knows every use that a released block has had.
class Workload {
 public:
  Workload(unsigned seed, Space space) : random_(seed), space_(space) {
    raw_->capacity_bytes = 48 * kMiB;
    raw_->before_deallocate = [this](std::byte* chunk, std::size_t bytes) {
      for (const Use& use : past_) {
        EXPECT_TRUE(!use.overlaps({chunk, bytes}) || use.work <= use.stream->run);
      }
    };
  }

  void step() {
    const auto& stream = streams_.at(random_() % streams_.size());
    const auto choice = random_() % 100;
    if (choice < 48) {
      reserve(stream);
    } else if (choice < 94) {
      release_one();
    } else if (choice < 99) {
      stream->run_all();
    } else {
      heap_->release_idle();
    }
  }

  void finish() {
    while (!live_.empty()) release_one();
    heap_->release_idle();
    EXPECT_EQ(raw_->held_bytes, 0U);
    EXPECT_EQ(heap_->report().live_bytes, 0U);
    EXPECT_GT(heap_->report().allocation_count, 300U);
  }

 private:
  struct Use {
    std::span<std::byte> bytes;
    FakeTimeline* stream = nullptr;
    memory::Timeline::Point work = 0;

    [[nodiscard]] bool overlaps(std::span<std::byte> other) const {
      return bytes.data() < other.data() + other.size() &&
             other.data() < bytes.data() + bytes.size();
    }
  };

  struct Live {
    std::unique_ptr<memory::Lease> lease;
    Use use;
  };

  void reserve(const std::shared_ptr<FakeTimeline>& stream) {
    const std::size_t most = std::size_t{1} << (8 + random_() % 16);
    std::unique_ptr<memory::Lease> lease;
    try {
      lease = heap_->reserve({.bytes = 1 + random_() % most, .space = space_, .user = stream});
    } catch (const OutOfMemory&) {
      EXPECT_FALSE(live_.empty());
      return;
    }
    const std::span<std::byte> bytes = lease->bytes();
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(bytes.data()) % 256, 0U);
    EXPECT_TRUE(raw_->has_in_one_chunk(bytes.data(), bytes.size()));
    for (const Live& other : live_) EXPECT_FALSE(other.use.overlaps(bytes));
    take_over(bytes, *stream);
    live_.push_back({std::move(lease), {.bytes = bytes, .stream = stream.get()}});
  }

  // The new user is ordered after the old ones, so from now on it answers for these bytes.
  void take_over(std::span<std::byte> bytes, FakeTimeline& stream) {
    std::vector<Use> kept;
    for (const Use& use : past_) {
      if (!use.overlaps(bytes)) {
        kept.push_back(use);
        continue;
      }
      EXPECT_TRUE(space_ == Space::device ? stream.comes_after(*use.stream, use.work)
                                          : use.work <= use.stream->run);
      std::byte* const end = bytes.data() + bytes.size();
      std::byte* const old_end = use.bytes.data() + use.bytes.size();
      if (use.bytes.data() < bytes.data()) {
        kept.push_back({{use.bytes.data(), bytes.data()}, use.stream, use.work});
      }
      // The padding of the new block goes with it.
      std::byte* const padded = end + (align_up(bytes.size(), 256) - bytes.size());
      if (padded < old_end) kept.push_back({{padded, old_end}, use.stream, use.work});
    }
    past_ = std::move(kept);
  }

  void release_one() {
    if (live_.empty()) return;
    std::swap(live_[random_() % live_.size()], live_.back());
    past_.push_back(live_.back().use);
    past_.back().work = past_.back().stream->add_work();
    live_.pop_back();
  }

  std::mt19937_64 random_;
  Space space_;
  std::array<std::shared_ptr<FakeTimeline>, 3> streams_{busy_timeline(), busy_timeline(),
                                                        busy_timeline()};
  std::vector<Use> past_;
  std::shared_ptr<FakeAllocator> raw_ = std::make_shared<FakeAllocator>();
  std::shared_ptr<memory::Heap> heap_ = heap_over(raw_);
  std::vector<Live> live_;
};

TEST(RandomRequests, NeverOverlapKeepStreamOrderAndAllComeBack) {
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Workload workload(seed, seed % 4 == 0 ? Space::pinned : Space::device);
    for (int step = 0; step < 1500 && !HasFailure(); ++step) workload.step();
    workload.finish();
  }
}

}  // namespace
}  // namespace reprise::test
