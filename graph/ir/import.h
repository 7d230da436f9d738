#pragma once

// From recorded nodes, which read and write buffers, to ops on values.

#include <cstdint>
#include <vector>

#include "graph/ir/value_graph.h"

namespace reprise::ir {

/// Adds the nodes of one recording to a graph, in their order.
class Importer {
 public:
  /// Both outlive it.
  Importer(Graph& graph, const graph::Graph& recorded);

  /// Has `buffer` start out as a value that the graph has.
  void start_as(graph::BufferId buffer, ValueId value);
  /// Has the last writer of `buffer` produce a value of the graph, which has no producer.
  void end_as(graph::BufferId buffer, ValueId value);

  OpId add(graph::Node node, OpId before = kNone);

 private:
  struct Contents {
    ValueId now = kNone;
    ValueId last = kNone;
    std::uint32_t writes_left = 0;
  };

  [[nodiscard]] Value describe(const graph::Operand& first_use) const;
  [[nodiscard]] ValueId next_version(const graph::Operand& write, bool is_last);

  Graph* graph_;
  const graph::Graph* recorded_;
  std::vector<Contents> contents_;  // For each buffer.
};

[[nodiscard]] Graph to_values(graph::Graph recorded);

}  // namespace reprise::ir
