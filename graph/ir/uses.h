#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/ir/views.h"

namespace reprise::graph {

/// Which nodes read and write each buffer, whatever part of it, as the graph was at construction.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// In program order, once for each operand.
  [[nodiscard]] std::span<const NodeId> readers(BufferId buffer) const { return readers_[buffer]; }
  [[nodiscard]] std::span<const NodeId> writers(BufferId buffer) const { return writers_[buffer]; }

  /// The node that gives a temporary its one value: it has the only write, and every read is later.
  [[nodiscard]] std::optional<NodeId> producer(BufferId buffer) const;

  /// The last node that reads or writes a buffer that some node does.
  [[nodiscard]] NodeId last_use(BufferId buffer) const;

  /// Whether a node from `first` up to, but without, `end` writes it.
  [[nodiscard]] bool is_written(BufferId buffer, NodeId first, NodeId end) const;

  /// Whether a node from `first` to `last` is not capturable, so that nothing may move past it.
  [[nodiscard]] bool has_barrier(NodeId first, NodeId last) const;

 private:
  /// For each buffer, the nodes that have it among one kind of their operands.
  class Lists {
   public:
    Lists(const Graph& graph, std::vector<Operand> Node::* operands);

    [[nodiscard]] std::span<const NodeId> operator[](BufferId buffer) const {
      return std::span(nodes_).subspan(starts_[buffer], starts_[buffer + 1] - starts_[buffer]);
    }

   private:
    std::vector<std::size_t> starts_;
    std::vector<NodeId> nodes_;
  };

  Lists readers_;
  Lists writers_;
  std::vector<bool> temporary_;
  std::vector<NodeId> barriers_;
};

/// For each node, the bytes of the temporaries that are alive there.
[[nodiscard]] std::vector<std::ptrdiff_t> live_bytes(const Graph& graph, const Uses& uses);

/// Whether `operand` has each byte of its buffer once.
[[nodiscard]] bool fills_buffer(const Graph& graph, const Operand& operand);

/// Where a buffer starts within another.
struct Place {
  BufferId buffer = 0;
  std::size_t offset_bytes = 0;
};

/// Moves every operand of a buffer that has one of `places` there.
void relocate(Graph& graph, const std::unordered_map<BufferId, Place>& places);

/// Lists the ops of `other` among those that `node` has absorbed.
void absorb(Node& node, Node other);

/// Labels a copy of a node as one that runs again, in `phase`.
void mark_as_repeated(Node& node, Phase phase);

}  // namespace reprise::graph
