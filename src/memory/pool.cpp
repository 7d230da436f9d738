#include "memory/pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/layout.h"
#include "base/log.h"
#include "base/text.h"
#include "memory/teardown.h"
#include "reprise/error.h"

namespace reprise::memory {
namespace {

// No machine has this much, and sums of a few such sizes cannot overflow.
constexpr std::size_t kMaxRequestBytes = std::numeric_limits<std::size_t>::max() / 8;

bool is_tighter(const std::optional<FreeList::Fit>& fit, const std::optional<FreeList::Fit>& than) {
  return fit && (!than || fit->bytes < than->bytes);
}

// A network has many tensors of each size. Where rounding one up to whole pages would waste much, a
// chunk takes several, as long as that is little beside what the pool holds.
std::size_t chunk_for(std::size_t bytes, std::size_t held_bytes) {
  constexpr std::size_t kMostBlocks = 8;
  for (std::size_t count = 1; count <= kMostBlocks && count * bytes <= held_bytes / 8; ++count) {
    const std::size_t chunk = align_up(count * bytes, Pool::kChunkBytes);
    if (chunk - count * bytes <= chunk / 64) return chunk;
  }
  return align_up(bytes, Pool::kChunkBytes);
}

}  // namespace

Pool::Pool(std::shared_ptr<Allocator> allocator, std::size_t limit_bytes)
    : allocator_(std::move(allocator)), limit_bytes_(limit_bytes) {}

Pool::~Pool() {
  without_throwing("waiting for a pool's streams", [&] { settle_all(); });
  for (const std::span<std::byte> chunk : chunks_) {
    allocator_->deallocate(chunk.data(), chunk.size());
  }
}

std::byte* Pool::allocate(std::size_t bytes, Timeline* user) {
  if (bytes > kMaxRequestBytes) return nullptr;
  const std::size_t rounded = align_up(bytes, kBlockAlignment);
  std::byte* const block = find_or_grow(rounded, user);
  if (!block) return nullptr;
  free_.take(block, rounded);
  figures_.live_bytes += rounded;
  figures_.live_peak_bytes = std::max(figures_.live_peak_bytes, figures_.live_bytes);
  return block;
}

void Pool::release(std::byte* block, Timeline* user) noexcept {
  figures_.live_bytes -= free_.give_back(block, user ? user->weak_from_this().lock() : nullptr);
}

void Pool::release_idle() {
  settle_all();
  std::erase_if(chunks_, [&](std::span<std::byte> chunk) {
    if (!free_.remove_chunk(chunk)) return false;
    allocator_->deallocate(chunk.data(), chunk.size());
    figures_.held_bytes -= chunk.size();
    VLOG(kLogAllocations) << "released a chunk of " << readable_bytes(chunk.size());
    return true;
  });
}

// Each step costs more than the one before it.
std::byte* Pool::find_or_grow(std::size_t bytes, Timeline* user) {
  const SizeClass size_class = bytes <= kSmallBytes ? SizeClass::small : SizeClass::large;
  if (std::byte* const block = find_ready(bytes, size_class, user)) return block;
  if (std::byte* const block = find_after_others(bytes, size_class, user)) return block;
  if (const std::size_t roomy = chunk_for(bytes, bytes > kSmallBytes ? figures_.held_bytes : 0);
      !hoards(roomy)) {
    if (std::byte* const block = grow(roomy, size_class)) return block;
  }

  release_idle();
  if (std::byte* const block = find_ready(bytes, size_class, user)) return block;
  const std::size_t ample = align_up(bytes, kChunkBytes);
  const std::size_t allowed = std::min(ample, headroom_bytes() / kBlockAlignment * kBlockAlignment);
  if (allowed > bytes) {
    if (std::byte* const block = grow(allowed, size_class)) return block;
  }
  if (std::byte* const block = grow(bytes, size_class)) return block;
  return find_ready(bytes, bytes <= kSmallBytes ? SizeClass::large : SizeClass::small, user);
}

std::byte* Pool::find_ready(std::size_t bytes, SizeClass size_class, const Timeline* user) const {
  const auto own = free_.best_fit(bytes, size_class, user);
  const auto settled = free_.best_fit(bytes, size_class, nullptr);
  return (is_tighter(settled, own) ? settled : own).value_or(FreeList::Fit{}).address;
}

std::byte* Pool::find_after_others(std::size_t bytes, SizeClass size_class, Timeline* user) {
  const std::vector<std::shared_ptr<Timeline>> others = free_.users();
  for (const auto& other : others) {
    if (other.get() != user && other->idle()) free_.settle(*other);
  }
  if (std::byte* const block = find_ready(bytes, size_class, user)) return block;
  if (!user) return nullptr;

  std::optional<FreeList::Fit> best;
  Timeline* last_user = nullptr;
  for (const auto& other : others) {
    if (const auto fit = free_.best_fit(bytes, size_class, other.get()); is_tighter(fit, best)) {
      best = fit;
      last_user = other.get();
    }
  }
  if (!best) return nullptr;
  user->follow(*last_user);
  return best->address;
}

std::byte* Pool::grow(std::size_t bytes, SizeClass size_class) {
  if (bytes > headroom_bytes()) return nullptr;
  const auto give_back = [&](void* pointer) { allocator_->deallocate(pointer, bytes); };
  std::unique_ptr<void, decltype(give_back)> owner(allocator_->allocate(bytes), give_back);
  if (!owner) return nullptr;
  if (reinterpret_cast<std::uintptr_t>(owner.get()) % kBlockAlignment != 0) {
    throw InvalidArgument(
        fmt::format("the device's allocator returned {}, which is not aligned to {} bytes",
                    owner.get(), kBlockAlignment));
  }
  const std::span chunk(static_cast<std::byte*>(owner.get()), bytes);
  // With room made first, nothing can fail once the free list has the chunk.
  if (chunks_.size() == chunks_.capacity()) chunks_.reserve(2 * chunks_.size() + 1);
  free_.add_chunk(chunk, size_class);
  chunks_.emplace_back(static_cast<std::byte*>(owner.release()), bytes);
  figures_.held_bytes += bytes;
  figures_.held_peak_bytes = std::max(figures_.held_peak_bytes, figures_.held_bytes);
  VLOG(kLogAllocations) << "took a chunk of " << readable_bytes(bytes);
  return chunk.data();
}

// Requests that keep growing leave behind chunks that are too small for the next one. A host that
// overcommits never says so.
bool Pool::hoards(std::size_t request_bytes) const {
  const std::size_t needed =
      std::max(figures_.live_peak_bytes, figures_.live_bytes + request_bytes);
  return figures_.held_bytes + request_bytes > 2 * needed + kSlackBytes;
}

void Pool::settle_all() {
  for (const auto& user : free_.users()) {
    user->wait(user->mark());
    free_.settle(*user);
  }
}

}  // namespace reprise::memory
