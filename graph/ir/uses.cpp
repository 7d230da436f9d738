#include "graph/ir/uses.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>

namespace reprise::graph {
namespace {

bool has_any(std::span<const NodeId> ascending, NodeId first, NodeId end) {
  const auto found = std::ranges::lower_bound(ascending, first);
  return found != ascending.end() && *found < end;
}

}  // namespace

Uses::Lists::Lists(const Graph& graph, std::vector<Operand> Node::* operands)
    : starts_(graph.buffers.size() + 1) {
  std::size_t count = 0;
  for (const Node& node : graph.nodes) count += (node.*operands).size();
  std::vector<std::pair<BufferId, NodeId>> uses;
  uses.reserve(count);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const Operand& operand : graph.nodes[id].*operands) uses.emplace_back(operand.buffer, id);
  }
  for (const auto& [buffer, id] : uses) ++starts_[buffer];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  nodes_.resize(uses.size());
  std::ranges::reverse(uses);
  for (const auto& [buffer, id] : uses) nodes_[--starts_[buffer]] = id;
}

Uses::Uses(const Graph& graph) : readers_(graph, &Node::reads), writers_(graph, &Node::writes) {
  for (const Buffer& buffer : graph.buffers) {
    temporary_.push_back(buffer.residence == Residence::temporary);
  }
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!graph.nodes[id].capturable) barriers_.push_back(id);
  }
}

std::optional<NodeId> Uses::producer(BufferId buffer) const {
  if (!temporary_[buffer] || writers(buffer).size() != 1) return std::nullopt;
  const NodeId writer = writers(buffer).front();
  if (!readers(buffer).empty() && readers(buffer).front() <= writer) return std::nullopt;
  return writer;
}

NodeId Uses::last_use(BufferId buffer) const {
  const auto last = [](std::span<const NodeId> nodes) { return nodes.empty() ? 0 : nodes.back(); };
  return std::max(last(readers(buffer)), last(writers(buffer)));
}

bool Uses::is_written(BufferId buffer, NodeId first, NodeId end) const {
  return has_any(writers(buffer), first, end);
}

bool Uses::has_barrier(NodeId first, NodeId last) const {
  return has_any(barriers_, first, last + 1);
}

std::vector<std::ptrdiff_t> live_bytes(const Graph& graph, const Uses& uses) {
  std::vector<std::ptrdiff_t> live(graph.nodes.size() + 1);
  for (BufferId id = 0; id < graph.buffers.size(); ++id) {
    const Buffer& buffer = graph.buffers[id];
    if (buffer.residence != Residence::temporary || uses.writers(id).empty()) continue;
    live[uses.writers(id).front()] += static_cast<std::ptrdiff_t>(buffer.bytes);
    live[uses.last_use(id) + 1] -= static_cast<std::ptrdiff_t>(buffer.bytes);
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

bool fills_buffer(const Graph& graph, const Operand& operand) {
  return fills(operand.layout, graph.buffers[operand.buffer].bytes);
}

void relocate(Graph& graph, const std::unordered_map<BufferId, Place>& places) {
  if (places.empty()) return;
  const auto move = [&](Operand& operand) {
    const auto place = places.find(operand.buffer);
    if (place == places.end()) return;
    operand.buffer = place->second.buffer;
    operand.offset_bytes += place->second.offset_bytes;
  };
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.reads, move);
    std::ranges::for_each(node.writes, move);
  }
}

void absorb(Node& node, Node other) {
  if (node.label.slow_path.empty()) node.label.slow_path = other.label.slow_path;
  node.absorbed.push_back(
      {.kind = std::string(other.operation->kind()), .label = std::move(other.label)});
  std::ranges::move(other.absorbed, std::back_inserter(node.absorbed));
}

void mark_as_repeated(Node& node, Phase phase) {
  node.label.name += "/again";
  node.label.phase = phase;
  node.label.forward = std::exchange(node.label.serial, 0);
  for (Absorbed& op : node.absorbed) op.label.serial = 0;
}

}  // namespace reprise::graph
