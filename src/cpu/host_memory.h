#pragma once

#include <memory>

#include "memory/heap.h"
#include "reprise/memory.h"

namespace reprise::cpu {

/// The machine's memory. What the kernel could reclaim from its caches counts as free.
[[nodiscard]] memory::Capacity host_capacity();

/// Pages of the operating system for every space, but device memory comes from `lent` if it is set.
[[nodiscard]] memory::Sources memory_sources(std::shared_ptr<Allocator> lent);

/// Gives addresses that may not be touched, and take no memory.
[[nodiscard]] std::shared_ptr<Allocator> address_allocator();

}  // namespace reprise::cpu
