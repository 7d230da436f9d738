#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "memory/free_list.h"
#include "memory/timeline.h"
#include "reprise/memory.h"

namespace reprise::memory {

struct PoolFigures {
  std::size_t held_bytes = 0;
  std::size_t held_peak_bytes = 0;
  std::size_t live_bytes = 0;
  std::size_t live_peak_bytes = 0;
};

/// Serves blocks in stream order from chunks that it keeps. One thread at a time.
class Pool {
 public:
  /// Chunks are multiples of this, which is the size of a GPU's pages, unless memory is short.
  static constexpr std::size_t kChunkBytes = std::size_t{2} << 20U;
  /// Requests up to this size share chunks of `kChunkBytes`.
  static constexpr std::size_t kSmallBytes = kChunkBytes / 2;
  /// The pool releases its idle chunks rather than grow this far past twice its peak use.
  static constexpr std::size_t kSlackBytes = std::size_t{64} << 20U;
  static constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

  explicit Pool(std::shared_ptr<Allocator> allocator, std::size_t limit_bytes = kNoLimit);
  /// Waits for the work that may still use its free blocks.
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  Pool(Pool&&) = delete;
  Pool& operator=(Pool&&) = delete;

  /// A block of more than zero `bytes` for work that is added to `user` from now on, or null if
  /// there is none even after `release_idle`.
  [[nodiscard]] std::byte* allocate(std::size_t bytes, Timeline* user);
  /// Work that `user` holds now may still use the block.
  void release(std::byte* block, Timeline* user) noexcept;
  /// Waits for the work that may still use free blocks, then gives back every unused chunk.
  void release_idle();

  [[nodiscard]] const PoolFigures& figures() const { return figures_; }
  /// How much more the limit lets it hold.
  [[nodiscard]] std::size_t headroom_bytes() const { return limit_bytes_ - figures_.held_bytes; }

 private:
  [[nodiscard]] std::byte* find_or_grow(std::size_t bytes, Timeline* user);
  [[nodiscard]] std::byte* find_ready(std::size_t bytes, SizeClass size_class,
                                      const Timeline* user) const;
  [[nodiscard]] std::byte* find_after_others(std::size_t bytes, SizeClass size_class,
                                             Timeline* user);
  [[nodiscard]] std::byte* grow(std::size_t bytes, SizeClass size_class);
  [[nodiscard]] bool hoards(std::size_t request_bytes) const;
  void settle_all();

  std::shared_ptr<Allocator> allocator_;
  std::size_t limit_bytes_;
  std::vector<std::span<std::byte>> chunks_;
  FreeList free_;
  PoolFigures figures_;
};

}  // namespace reprise::memory
