#pragma once

#include <cstddef>

#include "reprise/shape.h"

namespace reprise {

/// Throws `InvalidArgument` unless `layout` has a stride for each axis, no negative number, and
/// both a size and an extent below 2^62 bytes. The members of a checked layout cannot overflow.
void check_layout(const Layout& layout);

/// `axis` counted from the front. Throws `InvalidArgument` if `shape` has no such axis.
[[nodiscard]] int resolve_axis(int axis, const Shape& shape);

/// `bytes` rounded up to a multiple of `alignment`.
constexpr std::size_t align_up(std::size_t bytes, std::size_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// The alignment of every allocation, and of every buffer in an arena.
inline constexpr std::size_t kBlockAlignment = 256;

/// No tensor or allocation is this large, so sums of two sizes cannot overflow.
inline constexpr std::size_t kSizeLimitBytes = std::size_t{1} << 62U;

}  // namespace reprise
