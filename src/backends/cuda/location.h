#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "reprise/device_id.h"

namespace reprise::cuda {

enum class MemoryKind : std::uint8_t { pageable, pinned, unified, gpu };

struct Location {
  MemoryKind kind = MemoryKind::pageable;
  DeviceId device;  ///< The CPU for pageable and pinned memory.
};

/// Makes no context, and works with no driver.
[[nodiscard]] Location locate(const void* pointer);

/// The kind of a range that is not empty. Host memory that is pinned only in part is pageable.
/// Throws `InvalidArgument`, naming `what`, if it runs past the end of a GPU's allocation.
[[nodiscard]] MemoryKind kind_of(std::span<const std::byte> range, std::string_view what);

}  // namespace reprise::cuda
