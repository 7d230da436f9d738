#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/ir/graph.h"

namespace reprise::graph {

/// The bytes from `begin` up to, but without, `end`.
struct ByteRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

[[nodiscard]] inline ByteRange bytes_of(const Operand& operand) {
  return {.begin = operand.offset_bytes, .end = operand.end_bytes()};
}

/// Bytes that a node touches. The range is never empty.
struct Access {
  ByteRange range;
  BufferId buffer = 0;
  bool writes = false;
};

/// What each node of a graph touches: its operands that are not empty, and its workspace.
class Accesses {
 public:
  explicit Accesses(const Graph& graph);

  [[nodiscard]] std::span<const Access> of(NodeId node) const {
    return std::span(accesses_).subspan(starts_[node], starts_[node + 1] - starts_[node]);
  }

 private:
  std::vector<Access> accesses_;
  std::vector<std::size_t> starts_{0};
};

}  // namespace reprise::graph
