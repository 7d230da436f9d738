#include "record/recorded_constants.h"

#include <algorithm>
#include <unordered_map>

namespace reprise::runtime {

using graph::BufferId;
using graph::Operand;

void RecordedConstants::collect(const graph::Graph& recorded) {
  std::vector<bool> varies(recorded.buffers.size());
  for (const graph::Node& node : recorded.nodes) {
    const auto may_write = [&](const Operand& write) {
      return !varies[write.buffer] &&
             recorded.buffers[write.buffer].residence == graph::Residence::temporary;
    };
    const auto is_constant = [&](const Operand& read) {
      return !varies[read.buffer] && buffers_.contains(read.buffer);
    };
    const bool makes_constants = node.operation->repeatable() &&
                                 std::ranges::all_of(node.reads, is_constant) &&
                                 std::ranges::all_of(node.writes, may_write);
    if (makes_constants) nodes_.push_back(node);
    for (const Operand& write : node.writes) {
      if (makes_constants) {
        buffers_.emplace(write.buffer, recorded.buffers[write.buffer]);
      } else {
        varies[write.buffer] = true;
        if (buffers_.contains(write.buffer)) changed_.insert(write.buffer);
      }
    }
  }
}

std::optional<BufferId> RecordedConstants::make_again(BufferId buffer, graph::Graph& graph) const {
  if (!buffers_.contains(buffer) || changed_.contains(buffer)) return std::nullopt;
  std::unordered_map<BufferId, BufferId> homes;
  const auto move_home = [&](BufferId& old) {
    const auto [home, is_new] = homes.emplace(old, static_cast<BufferId>(graph.buffers.size()));
    if (is_new) graph.buffers.push_back(buffers_.at(old));
    old = home->second;
  };
  move_home(buffer);
  std::vector<graph::Node> needed;
  for (std::size_t index = nodes_.size(); index-- > 0;) {
    const auto is_needed = [&](const Operand& write) { return homes.contains(write.buffer); };
    if (std::ranges::none_of(nodes_[index].writes, is_needed)) continue;
    graph::Node& node = needed.emplace_back(nodes_[index]);
    for (Operand& read : node.reads) move_home(read.buffer);
    for (Operand& write : node.writes) move_home(write.buffer);
  }
  graph.nodes.insert(graph.nodes.end(), needed.rbegin(), needed.rend());
  return buffer;
}

}  // namespace reprise::runtime
