#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "memory/lease.h"
#include "memory/timeline.h"

namespace reprise::memory {

/// A host buffer that copies pass through. It is filled one segment at a time, and a segment is
/// filled again once its streams have passed its last copy, so small copies share one mark and the
/// host waits only when every segment is in flight. Any thread may use it.
class StagingRing {
 public:
  static constexpr std::size_t kMaxSegments = 16;

  /// `buffer` is not empty.
  explicit StagingRing(std::unique_ptr<Lease> buffer);
  /// Waits for the copies in flight.
  ~StagingRing();
  StagingRing(const StagingRing&) = delete;
  StagingRing& operator=(const StagingRing&) = delete;
  StagingRing(StagingRing&&) = delete;
  StagingRing& operator=(StagingRing&&) = delete;

  /// Calls `use(offset, piece)` for pieces of the buffer whose sizes add up to `bytes`. A piece is
  /// the host's during that call, and then belongs to the work that the call added to `user`.
  template <class Use>
  void pass(std::size_t bytes, Timeline& user, const Use& use) {
    for (std::size_t offset = 0; offset < bytes;) {
      const std::scoped_lock lock(mutex_);
      const std::span<std::byte> piece = take(bytes - offset, user);
      use(offset, piece);
      offset += piece.size();
    }
  }

 private:
  struct Claim {
    std::shared_ptr<Timeline> user;
    Timeline::Point point = 0;  ///< Set when the segment is closed.
  };

  struct Segment {
    std::span<std::byte> bytes;
    std::vector<Claim> claims;
  };

  [[nodiscard]] std::span<std::byte> take(std::size_t wanted, Timeline& user);
  void close_segment();
  void open_segment();

  std::unique_ptr<Lease> buffer_;
  std::mutex mutex_;
  std::vector<Segment> segments_;  ///< From the one closed longest ago to the open one.
  std::span<std::byte> rest_;      ///< Of the open segment.
};

}  // namespace reprise::memory
