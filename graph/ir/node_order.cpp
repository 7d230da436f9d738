#include "graph/ir/node_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace reprise::graph {
namespace {

bool any_overlap(const std::vector<Operand>& some, const std::vector<Operand>& others) {
  return std::ranges::find_first_of(some, others, overlap) != some.end();
}

}  // namespace

bool commute(const Node& a, const Node& b) {
  return a.capturable && b.capturable && !any_overlap(a.writes, b.reads) &&
         !any_overlap(a.reads, b.writes) && !any_overlap(a.writes, b.writes);
}

NodeOrder::NodeOrder(Graph& graph)
    : graph_(&graph), ids_(graph.nodes.size()), places_(graph.nodes.size()) {
  std::iota(ids_.begin(), ids_.end(), 0);
  std::iota(places_.begin(), places_.end(), 0);
}

bool NodeOrder::may_meet(NodeId id, NodeId other) const {
  const auto [first, last] = std::minmax(places_[id], places_[other]);
  if (last - first > kReach) return false;
  for (NodeId place = first + 1; place < last; ++place) {
    if (!commute(graph_->nodes[id], graph_->nodes[ids_[place]])) return false;
  }
  return true;
}

bool NodeOrder::may_pass(NodeId id, NodeId other) const {
  return commute(graph_->nodes[id], graph_->nodes[other]) && may_meet(id, other);
}

void NodeOrder::pass(NodeId id, NodeId other) {
  for (const NodeId goal = places_[other]; places_[id] != goal;) {
    const NodeId neighbour = ids_[places_[id] < goal ? places_[id] + 1 : places_[id] - 1];
    std::swap(ids_[places_[id]], ids_[places_[neighbour]]);
    std::swap(places_[id], places_[neighbour]);
  }
}

void NodeOrder::apply() && {
  std::vector<Node> nodes;
  nodes.reserve(ids_.size());
  for (const NodeId id : ids_) {
    if (graph_->nodes[id].operation) nodes.push_back(std::move(graph_->nodes[id]));
  }
  graph_->nodes = std::move(nodes);
}

}  // namespace reprise::graph
