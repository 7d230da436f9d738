#include "timing/step_trace.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

namespace reprise::runtime {

std::optional<std::vector<KernelRun>> attribute(std::span<const backend::Activity> activities,
                                                std::span<const TracedLaunch> launches, View view) {
  std::vector<std::pair<graph::NodeId, const backend::Activity*>> owned;
  std::set<std::pair<std::uint64_t, std::uint32_t>> seen;
  auto origin = std::chrono::nanoseconds::max();
  for (const backend::Activity& activity : activities) {
    const auto launch =
        std::ranges::lower_bound(launches, activity.ticket, {}, &TracedLaunch::ticket);
    if (launch == launches.end() || launch->ticket != activity.ticket) continue;
    graph::NodeId node = launch->first_node;
    if (launch->owners) {
      // What is in no graph is the driver's own, such as the upload before a first launch.
      if (!activity.graph_node) continue;
      const auto owner = launch->owners->find(*activity.graph_node);
      if (owner == launch->owners->end()) return std::nullopt;
      if (!seen.emplace(activity.ticket, *activity.graph_node).second) return std::nullopt;
      node = owner->second;
    }
    owned.emplace_back(node, &activity);
    origin = std::min(origin, activity.start);
  }
  std::ranges::sort(owned, {},
                    [](const auto& one) { return std::tuple(one.first, one.second->start); });

  std::vector<KernelRun> kernels;
  kernels.reserve(owned.size());
  float latest_first_start = 0;
  for (const auto& [node, activity] : owned) {
    const Stretch time{
        .start = static_cast<float>(Microseconds(activity->start - origin).count()),
        .length = static_cast<float>(Microseconds(activity->end - activity->start).count())};
    if (view == View::alone && (kernels.empty() || kernels.back().node != node)) {
      if (time.start < std::exchange(latest_first_start, time.start)) return std::nullopt;
    }
    kernels.push_back({.node = node, .time = time, .name = activity->name});
  }
  return kernels;
}

}  // namespace reprise::runtime
