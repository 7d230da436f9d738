#include "graph/ir/accesses.h"

namespace reprise::graph {

Accesses::Accesses(const Graph& graph) {
  std::size_t count = 0;
  for (const Node& node : graph.nodes) {
    count += node.reads.size() + node.writes.size() + (node.workspace ? 1 : 0);
  }
  accesses_.reserve(count);
  starts_.reserve(graph.nodes.size() + 1);
  const auto add = [this](BufferId buffer, ByteRange range, bool writes) {
    if (range.begin == range.end) return;
    accesses_.push_back({.range = range, .buffer = buffer, .writes = writes});
  };
  for (const Node& node : graph.nodes) {
    for (const Operand& read : node.reads) add(read.buffer, bytes_of(read), false);
    for (const Operand& write : node.writes) add(write.buffer, bytes_of(write), true);
    if (node.workspace) add(*node.workspace, {.end = graph.buffers[*node.workspace].bytes}, true);
    starts_.push_back(accesses_.size());
  }
}

}  // namespace reprise::graph
