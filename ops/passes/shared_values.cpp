#include <algorithm>
#include <map>
#include <memory_resource>
#include <numeric>
#include <utility>

#include "graph/ir/uses.h"
#include "ops/codegen/elementwise.h"
#include "ops/passes/passes.h"

namespace reprise::ops {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Operand;

bool computes_the_same(const graph::Graph& graph, const Node& a, const Node& b) {
  const Elementwise& first = *settings_of<Elementwise>(a);
  const Elementwise& second = *settings_of<Elementwise>(b);
  const Operand& x = a.writes.front();
  const Operand& y = b.writes.front();
  return a.reads == b.reads && first == second && x.layout == y.layout &&
         graph::fills_buffer(graph, x) && graph::fills_buffer(graph, y);
}

}  // namespace

// This is for the casts that Autocast repeats at each use of a tensor. So each node is compared
// only with the latest that took the same first operand.
graph::Graph share_values(graph::Graph graph) {
  const graph::Uses uses(graph);
  std::vector<graph::BufferId> homes(graph.buffers.size());
  std::iota(homes.begin(), homes.end(), 0);
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::map<std::pair<graph::BufferId, std::size_t>, NodeId> latest(&memory);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    for (Operand& read : node.reads) read.buffer = homes[read.buffer];
    if (settings_of<Elementwise>(node) == nullptr || node.reads.empty() ||
        node.writes.size() != 1 || !uses.producer(node.writes.front().buffer)) {
      continue;
    }
    const Operand& first = node.reads.front();
    NodeId& earlier = latest.try_emplace({first.buffer, first.offset_bytes}, id).first->second;
    const auto has_changed = [&](const Operand& read) {
      return uses.is_written(read.buffer, earlier, id);
    };
    if (earlier == id || !computes_the_same(graph, graph.nodes[earlier], node) ||
        std::ranges::any_of(node.reads, has_changed)) {
      earlier = id;
      continue;
    }
    homes[node.writes.front().buffer] = graph.nodes[earlier].writes.front().buffer;
    graph::absorb(graph.nodes[earlier], std::exchange(node, {}));
  }
  erase_emptied(graph);
  return graph;
}

}  // namespace reprise::ops
