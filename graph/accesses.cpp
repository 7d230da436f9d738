#include "graph/accesses.h"

namespace reprise::graph {

Accesses::Accesses(const Graph& graph) {
  const auto add = [this](BufferId buffer, ByteRange range, bool writes) {
    if (range.begin == range.end) return;
    accesses_.push_back({.range = range, .buffer = buffer, .writes = writes});
  };
  for (const Node& node : graph.nodes) {
    for (const Operand& read : node.reads) {
      add(read.buffer, {.begin = read.offset_bytes, .end = read.end_bytes()}, false);
    }
    for (const Operand& write : node.writes) {
      add(write.buffer, {.begin = write.offset_bytes, .end = write.end_bytes()}, true);
    }
    if (node.workspace) add(*node.workspace, {.end = graph.buffers[*node.workspace].bytes}, true);
    starts_.push_back(accesses_.size());
  }
}

}  // namespace reprise::graph
