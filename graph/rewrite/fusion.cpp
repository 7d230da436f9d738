#include <algorithm>
#include <optional>
#include <utility>

#include "graph/ir/accesses.h"
#include "graph/ir/range_map.h"
#include "graph/ir/uses.h"
#include "graph/rewrite/passes.h"

namespace reprise::graph {
namespace {

bool has_one_output(const Node& node) {
  return node.capturable && node.writes.size() == 1;
}

bool could_be_epilogue(const Node& node) {
  return has_one_output(node) && node.reads.size() == 1 &&
         node.reads.front().layout == node.writes.front().layout;
}

void merge(Node& producer, const Node& consumer, std::shared_ptr<const Operation> fused) {
  const auto passed_bytes = static_cast<double>(consumer.reads.front().layout.extent_bytes());
  producer.operation = std::move(fused);
  producer.writes = consumer.writes;
  producer.cost.flops += consumer.cost.flops;
  // The value between the two is neither stored nor loaded any more.
  producer.cost.bytes += std::max(0.0, consumer.cost.bytes - (2 * passed_bytes));
  absorb(producer, consumer);
}

// Rewrites the nodes in place. Those that are kept move to the front, and a position is a place
// among them.
class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(&graph),
        operand_counts_(graph.buffers.size()),
        may_be_target_(graph.buffers.size()),
        producers_(graph.buffers.size()),
        touched_before_(graph) {
    for (const Node& node : graph.nodes) {
      for (const Operand& read : node.reads) ++operand_counts_[read.buffer];
      for (const Operand& write : node.writes) ++operand_counts_[write.buffer];
      if (could_be_epilogue(node)) may_be_target_[node.writes.front().buffer] = true;
    }
  }

  void run() {
    std::vector<Node>& nodes = graph_->nodes;
    NodeId kept = 0;
    for (NodeId id = 0; id < nodes.size(); ++id) {
      const std::optional<NodeId> producer = fuse_into_producer(nodes[id]);
      const NodeId position = producer ? *producer : kept++;
      for (const Operand& read : nodes[id].reads) note_touch(position, read);
      for (const Operand& write : nodes[id].writes) note_touch(position, write);
      if (!producer && position != id) nodes[position] = std::move(nodes[id]);

      const Node& node = nodes[position];
      if (!node.capturable) segment_start_ = kept;
      if (has_one_output(node)) producers_[node.writes.front().buffer] = position;
    }
    nodes.resize(kept);
  }

 private:
  void note_touch(NodeId position, const Operand& operand) {
    if (!may_be_target_[operand.buffer] || operand.layout.element_count() == 0) return;
    touched_before_[operand.buffer].assign(bytes_of(operand), position + 1);
  }

  // The producer's own position counts, since its kernel cannot write over what it still reads.
  bool is_untouched_from(NodeId position, const Operand& operand) {
    return std::ranges::all_of(touched_before_[operand.buffer].pieces(bytes_of(operand)),
                               [position](NodeId before) { return before <= position; });
  }

  // The position of the node that took `consumer` in, if one did.
  std::optional<NodeId> fuse_into_producer(Node& consumer) {
    if (!could_be_epilogue(consumer)) return std::nullopt;
    const Operand& passed = consumer.reads.front();
    const std::optional<NodeId> position = producers_[passed.buffer];
    if (!position || *position < segment_start_ || operand_counts_[passed.buffer] != 2 ||
        graph_->buffers[passed.buffer].residence != Residence::temporary) {
      return std::nullopt;
    }
    Node& producer = graph_->nodes[*position];
    if (producer.writes.front() != passed ||
        !is_untouched_from(*position, consumer.writes.front())) {
      return std::nullopt;
    }
    auto fused = producer.operation->followed_by(*consumer.operation);
    if (!fused) return std::nullopt;
    merge(producer, consumer, std::move(fused));
    return position;
  }

  Graph* graph_;
  std::vector<std::size_t> operand_counts_;
  std::vector<bool> may_be_target_;  // Whether an epilogue might write the buffer.
  std::vector<std::optional<NodeId>> producers_;
  BufferMaps<NodeId> touched_before_;  // One past the last position to touch a byte.
  NodeId segment_start_ = 0;
};

}  // namespace

Graph fuse_epilogues(Graph graph) {
  Fuser(graph).run();
  return graph;
}

}  // namespace reprise::graph
