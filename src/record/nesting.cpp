#include "record/nesting.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "graph/ir/accesses.h"
#include "graph/plan/lifetimes.h"

namespace reprise::runtime {

std::optional<std::size_t> joint_budget(const graph::Graph& recorded,
                                        std::span<const BodyCall> calls) {
  const std::optional<std::size_t> own = calls.front().memory_budget_bytes;
  // The outermost calls that have a budget, by their first node.
  std::map<graph::NodeId, graph::NodeId> ends;
  std::size_t largest = 0;
  for (const BodyCall& call : calls.subspan(1)) {
    if (!call.memory_budget_bytes || call.first_node == call.end_node) continue;
    if (!ends.empty() && call.first_node < ends.rbegin()->second) continue;
    ends.emplace(call.first_node, call.end_node);
    largest = std::max(largest, *call.memory_budget_bytes);
  }
  if (ends.empty()) return own;

  std::vector<graph::Lifetime> rest = graph::find_lifetimes(recorded, graph::Accesses(recorded));
  std::erase_if(rest, [&](const graph::Lifetime& lifetime) {
    const auto after = ends.upper_bound(lifetime.first);
    return after != ends.begin() && lifetime.last < std::prev(after)->second;
  });
  const std::size_t joint = largest + std::min(graph::peak_bytes(rest), SIZE_MAX - largest);
  return std::min(own.value_or(joint), joint);
}

}  // namespace reprise::runtime
