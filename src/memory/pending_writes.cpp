#include "memory/pending_writes.h"

#include <algorithm>

namespace reprise::memory {

std::shared_ptr<PendingWrites> PendingWrites::of_process() {
  struct Slot {
    std::mutex mutex;
    std::weak_ptr<PendingWrites> record;
  };
  // Never destroyed, so that the host's static destructors may open a device.
  static auto* const slot = new Slot;
  const std::scoped_lock lock(slot->mutex);
  std::shared_ptr<PendingWrites> record = slot->record.lock();
  if (!record) slot->record = record = std::make_shared<PendingWrites>();
  return record;
}

void PendingWrites::add(std::span<const std::byte> range, Timeline& writer) {
  const std::scoped_lock lock(mutex_);
  if (writes_.size() == writes_.capacity()) {
    std::erase_if(writes_, [](const Write& write) { return write.writer->passed(write.point); });
    // Half stays spare, so that a sweep is paid for by the additions since the last one.
    writes_.reserve(2 * writes_.size());
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(range.data());
  writes_.push_back({.begin = begin,
                     .end = begin + range.size(),
                     .writer = writer.shared_from_this(),
                     .point = writer.mark()});
}

bool PendingWrites::overlap(std::span<const std::byte> range) {
  const auto begin = reinterpret_cast<std::uintptr_t>(range.data());
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(writes_, [&](const Write& write) {
    return write.begin < begin + range.size() && begin < write.end &&
           !write.writer->passed(write.point);
  });
}

}  // namespace reprise::memory
