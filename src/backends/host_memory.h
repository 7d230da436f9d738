#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "memory/heap.h"
#include "reprise/memory.h"

namespace reprise::cpu {

/// The machine's memory. What the kernel could reclaim from its caches counts as free.
[[nodiscard]] memory::Capacity host_capacity();

/// Pages of the operating system for every space, but device memory comes from `lent` if it is set.
[[nodiscard]] memory::Sources memory_sources(std::shared_ptr<Allocator> lent);

/// Memory of fewer bytes may hold no whole huge page.
inline constexpr std::size_t kLeastBytesForHugePages = std::size_t{4} << 20U;

/// Asks the system for huge pages, where it leaves that choice to programs. It changes no byte. The
/// first write to fresh memory then takes one fault where it took hundreds.
void prefer_huge_pages(std::span<std::byte> memory) noexcept;

/// Gives addresses that may not be touched, and take no memory.
[[nodiscard]] std::shared_ptr<Allocator> address_allocator();

}  // namespace reprise::cpu
