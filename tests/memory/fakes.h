#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "base/layout.h"
#include "memory/heap.h"
#include "memory/timeline.h"

namespace reprise::test {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

/// Hands out addresses with no memory behind them, each chunk right after the last one.
class FakeAllocator : public Allocator {
 public:
  FakeAllocator() = default;
  ~FakeAllocator() override { EXPECT_TRUE(chunks.empty()) << "a chunk was never given back"; }
  FakeAllocator(const FakeAllocator&) = delete;
  FakeAllocator& operator=(const FakeAllocator&) = delete;

  void* allocate(std::size_t bytes) override {
    if (before_allocate) before_allocate();
    if (bytes > capacity_bytes - held_bytes) return nullptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is never used.
    auto* const chunk = reinterpret_cast<std::byte*>(next + misalignment);
    next += align_up(bytes, kBlockAlignment);
    chunks[chunk] = bytes;
    held_bytes += bytes;
    ++allocation_count;
    return chunk;
  }

  void deallocate(void* pointer, std::size_t bytes) noexcept override {
    auto* const chunk = static_cast<std::byte*>(pointer);
    if (before_deallocate) before_deallocate(chunk, bytes);
    EXPECT_EQ(chunks[chunk], bytes);
    chunks.erase(chunk);
    held_bytes -= bytes;
  }

  [[nodiscard]] bool has_in_one_chunk(std::byte* block, std::size_t bytes) const {
    auto chunk = chunks.upper_bound(block);
    if (chunk == chunks.begin()) return false;
    --chunk;
    return block + bytes <= chunk->first + chunk->second;
  }

  std::size_t capacity_bytes = 64 * kGiB;
  std::size_t misalignment = 0;
  std::function<void()> before_allocate;
  std::function<void(std::byte*, std::size_t)> before_deallocate;

  std::map<std::byte*, std::size_t> chunks;
  std::size_t held_bytes = 0;
  std::size_t allocation_count = 0;
  std::uintptr_t next = kGiB;
};

/// A stream whose work is numbered from 1, and runs only when the test or a wait says so.
class FakeTimeline final : public memory::Timeline {
 public:
  Point add_work() { return ++added; }
  void run_all() { run = added; }

  /// Whether work added from now on comes after work `number` of `other`.
  [[nodiscard]] bool comes_after(const FakeTimeline& other, Point number) {
    return &other == this || number <= other.run || number <= followed[&other];
  }

  Point mark() override { return added; }
  bool passed(Point point) override { return point <= run; }
  bool idle() override { return run == added; }

  void wait(Point point) override {
    if (point > run) ++host_waits;
    run = std::max(run, point);
  }

  void follow(memory::Timeline& other) override { followed[&other] = other.mark(); }

  Point added = 0;
  Point run = 0;
  int host_waits = 0;
  std::map<const memory::Timeline*, Point> followed;
};

/// A stream with one piece of work that has not run.
inline std::shared_ptr<FakeTimeline> busy_timeline() {
  auto timeline = std::make_shared<FakeTimeline>();
  timeline->add_work();
  return timeline;
}

/// A heap whose three spaces all draw on `allocator`.
inline std::shared_ptr<memory::Heap> heap_over(const std::shared_ptr<FakeAllocator>& allocator,
                                               std::optional<std::size_t> limit_bytes = {}) {
  const memory::Source source{.allocator = allocator, .capacity = [allocator] {
                                return memory::Capacity{
                                    .free_bytes = allocator->capacity_bytes - allocator->held_bytes,
                                    .total_bytes = allocator->capacity_bytes};
                              }};
  return std::make_shared<memory::Heap>("fake", memory::Sources{source, source, source},
                                        limit_bytes);
}

}  // namespace reprise::test
