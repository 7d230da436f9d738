#include "report/roofline.h"

#include <algorithm>
#include <chrono>

namespace reprise::report {
namespace {

using Seconds = std::chrono::duration<double>;

// A node that takes longer is a slow kernel, however little work it has.
constexpr double kMostLaunchGaps = 5;

Microseconds time_at(double ceiling, double amount) {
  return Seconds(ceiling > 0 ? amount / ceiling : 0);
}

}  // namespace

std::string_view to_string(Bound bound) noexcept {
  switch (bound) {
    case Bound::compute:
      return "compute";
    case Bound::bandwidth:
      return "bandwidth";
    case Bound::launch:
      return "launch";
    case Bound::unknown:
      break;
  }
  return "unknown";
}

Headroom headroom(const Profile& profile, const NodeProfile& node, View view) {
  const double flops_ceiling = compute_ceiling(profile, node);
  const double bytes_ceiling = profile.ceilings.bytes_per_second;
  const Microseconds computing = time_at(flops_ceiling, node.flops);
  const Microseconds moving = time_at(bytes_ceiling, node.bytes);
  const Microseconds working = std::max(computing, moving);

  const Microseconds median = node.time.in(view).median;
  Headroom result{.least = profile.launch_gap + working};
  result.saving = std::max(median - result.least, Microseconds{});

  // A node that states no work at all is not Reprise's: a gap of the host, or a framework's op.
  const bool only_moves = node.bytes > 0 && node.op != "closure";
  const bool computing_is_known = node.flops > 0 ? flops_ceiling > 0 : only_moves;
  if (!computing_is_known || node.communicates || bytes_ceiling <= 0) return result;
  if (working <= profile.launch_gap && median <= kMostLaunchGaps * profile.launch_gap) {
    result.bound = Bound::launch;
  } else {
    result.bound = computing > moving ? Bound::compute : Bound::bandwidth;
  }
  return result;
}

double compute_ceiling(const Profile& profile, const NodeProfile& node) {
  const auto found = profile.ceilings.flops_per_second.find(node.arithmetic);
  return found == profile.ceilings.flops_per_second.end() ? 0 : found->second;
}

bool has_ceilings(const Profile& profile) {
  return profile.ceilings.bytes_per_second > 0 ||
         std::ranges::any_of(profile.ceilings.flops_per_second,
                             [](const auto& ceiling) { return ceiling.second > 0; });
}

double per_second(double amount, Microseconds time) {
  return time >= std::chrono::nanoseconds(1) ? amount / Seconds(time).count() : 0;
}

}  // namespace reprise::report
