#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "memory/timeline.h"

namespace reprise::memory {

/// Small and large blocks come from different chunks, so that a few bytes in use do not keep a
/// large chunk from being released.
enum class SizeClass : std::uint8_t { small, large };

/// Cuts chunks into blocks: best fit, split and merge, each in logarithmic time. A free block
/// remembers the timeline whose work may still use it, and is *settled* if there is none. The
/// memory itself is never touched. One thread at a time.
class FreeList {
 public:
  struct Fit {
    std::byte* address = nullptr;
    std::size_t bytes = 0;
  };

  /// Adds one settled block.
  void add_chunk(std::span<std::byte> chunk, SizeClass size_class);
  /// Forgets a chunk if it is one settled block, and says whether it was.
  bool remove_chunk(std::span<std::byte> chunk) noexcept;

  /// The smallest free block of at least `bytes` that `user`, and nothing else, may still use.
  [[nodiscard]] std::optional<Fit> best_fit(std::size_t bytes, SizeClass size_class,
                                            const Timeline* user) const;
  /// Puts the first `bytes` of a free block in use.
  void take(std::byte* address, std::size_t bytes);
  /// Frees a block and returns its size. It allocates nothing.
  std::size_t give_back(std::byte* address, std::shared_ptr<Timeline> user) noexcept;

  /// The timelines that may still use some free block.
  [[nodiscard]] std::vector<std::shared_ptr<Timeline>> users() const;
  /// Notes that `user` is done with its free blocks.
  void settle(const Timeline& user) noexcept;

 private:
  struct Key {
    std::uintptr_t user = 0;
    SizeClass size_class = SizeClass::small;
    std::size_t bytes = 0;
    std::byte* address = nullptr;

    friend auto operator<=>(const Key&, const Key&) = default;
  };
  using Index = std::map<Key, std::shared_ptr<Timeline>>;

  struct Block {
    std::size_t bytes = 0;
    SizeClass size_class = SizeClass::small;
    bool starts_chunk = false;
    /// A block in use keeps its node of the index here, so freeing it cannot fail.
    Index::node_type node;
    Index::iterator entry;  ///< Of a free block.

    [[nodiscard]] bool free() const { return node.empty(); }
  };
  using Blocks = std::map<std::byte*, Block>;

  Blocks::iterator add_block(std::span<std::byte> bytes, SizeClass size_class);
  void list(Blocks::iterator block, std::shared_ptr<Timeline> user) noexcept;
  std::shared_ptr<Timeline> unlist(Block& block) noexcept;
  bool absorb_user(Block& neighbour, std::shared_ptr<Timeline>& user) noexcept;

  Blocks blocks_;
  Index index_;
};

}  // namespace reprise::memory
