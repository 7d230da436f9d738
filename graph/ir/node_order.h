#pragma once

#include <vector>

#include "graph/ir/graph.h"

namespace reprise::graph {

/// Whether the two have a byte between their first and last in common.
[[nodiscard]] inline bool overlap(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset_bytes < b.end_bytes() && b.offset_bytes < a.end_bytes();
}

/// Whether the two give the same in either order.
[[nodiscard]] bool commute(const Node& a, const Node& b);

/// Lets a pass move nodes a short way, while they keep their ids. Places count like ids.
class NodeOrder {
 public:
  /// The longest move, which keeps a pass linear.
  static constexpr NodeId kReach = 96;

  /// `graph` outlives it. Its nodes may change or be emptied meanwhile.
  explicit NodeOrder(Graph& graph);

  [[nodiscard]] NodeId place_of(NodeId id) const { return places_[id]; }
  [[nodiscard]] NodeId at(NodeId place) const { return ids_[place]; }

  /// Whether the step keeps its meaning if `id` passes all nodes between it and `other`.
  [[nodiscard]] bool may_meet(NodeId id, NodeId other) const;
  /// Whether it may also pass `other`.
  [[nodiscard]] bool may_pass(NodeId id, NodeId other) const;

  /// Moves `id` to the place of `other`, which gives way.
  void pass(NodeId id, NodeId other);

  /// Puts the graph's nodes in this order, without those that are empty.
  void apply() &&;

 private:
  Graph* graph_;
  std::vector<NodeId> ids_;
  std::vector<NodeId> places_;
};

}  // namespace reprise::graph
