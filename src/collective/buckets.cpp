#include <algorithm>
#include <unordered_map>
#include <utility>

#include "collective/message.h"
#include "compile/rewriting.h"
#include "graph/ir/uses.h"
#include "tensor/byte_ops.h"

namespace reprise::collective {
namespace {

using graph::BufferId;
using graph::Node;
using graph::NodeId;
using graph::Operand;

Node copy_for(const Node& collective, const Operand& from, const Operand& to) {
  Node copy{.operation = runtime::copy_bytes_op(),
            .label = collective.label,
            .reads = {from},
            .writes = {to}};
  copy.label.name += "/copy";
  copy.label.serial = 0;
  copy.cost = runtime::cost_of(copy);
  return copy;
}

class Packer {
 public:
  explicit Packer(graph::Graph& graph) : graph_(&graph), uses_(graph) {}

  void run() {
    std::vector<Node> nodes = std::exchange(graph_->nodes, {});
    for (NodeId id = 0; id < nodes.size(); ++id) {
      const auto* const message = dynamic_cast<const Message*>(nodes[id].operation.get());
      if (message != nullptr && message->pattern().kind == Kind::all_reduce) {
        pack(id, std::move(nodes[id]), *message);
      } else {
        graph_->nodes.push_back(std::move(nodes[id]));
      }
    }
    graph::relocate(*graph_, homes_);
  }

 private:
  [[nodiscard]] bool can_move(const Operand& operand) const {
    return graph_->buffers[operand.buffer].residence == graph::Residence::temporary &&
           graph::fills_buffer(*graph_, operand) && !homes_.contains(operand.buffer);
  }

  // What cannot live in the bucket, such as a weight or a result of the step, is copied.
  void pack(NodeId id, Node node, const Message& message) {
    const std::vector<std::size_t> offsets =
        packed_offsets_bytes(message.counts(), message.pattern().dtype);
    const auto bucket = static_cast<BufferId>(graph_->buffers.size());
    graph_->buffers.push_back({.name = node.label.name + " bucket", .bytes = offsets.back()});
    std::vector<Node> copies_out;
    for (std::size_t i = 0; i < node.reads.size(); ++i) {
      const Operand& read = node.reads[i];
      const Operand& write = node.writes[i];
      const graph::Place home{.buffer = bucket, .offset_bytes = offsets[i]};
      const Operand place{.buffer = bucket, .offset_bytes = offsets[i], .layout = write.layout};
      if (can_move(read) && uses_.last_use(read.buffer) == id) {
        homes_[read.buffer] = home;
      } else {
        graph_->nodes.push_back(copy_for(node, read, place));
      }
      if (can_move(write)) {
        homes_[write.buffer] = home;
      } else {
        copies_out.push_back(copy_for(node, place, write));
      }
      node.reads[i] = node.writes[i] = place;
    }
    node.operation = message.bucketed();
    graph_->nodes.push_back(std::move(node));
    std::ranges::move(copies_out, std::back_inserter(graph_->nodes));
  }

  graph::Graph* graph_;
  graph::Uses uses_;
  std::unordered_map<BufferId, graph::Place> homes_;
};

}  // namespace

graph::Graph fill_buckets(graph::Graph graph, const runtime::Rewriting& /*rewriting*/) {
  Packer(graph).run();
  return graph;
}

}  // namespace reprise::collective
