#include "report/timeline.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "report/rows.h"

namespace reprise::report {
namespace {

Basis basis_of(const Profile& profile) {
  const auto was_placed = [](const NodeProfile& node) { return node.typical.end.count() > 0; };
  if (std::ranges::none_of(profile.nodes, was_placed)) return Basis::medians;
  return step_view(profile) == View::as_run ? Basis::as_run : Basis::alone;
}

// A clock's grain can put a node a little before the end of the last on its lane, and an edited
// file can put it anywhere.
void place_nodes(const Profile& profile, Timeline& timeline) {
  std::map<int, std::pair<LaneUse, Microseconds>> lanes;
  for (const NodeProfile& node : profile.nodes) {
    auto& [use, free_from] = lanes[node.lane];
    Interval interval = node.typical;
    if (timeline.basis == Basis::medians) {
      interval = {timeline.length, timeline.length + node.time.in(cost_view(profile)).median};
    }
    interval.start = std::max(interval.start, free_from);
    interval.end = std::max(interval.end, interval.start);
    free_from = interval.end;
    use.lane = node.lane;
    ++use.node_count;
    use.busy += interval.end - interval.start;
    timeline.length = std::max(timeline.length, interval.end);
    timeline.intervals.push_back(interval);
  }
  for (const auto& [lane, state] : lanes) timeline.lanes.push_back(state.first);
}

// For each node of a segment, its predecessors and the node that it had to take turns with. On the
// CPU, only the closures and collectives of side lanes have threads of their own.
std::vector<std::vector<std::size_t>> find_awaited(const Profile& profile, std::size_t first,
                                                   std::size_t end, Basis basis) {
  std::vector<std::vector<std::size_t>> awaited;
  std::optional<std::size_t> last_turn;
  for (std::size_t index = first; index < end; ++index) {
    const NodeProfile& node = profile.nodes[index];
    awaited.push_back(node.predecessors);
    const bool has_own_thread = (node.op == "closure" || node.communicates) && node.lane != 0;
    if (basis == Basis::as_run && (profile.device != "cpu" || has_own_thread)) continue;
    if (last_turn) awaited.back().push_back(*last_turn);
    last_turn = index;
  }
  return awaited;
}

// The segment is the nodes from `first` up to `end`. The next one waits for all of them.
void trace_segment(const Profile& profile, std::size_t first, std::size_t end, Timeline& timeline) {
  const auto end_of = [&](std::size_t node) { return timeline.intervals[node].end; };
  // Of nodes that end together the later counts, since it may have waited for the other.
  const auto finish_order = [&](std::size_t node) { return std::pair(end_of(node).count(), node); };

  std::size_t last = first;
  for (std::size_t node = first; node < end; ++node) {
    last = std::ranges::max(last, node, {}, finish_order);
  }
  for (std::size_t node = first; node < end; ++node) {
    timeline.slack[node] = end_of(last) - end_of(node);
  }

  const auto awaited_by = find_awaited(profile, first, end, timeline.basis);
  const std::size_t path_start = timeline.critical_path.size();
  std::optional<std::size_t> next_on_path = last;
  for (std::size_t node = end; node-- > first;) {
    const std::vector<std::size_t>& awaited = awaited_by[node - first];
    std::optional<std::size_t> latest;
    if (!awaited.empty()) latest = std::ranges::max(awaited, {}, finish_order);
    for (const std::size_t other : awaited) {
      const Microseconds lead = end_of(*latest) - end_of(other);
      timeline.slack[other] = std::min(timeline.slack[other], timeline.slack[node] + lead);
    }
    if (next_on_path == node) {
      timeline.critical_path.push_back(node);
      timeline.critical_time += end_of(node) - timeline.intervals[node].start;
      next_on_path = latest;
    }
  }
  std::ranges::reverse(std::span(timeline.critical_path).subspan(path_start));
}

void find_gaps_and_overlap(const Profile& profile, Timeline& timeline) {
  std::vector<std::size_t> by_start(profile.nodes.size());
  std::iota(by_start.begin(), by_start.end(), std::size_t{0});
  std::ranges::sort(by_start, {}, [&](std::size_t node) {
    return std::pair(timeline.intervals[node].start.count(), node);
  });

  Microseconds busy{};
  Microseconds busy_until{};
  Microseconds overlapped_until{};
  Microseconds work_until{};
  Microseconds communication_until{};
  const auto cover = [](Microseconds& until, const Interval& interval) {
    const Microseconds from = std::max(until, interval.start);
    until = std::max(from, interval.end);
    return until - from;
  };
  int segment = profile.nodes.empty() ? 0 : profile.nodes.front().segment;
  for (const std::size_t node : by_start) {
    const auto [start, end] = timeline.intervals[node];
    const bool opens_segment = profile.nodes[node].segment > segment;
    segment = std::max(segment, profile.nodes[node].segment);
    if (start > busy_until) {
      timeline.gaps.push_back(
          {.interval = {busy_until, start}, .before = node, .between_segments = opens_segment});
      (opens_segment ? timeline.between_segments : timeline.idle) += start - busy_until;
    }
    timeline.overlapped += cover(overlapped_until, {start, std::min(end, busy_until)});
    if (profile.nodes[node].communicates) {
      timeline.communication += cover(communication_until, {start, end});
    } else {
      timeline.work += cover(work_until, {start, end});
    }
    busy += cover(busy_until, {start, end});
  }
  timeline.exposed = std::clamp(busy - timeline.work, Microseconds{}, timeline.communication);
}

}  // namespace

std::string_view to_string(Basis basis) noexcept {
  if (basis == Basis::medians) return "medians";
  return basis == Basis::alone ? "alone" : "as run";
}

Timeline timeline_of(const Profile& profile) {
  const std::vector<NodeProfile>& nodes = profile.nodes;
  Timeline timeline{.basis = basis_of(profile), .slack = std::vector<Microseconds>(nodes.size())};
  place_nodes(profile, timeline);
  for (std::size_t first = 0, end = 1; first < nodes.size(); ++end) {
    if (end < nodes.size() && nodes[end].segment == nodes[first].segment) continue;
    trace_segment(profile, first, end, timeline);
    ++timeline.segment_count;
    first = end;
  }
  find_gaps_and_overlap(profile, timeline);
  return timeline;
}

}  // namespace reprise::report
