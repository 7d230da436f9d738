#include <algorithm>
#include <numeric>
#include <optional>

#include "graph/ir/uses.h"
#include "graph/lower/passes.h"

namespace reprise::graph {
namespace {

// Overwriting makes a node wait for the operand's other readers, which a small saving is not worth.
constexpr std::size_t kLeastBytes = std::size_t{1} << 20U;
// A reader so few nodes back may still be running on another lane.
constexpr NodeId kLikelyFinished = 8;

bool is_last_use(const Graph& graph, const Uses& uses, NodeId id, const Operand& read) {
  const Node& node = graph.nodes[id];
  if (!uses.producer(read.buffer) || uses.last_use(read.buffer) != id) return false;
  const auto differs = [&](const Operand& other) {
    return other.buffer == read.buffer && other != read;
  };
  if (std::ranges::any_of(node.reads, differs)) return false;
  const std::span readers = uses.readers(read.buffer);
  const auto own = std::ranges::lower_bound(readers, id);
  return own == readers.begin() || *std::prev(own) + kLikelyFinished < id ||
         uses.has_barrier(*std::prev(own), id);
}

// Whether `result` is the first use of a temporary. Later nodes may write its other elements.
bool starts_buffer(const Graph& graph, const Uses& uses, NodeId id, const Operand& result) {
  const std::span writers = uses.writers(result.buffer);
  const std::span readers = uses.readers(result.buffer);
  return graph.buffers[result.buffer].residence == Residence::temporary &&
         is_nested(result.layout) && writers.front() == id &&
         (writers.size() == 1 || (writers[1] > id && !fills_buffer(graph, result))) &&
         (readers.empty() || readers.front() > id);
}

// A node may read one operand in two ways, as a matmul and its epilogue do.
bool may_overwrite_all(const Node& node, BufferId buffer, std::size_t write) {
  for (std::size_t read = 0; read < node.reads.size(); ++read) {
    if (node.reads[read].buffer == buffer && !node.operation->may_overwrite(read, write)) {
      return false;
    }
  }
  return true;
}

// The buffer of a read that a write of node `id` can take over, if there is one.
std::optional<BufferId> donor_for(const Graph& graph, const Uses& uses, NodeId id,
                                  std::size_t write, std::span<const BufferId> taken) {
  const Node& node = graph.nodes[id];
  const Operand& result = node.writes[write];
  const std::size_t bytes = graph.buffers[result.buffer].bytes;
  if (bytes < kLeastBytes || !starts_buffer(graph, uses, id, result)) return std::nullopt;
  for (std::size_t read = 0; read < node.reads.size(); ++read) {
    const Operand& operand = node.reads[read];
    if (operand.layout == result.layout && operand.offset_bytes == result.offset_bytes &&
        graph.buffers[operand.buffer].bytes == bytes &&
        std::ranges::count(taken, operand.buffer) == 0 && is_last_use(graph, uses, id, operand) &&
        may_overwrite_all(node, operand.buffer, write)) {
      return operand.buffer;
    }
  }
  return std::nullopt;
}

}  // namespace

Graph work_in_place(Graph graph) {
  const Uses uses(graph);
  std::vector<BufferId> homes(graph.buffers.size());
  std::iota(homes.begin(), homes.end(), 0);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    std::vector<BufferId> taken;
    for (std::size_t write = 0; write < graph.nodes[id].writes.size(); ++write) {
      if (const std::optional<BufferId> donor = donor_for(graph, uses, id, write, taken)) {
        homes[graph.nodes[id].writes[write].buffer] = homes[*donor];
        taken.push_back(*donor);
      }
    }
  }
  for (Node& node : graph.nodes) {
    for (Operand& read : node.reads) read.buffer = homes[read.buffer];
    for (Operand& write : node.writes) write.buffer = homes[write.buffer];
  }
  return graph;
}

}  // namespace reprise::graph
