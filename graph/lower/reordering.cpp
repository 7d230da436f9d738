#include <algorithm>
#include <utility>

#include "graph/ir/dependences.h"
#include "graph/lower/passes.h"

namespace reprise::graph {
namespace {

// Such as the factors that all updates share.
constexpr std::size_t kScalarBytes = 16;

bool takes_no_memory(const Graph& graph, const Node& node) {
  return std::ranges::all_of(node.writes, [&](const Operand& write) {
    const Buffer& buffer = graph.buffers[write.buffer];
    return buffer.residence == Residence::external || buffer.bytes <= kScalarBytes;
  });
}

// For each buffer, whether a collective that can run beside other nodes reads it.
std::vector<bool> sent_buffers(const Graph& graph) {
  std::vector<bool> sent(graph.buffers.size());
  for (const Node& node : graph.nodes) {
    if (!node.operation->communicates() || !node.capturable) continue;
    for (const Operand& read : node.reads) sent[read.buffer] = true;
  }
  return sent;
}

}  // namespace

Graph hoist_updates(Graph graph) {
  const Dependences dependences = find_dependences(graph, Accesses(graph));
  const std::vector<bool> sent = sent_buffers(graph);
  const auto is_sent = [&](const Operand& write) -> bool { return sent[write.buffer]; };
  // Closures stay in their order.
  const auto moves = [&](const Node& node) {
    return node.capturable && node.operation->repeatable() &&
           (takes_no_memory(graph, node) || std::ranges::any_of(node.writes, is_sent));
  };
  // A node's rank is one more than the id of the node that stays and that it goes right after.
  std::vector<NodeId> of_vertices(dependences.vertex_count());
  std::vector<std::pair<NodeId, NodeId>> ranked;
  // Nothing moves out of its segment, or before the first work, which a graph starts with alone.
  NodeId least_rank = 0;
  for (VertexId vertex = 0; vertex < dependences.vertex_count(); ++vertex) {
    NodeId& rank = of_vertices[vertex];
    for (const VertexId input : dependences.inputs(vertex)) {
      rank = std::max(rank, of_vertices[input]);
    }
    const NodeId id = dependences.node(vertex);
    if (id == kNoNode) continue;
    const bool stays = !moves(graph.nodes[id]);
    rank = stays ? id + 1 : std::max(rank, least_rank);
    if (stays && (least_rank == 0 || !graph.nodes[id].capturable)) least_rank = rank;
    ranked.emplace_back(rank, id);
  }
  std::ranges::sort(ranked);
  std::vector<Node> nodes;
  nodes.reserve(ranked.size());
  for (const auto& [rank, id] : ranked) nodes.push_back(std::move(graph.nodes[id]));
  graph.nodes = std::move(nodes);
  return graph;
}

}  // namespace reprise::graph
