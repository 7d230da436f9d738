#include "tensor/shared_memory.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <mutex>

namespace reprise::runtime {
namespace {

// Storages of about one size are neighbours in this order, which bounds how far before an address
// one that reaches it can start.
struct Place {
  int size_bits = 0;
  std::uintptr_t begin = 0;
  const Storage* storage = nullptr;

  static Place of(const Storage& storage) {
    return {.size_bits = static_cast<int>(std::bit_width(storage.size_bytes())),
            .begin = std::bit_cast<std::uintptr_t>(storage.data()),
            .storage = &storage};
  }

  friend auto operator<=>(const Place&, const Place&) = default;
};

struct Registry {
  std::mutex mutex;
  // A storage leaves before its members end, so it can be read under the mutex.
  std::map<Place, std::weak_ptr<Storage>> storages;

  // Until `visit` returns false.
  template <class Visit>
  void for_each_sharing(const Storage& storage, const Visit& visit) const {
    const std::uintptr_t begin = Place::of(storage).begin;
    const std::uintptr_t end = begin + storage.size_bytes();
    for (auto next = storages.begin(); next != storages.end();) {
      const int bits = next->first.size_bits;
      const std::uintptr_t reach =
          std::min(begin, std::uintptr_t{1} << static_cast<unsigned>(bits));
      const auto last = storages.lower_bound({.size_bits = bits, .begin = end});
      for (next = storages.lower_bound({.size_bits = bits, .begin = begin - reach}); next != last;
           ++next) {
        const auto& [place, owner] = *next;
        if (place.storage == &storage || place.begin + place.storage->size_bytes() <= begin) {
          continue;
        }
        if (!visit(*place.storage, owner)) return;
      }
      next = storages.lower_bound({.size_bits = bits + 1});
    }
  }
};

// Never destroyed, since a host's static tensors end later.
Registry& registry() {
  static auto* const shared = new Registry;  // NOLINT(*-avoid-non-const-global-variables)
  return *shared;
}

}  // namespace

void note_shared(const std::shared_ptr<Storage>& storage) {
  if (storage->sharing() != Storage::Sharing::none || storage->size_bytes() == 0) return;
  Registry& shared = registry();
  const std::scoped_lock lock(shared.mutex);
  if (!shared.storages.emplace(Place::of(*storage), storage).second) return;
  storage->set_sharing(Storage::Sharing::possible);
  shared.for_each_sharing(*storage, [&](const Storage& other, const auto& /*owner*/) {
    storage->set_sharing(Storage::Sharing::seen);
    other.set_sharing(Storage::Sharing::seen);
    // One over the very same bytes has marked all the rest.
    return other.data() != storage->data() || other.size_bytes() != storage->size_bytes();
  });
}

void forget_shared(const Storage& storage) noexcept {
  Registry& shared = registry();
  const std::scoped_lock lock(shared.mutex);
  shared.storages.erase(Place::of(storage));
}

std::vector<std::shared_ptr<Storage>> storages_sharing(const Storage& storage, bool all) {
  if (storage.sharing() != Storage::Sharing::seen) return {};
  // Weak, since the end of a last owner takes the mutex.
  std::vector<std::weak_ptr<Storage>> found;
  {
    Registry& shared = registry();
    const std::scoped_lock lock(shared.mutex);
    shared.for_each_sharing(storage, [&](const Storage& other, const auto& owner) {
      if (all || other.was_saved()) found.push_back(owner);
      return true;
    });
  }
  std::vector<std::shared_ptr<Storage>> others;
  for (const std::weak_ptr<Storage>& weak : found) {
    if (std::shared_ptr<Storage> other = weak.lock()) others.push_back(std::move(other));
  }
  return others;
}

}  // namespace reprise::runtime
