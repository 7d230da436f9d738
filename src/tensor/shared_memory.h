#pragma once

// Borrowed memory may lie under several storages, of any devices, and so may memory whose address
// the host has been given. A write through one of them is a write to the others.

#include <memory>
#include <vector>

#include "tensor/storage.h"

namespace reprise::runtime {

/// Notes that other storages may be made over the memory of `storage`, or have been.
void note_shared(const std::shared_ptr<Storage>& storage);

/// For the destructor of a storage that `note_shared` was called with.
void forget_shared(const Storage& storage) noexcept;

/// The other storages that have a byte of `storage`: `all` of them, or those that history has
/// saved.
[[nodiscard]] std::vector<std::shared_ptr<Storage>> storages_sharing(const Storage& storage,
                                                                     bool all);

}  // namespace reprise::runtime
