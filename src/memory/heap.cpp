#include "memory/heap.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "memory/poison.h"
#include "reprise/error.h"

namespace reprise::memory {

class Heap::BlockLease final : public Lease {
 public:
  BlockLease(std::shared_ptr<Heap> heap, const Request& request)
      : heap_(std::move(heap)), user_(request.user), space_(request.space) {}
  ~BlockLease() override {
    entry_.reset();
    if (heap_->store_of(space_).poisoned) poison(bytes());
    if (!bytes().empty()) heap_->release(bytes().data(), space_, user_.get());
  }
  BlockLease(const BlockLease&) = delete;
  BlockLease& operator=(const BlockLease&) = delete;
  BlockLease(BlockLease&&) = delete;
  BlockLease& operator=(BlockLease&&) = delete;

  void adopt(std::span<std::byte> block, std::string_view tag) {
    set_bytes(block);
    if (heap_->store_of(space_).poisoned) unpoison(block);
    entry_.emplace(heap_->ledger_, space_, tag, block.size());
  }

 private:
  std::shared_ptr<Heap> heap_;
  std::shared_ptr<Timeline> user_;
  Space space_;
  std::optional<Ledger::Entry> entry_;
};

Heap::Store::Store(const Source& source, std::size_t limit_bytes)
    : capacity(source.capacity), poisoned(source.poisoned), pool(source.allocator, limit_bytes) {}

Heap::Heap(std::string name, const Sources& sources, std::optional<std::size_t> limit_bytes)
    : name_(std::move(name)),
      limit_bytes_(limit_bytes),
      device_(sources.device, limit_bytes.value_or(Pool::kNoLimit)),
      unified_(sources.unified, Pool::kNoLimit),
      pinned_(sources.pinned, Pool::kNoLimit) {}

std::unique_ptr<Lease> Heap::reserve(const Request& request) {
  auto lease = std::make_unique<BlockLease>(shared_from_this(), request);
  std::byte* block = try_allocate(request);
  if (!block) {
    // The spaces draw on the same hardware, so what is idle in one may make room in another.
    release_idle();
    block = try_allocate(request);
  }
  if (!block) refuse(request);
  lease->adopt({block, request.bytes}, request.tag);
  return lease;
}

void Heap::release_idle() {
  const std::scoped_lock lock(mutex_);
  for (Store* store : {&device_, &unified_, &pinned_}) {
    store->quarantine.drain();
    store->pool.release_idle();
  }
}

MemoryReport Heap::report() const {
  const Capacity capacity = device_.capacity();
  const std::scoped_lock lock(mutex_);
  const PoolFigures& figures = device_.pool.figures();
  MemoryReport report{.pool_bytes = figures.held_bytes,
                      .pool_peak_bytes = figures.held_peak_bytes,
                      .live_bytes = figures.live_bytes,
                      .live_peak_bytes = figures.live_peak_bytes,
                      .free_bytes = capacity.free_bytes,
                      .total_bytes = capacity.total_bytes};
  ledger_.fill(report);
  return report;
}

Heap::Store& Heap::store_of(Space space) {
  if (space == Space::unified) return unified_;
  return space == Space::pinned ? pinned_ : device_;
}

std::byte* Heap::try_allocate(const Request& request) {
  const std::scoped_lock lock(mutex_);
  Store& store = store_of(request.space);
  store.quarantine.collect();
  return store.pool.allocate(request.bytes, request.user.get());
}

void Heap::release(std::byte* block, Space space, Timeline* user) noexcept {
  const std::scoped_lock lock(mutex_);
  if (space == Space::device) {
    device_.pool.release(block, user);
  } else {
    store_of(space).quarantine.admit(block, user);
  }
}

void Heap::refuse(const Request& request) {
  const MemoryReport figures = report();
  std::size_t free_bytes = store_of(request.space).capacity().free_bytes;
  std::string limit_note;
  if (limit_bytes_ && request.space == Space::device) {
    free_bytes = std::min(free_bytes, *limit_bytes_ - figures.pool_bytes);
    limit_note = fmt::format(" within the pool's limit of {}", readable_bytes(*limit_bytes_));
  }
  throw OutOfMemory(
      fmt::format(
          "{} is out of {} memory: {} ({} bytes) requested for {}, {} ({} bytes) free{}\n{}", name_,
          to_string(request.space), readable_bytes(request.bytes), request.bytes,
          quote(request.tag), readable_bytes(free_bytes), free_bytes, limit_note, figures.table()),
      request.bytes, free_bytes);
}

}  // namespace reprise::memory
