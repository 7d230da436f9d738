// Kernels set the flag of a bad index through an address of their own, which costs a step without
// updates nothing. Where nodes read the flag, that write is declared, and order follows as usual.

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "graph/ir/uses.h"
#include "ops/fusion/passes.h"
#include "ops/index_check/fault_flag.h"
#include "ops/indexing/indexing.h"
#include "ops/loss/loss.h"

namespace reprise::ops {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Operand;

// The op of a node whose last write is a byte of the flag.
class FlagWriter final : public runtime::Op {
 public:
  /// `aligned` is of the other operands.
  FlagWriter(const Node& node, bool aligned)
      : op_(node.operation, &runtime::op_of(node)), aligned_(aligned) {}

  [[nodiscard]] std::string_view kind() const override { return op_->kind(); }
  [[nodiscard]] bool same_as(const Op& other) const override { return this == &other; }

  [[nodiscard]] bool takes(const Device& device, const Signature& signature) const override {
    return op_->takes(device, without_flag(signature));
  }

  [[nodiscard]] bool may_overwrite(std::size_t read, std::size_t write) const override {
    return op_->may_overwrite(read, write);
  }

  [[nodiscard]] double flops(const Signature& signature) const override {
    return op_->flops(without_flag(signature));
  }

  [[nodiscard]] Kernel prepare(const Device& device, const Signature& signature) const override {
    Kernel kernel = op_->prepare(device, without_flag(signature));
    auto run = [inner = std::move(kernel.launch)](Launch launch) {
      launch.outputs = launch.outputs.first(launch.outputs.size() - 1);
      inner(launch);
    };
    return {.launch = std::move(run), .workspace_bytes = kernel.workspace_bytes};
  }

 private:
  [[nodiscard]] Signature without_flag(Signature signature) const {
    signature.outputs.pop_back();
    signature.aligned = aligned_;
    return signature;
  }

  std::shared_ptr<const runtime::Op> op_;
  bool aligned_;
};

// All of these have their indices or labels as their second input.
bool checks_indices(const Node& node) {
  return settings_of<Gather>(node) != nullptr || settings_of<Gathers>(node) != nullptr ||
         settings_of<ScatterAdd>(node) != nullptr || settings_of<Scatter>(node) != nullptr ||
         settings_of<CrossEntropy>(node) != nullptr ||
         settings_of<CrossEntropyGradient>(node) != nullptr ||
         settings_of<Accuracy>(node) != nullptr;
}

// A check that the body issued after its updates, such as of a metric, goes before them if it can.
// It passes no closure that the host runs alone, which may write more than it declares.
void hoist_late_checks(graph::Graph& graph, graph::BufferId flag) {
  const graph::Uses uses(graph);
  const NodeId first = uses.readers(flag).front();
  for (NodeId id = first; id <= uses.last_use(flag); ++id) {
    if (!graph.nodes[id].capturable && !graph.nodes[id].operation->communicates()) return;
  }
  std::vector<Node> early;
  for (NodeId id = uses.last_use(flag) + 1; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    if (!node.capturable) break;
    const auto is_ready = [&](const Operand& read) {
      return !uses.is_written(read.buffer, first, id);
    };
    const auto is_untouched = [&](const Operand& write) {
      const std::span readers = uses.readers(write.buffer);
      return uses.writers(write.buffer).front() == id && (readers.empty() || readers.front() > id);
    };
    if (checks_indices(node) && std::ranges::all_of(node.reads, is_ready) &&
        std::ranges::all_of(node.writes, is_untouched)) {
      early.push_back(std::exchange(node, {}));
    }
  }
  graph.nodes.insert(graph.nodes.begin() + first, early.begin(), early.end());
  erase_emptied(graph);
}

// An op and its gradient check the same indices, so once one has set the flag for all its readers,
// the other changes nothing. The one to wait for is on the chain anyway: the gradient of a loss,
// which the loss runs beside, but an embedding itself, whose gradient ends the backward pass.
// A gradient that another framework has derived is known by its phase and its indices.
std::vector<bool> find_repeated_checks(const graph::Graph& graph, NodeId first_reader) {
  std::vector<bool> repeats(graph.nodes.size());
  std::unordered_map<std::uint64_t, NodeId> by_serial;
  std::unordered_set<graph::BufferId> checked;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!checks_indices(node)) continue;
    const auto forward = by_serial.find(node.label.forward);
    const bool is_of_loss = settings_of<CrossEntropyGradient>(node) != nullptr;
    if (forward != by_serial.end() && graph.nodes[forward->second].reads[1] == node.reads[1]) {
      repeats[id < first_reader && is_of_loss ? forward->second : id] = true;
    } else if (node.label.phase == Phase::backward && !is_of_loss &&
               checked.contains(node.reads[1].buffer)) {
      repeats[id] = true;
    } else if (id < first_reader && node.label.serial != 0) {
      by_serial.emplace(node.label.serial, id);
      const std::size_t end = settings_of<Gathers>(node) != nullptr ? node.reads.size() : 2;
      for (std::size_t i = 1; i < end; i += 2) checked.insert(node.reads[i].buffer);
    }
  }
  return repeats;
}

}  // namespace

graph::Graph order_index_checks(graph::Graph graph, const Rewriting& rewriting) {
  const std::optional<graph::BufferId> flag = fault_flag_in(graph);
  if (!flag) return graph;
  hoist_late_checks(graph, *flag);
  const std::vector<bool> repeats =
      find_repeated_checks(graph, graph::Uses(graph).readers(*flag).front());
  std::size_t count = 0;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    if (repeats[id] || !checks_indices(node)) continue;
    node.operation = std::make_shared<FlagWriter>(node, rewriting.signature_of(node).aligned);
    // Checks need no order among themselves, so they take the flag's bytes in turn.
    node.writes.push_back({.buffer = *flag,
                           .offset_bytes = count++ % sizeof(float),
                           .layout = Layout::dense({}, DType::uint8)});
  }
  return graph;
}

}  // namespace reprise::ops
