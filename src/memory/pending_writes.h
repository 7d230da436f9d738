#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "memory/timeline.h"

namespace reprise::memory {

/// Ranges of host memory that streams have yet to write. Any thread may call any member.
class PendingWrites {
 public:
  /// The one record that all its holders share, since one device may read what another writes. It
  /// ends with its last holder.
  [[nodiscard]] static std::shared_ptr<PendingWrites> of_process();

  /// Work that `writer` holds now writes `range`.
  void add(std::span<const std::byte> range, Timeline& writer);

  /// Whether a write to some byte of `range` may still be to come. Never blocks.
  [[nodiscard]] bool overlap(std::span<const std::byte> range);

 private:
  struct Write {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::shared_ptr<Timeline> writer;
    Timeline::Point point = 0;
  };

  std::mutex mutex_;
  std::vector<Write> writes_;
};

}  // namespace reprise::memory
