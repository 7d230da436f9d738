#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "graph/ir/accesses.h"
#include "graph/ir/graph.h"

namespace reprise::graph {

using VertexId = std::uint32_t;

inline constexpr NodeId kNoNode = std::numeric_limits<NodeId>::max();

/// What must come before what. A vertex is a node, or a join that only stands for its inputs, so
/// that n nodes wait for m others with n + m edges. Inputs have lower ids, and nodes come in
/// program order.
class Dependences {
 public:
  /// Adds `node`, or a join for `kNoNode`.
  VertexId add(NodeId node, std::span<const VertexId> inputs);

  [[nodiscard]] VertexId vertex_count() const { return static_cast<VertexId>(nodes_.size()); }
  [[nodiscard]] NodeId node(VertexId vertex) const { return nodes_[vertex]; }
  [[nodiscard]] std::span<const VertexId> inputs(VertexId vertex) const {
    return std::span(inputs_).subspan(starts_[vertex], starts_[vertex + 1] - starts_[vertex]);
  }

 private:
  std::vector<NodeId> nodes_;
  std::vector<VertexId> inputs_;
  std::vector<std::size_t> starts_{0};
};

/// Orders each two accesses to a byte of which one writes. Given each buffer's place in the arena,
/// it also puts all uses of a temporary after all uses of those that had its bytes before.
[[nodiscard]] Dependences find_dependences(const Graph& graph, const Accesses& accesses,
                                           std::span<const std::size_t> offsets_bytes = {});

}  // namespace reprise::graph
