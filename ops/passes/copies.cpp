// A value that is only copied into its place in a larger temporary can live there from the start.

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "graph/ir/uses.h"
#include "ops/attention/fused.h"
#include "ops/passes/loop_alignment.h"
#include "ops/passes/passes.h"

namespace reprise::ops {
namespace {

using graph::BufferId;
using graph::Node;
using graph::NodeId;
using graph::Operand;

// The whole then lives from its first part on. That costs little if this is only a few nodes
// earlier, or if the parts are so many that they are made all along.
constexpr NodeId kFewNodes = 16;
constexpr std::size_t kManyParts = 8;

// A quick look, which rules out most nodes.
bool may_copy(const Node& node) {
  const auto* const op = settings_of<Elementwise>(node);
  return op != nullptr && std::ranges::any_of(op->expression.outputs, [&](const auto& output) {
           return op->expression.instructions[output.value].kind == Instruction::Kind::load;
         });
}

// The operand that an output copies, if it does no more than that.
const Operand* source_of(const Loop& loop, std::size_t output) {
  const auto& [value, dtype, kind] = loop.expression.outputs[output];
  const Instruction& instruction = loop.expression.instructions[value];
  if (kind != Expression::Output::Kind::each || instruction.kind != Instruction::Kind::load) {
    return nullptr;
  }
  const Operand& read = loop.reads[instruction.operands[0]];
  return read.layout.dtype == dtype ? &read : nullptr;
}

// Where the elements of `operand` end up, which `copy` takes from its only read to its only write.
std::optional<Operand> after_copy(const Loop& copy, const Operand& operand) {
  const Shape& shape = operand.layout.shape;
  const std::optional<AlignedLoops> both =
      align_loops({.shape = shape, .writes = {operand}}, operand, copy, copy.reads[0]);
  if (!both || both->guest.shape != shape) return std::nullopt;
  Operand moved = both->guest.writes[0];
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) moved.layout.strides[axis] = operand.layout.strides[axis];
  }
  return moved;
}

class Elider {
 public:
  Elider(graph::Graph& graph, const Rewriting& rewriting)
      : graph_(&graph), rewriting_(&rewriting), uses_(graph) {}

  void visit(NodeId id) {
    Node& node = graph_->nodes[id];
    const std::optional<Loop> loop = may_copy(node) ? Loop::of(node) : std::nullopt;
    if (!loop) return;
    if (joins_attention_gradients(id, *loop)) {
      node = {};
      return;
    }
    std::vector<bool> kept;
    for (std::size_t output = 0; output < loop->writes.size(); ++output) {
      const Operand* const source = source_of(*loop, output);
      kept.push_back(source == nullptr || !move_whole(id, *source, loop->writes[output]));
    }
    const auto count = std::ranges::count(kept, true);
    if (count == 0) {
      node = {};
    } else if (count < std::ssize(kept)) {
      loop->keeping(kept).put_into(node);
    }
  }

  void finish() {
    erase_emptied(*graph_);
    graph::relocate(*graph_, homes_);
  }

 private:
  [[nodiscard]] bool is_temporary(BufferId buffer) const {
    return graph_->buffers[buffer].residence == graph::Residence::temporary;
  }

  // Whether it is a temporary whose writes all come before its reads.
  [[nodiscard]] bool is_settled(BufferId buffer) const {
    const std::span writers = uses_.writers(buffer);
    const std::span readers = uses_.readers(buffer);
    return is_temporary(buffer) && !writers.empty() &&
           (readers.empty() || writers.back() < readers.front());
  }

  // Whether no two writes share a byte. It is found before any of those nodes changes.
  bool has_separate_parts(BufferId buffer) {
    const auto [known, is_new] = separate_.try_emplace(buffer, false);
    if (!is_new) return known->second;
    std::vector<std::pair<std::size_t, std::size_t>> ranges;
    const std::span writers = uses_.writers(buffer);
    for (std::size_t i = 0; i < writers.size(); ++i) {
      if (i > 0 && writers[i] == writers[i - 1]) continue;
      for (const Operand& write : graph_->nodes[writers[i]].writes) {
        if (write.buffer == buffer) ranges.emplace_back(write.offset_bytes, write.end_bytes());
      }
    }
    std::ranges::sort(ranges);
    const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
    return known->second = std::ranges::adjacent_find(ranges, overlap) == ranges.end();
  }

  // For a place that is laid out as the source is, so that no user can tell the difference.
  bool move_whole(NodeId copy, const Operand& source, const Operand& place) {
    if (source.layout != place.layout || !graph::fills_buffer(*graph_, source) ||
        !is_settled(source.buffer) || !is_settled(place.buffer) || !rewriting_->is_aligned(place) ||
        homes_.contains(source.buffer) || separate_.contains(source.buffer)) {
      return false;
    }
    const bool is_soon = uses_.writers(source.buffer).front() + kFewNodes >= copy;
    if (!is_soon && uses_.writers(place.buffer).size() < kManyParts) return false;
    if (!has_separate_parts(place.buffer)) return false;
    homes_[source.buffer] = {.buffer = place.buffer, .offset_bytes = place.offset_bytes};
    return true;
  }

  // cuDNN takes any strides, so it can write the gradient of a tensor that was split in three.
  bool joins_attention_gradients(NodeId copy, const Loop& loop) {
    const std::optional<NodeId> producer =
        loop.reads.empty() ? std::nullopt : uses_.producer(loop.reads.front().buffer);
    if (!producer || uses_.writers(loop.writes[0].buffer).size() != loop.writes.size()) {
      return false;
    }
    const auto* const op = settings_of<FusedAttentionGradient>(graph_->nodes[*producer]);
    if (op == nullptr || !is_settled(loop.writes[0].buffer)) return false;
    Node changed = graph_->nodes[*producer];
    for (std::size_t output = 0; output < loop.writes.size(); ++output) {
      const Operand* const source = source_of(loop, output);
      if (source == nullptr || loop.writes[output].buffer != loop.writes[0].buffer ||
          uses_.producer(source->buffer) != producer || uses_.readers(source->buffer).size() != 1) {
        return false;
      }
      std::vector kept(loop.writes.size(), false);
      kept[output] = true;
      const auto write = std::ranges::find(changed.writes, source->buffer, &Operand::buffer);
      if (write == changed.writes.end()) return false;
      const std::optional<Operand> moved = after_copy(loop.keeping(kept), *write);
      if (!moved || source->layout.element_count() != write->layout.element_count()) return false;
      *write = *moved;
    }
    if (!op->takes(rewriting_->device(), rewriting_->signature_of(changed))) return false;
    graph::absorb(changed, graph_->nodes[copy]);
    graph_->nodes[*producer] = std::move(changed);
    return true;
  }

  graph::Graph* graph_;
  const Rewriting* rewriting_;
  graph::Uses uses_;
  std::unordered_map<BufferId, graph::Place> homes_;
  std::unordered_map<BufferId, bool> separate_;  // For each buffer that may have taken in another.
};

}  // namespace

graph::Graph elide_copies(graph::Graph graph, const Rewriting& rewriting) {
  Elider elider(graph, rewriting);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) elider.visit(id);
  elider.finish();
  return graph;
}

}  // namespace reprise::ops
