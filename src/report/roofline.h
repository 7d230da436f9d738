#pragma once

#include <cstdint>
#include <string_view>

#include "reprise/profile.h"

namespace reprise::report {

/// What would limit a node that ran at the device's ceilings.
enum class Bound : std::uint8_t {
  compute,
  bandwidth,
  launch,   ///< It is short, and its work would take less than the gap between two kernels.
  unknown,  ///< A ceiling is missing, or it is a collective or a closure that states no FLOPs.
};

[[nodiscard]] std::string_view to_string(Bound bound) noexcept;

/// How far a node is from the hardware.
struct Headroom {
  Bound bound = Bound::unknown;
  /// The launch gap, plus the longer of its FLOPs and its bytes at their ceilings. What is unknown
  /// counts as no time.
  Microseconds least{};
  /// The median less `least`, so only an upper limit if the bound is unknown. Zero if the node
  /// beats the ceiling, as it can when its data is in the cache.
  Microseconds saving{};
};

[[nodiscard]] Headroom headroom(const Profile& profile, const NodeProfile& node, View view);

/// The FLOP/s that the device reaches in the node's arithmetic, or zero if that is unknown.
[[nodiscard]] double compute_ceiling(const Profile& profile, const NodeProfile& node);

/// Whether the profile has any ceiling. With none, a saving is just the node's time.
[[nodiscard]] bool has_ceilings(const Profile& profile);

/// FLOPs or bytes for each second, and zero for no time.
[[nodiscard]] double per_second(double amount, Microseconds time);

}  // namespace reprise::report
