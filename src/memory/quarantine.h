#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>

#include "memory/pool.h"
#include "memory/timeline.h"

namespace reprise::memory {

/// Keeps released blocks from their pool until their stream has passed the release. Memory that the
/// host touches needs this, since the host is in no stream's order. One thread at a time.
class Quarantine {
 public:
  /// `pool` outlives this.
  explicit Quarantine(Pool& pool) : pool_(&pool) {}
  /// Waits like `drain`.
  ~Quarantine();
  Quarantine(const Quarantine&) = delete;
  Quarantine& operator=(const Quarantine&) = delete;
  Quarantine(Quarantine&&) = delete;
  Quarantine& operator=(Quarantine&&) = delete;

  /// If the stream is broken, the block stays out of use until the pool ends.
  void admit(std::byte* block, Timeline* user) noexcept;
  /// Gives the pool the blocks whose time has come. Never blocks.
  void collect();
  /// Waits for every block, and gives it to the pool.
  void drain();

 private:
  struct Entry {
    std::byte* block = nullptr;
    Timeline::Point point = 0;
  };

  Pool* pool_;
  std::map<std::shared_ptr<Timeline>, std::deque<Entry>> queues_;
};

}  // namespace reprise::memory
