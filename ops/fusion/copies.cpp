// A value that is only copied into its place in a larger temporary can live there from the start,
// with the strides of that place if all its users take them.

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "graph/ir/uses.h"
#include "ops/fusion/loop.h"
#include "ops/fusion/passes.h"
#include "ops/fusion/strides.h"

namespace reprise::ops {
namespace {

using graph::BufferId;
using graph::Node;
using graph::NodeId;
using graph::Operand;

// The whole then lives from its first part on. That costs little if this is only a few nodes
// earlier, if that part is most of it, or if the parts are so many that they are made all along.
constexpr NodeId kFewNodes = 16;
constexpr std::size_t kManyParts = 8;
constexpr std::ptrdiff_t kMostInterleaved = 64;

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

class Elider {
 public:
  Elider(graph::Graph& graph, const Rewriting& rewriting)
      : graph_(&graph), rewriting_(&rewriting), uses_(graph), is_taken_(graph.buffers.size()) {}

  void visit(NodeId id) {
    const std::optional<Loop> loop =
        may_copy(graph_->nodes[id]) ? Loop::of(graph_->nodes[id]) : std::nullopt;
    if (!loop) return;
    std::vector<Move> moves;
    for (std::size_t output = 0; output < loop->writes.size(); ++output) {
      const Operand* const source = source_of(*loop, output);
      if (source == nullptr || std::ranges::count(moves, source->buffer, &Move::buffer) > 0) {
        continue;
      }
      if (can_move(id, *source, loop->writes[output])) {
        moves.push_back({output, *source, loop->writes[output]});
      }
    }
    // A library may take long to say whether it takes some strides, so all are tried at once first.
    if (try_moves(id, *loop, moves)) return;
    if (std::erase_if(
            moves, [](const Move& move) { return move.source.layout != move.place.layout; }) > 0) {
      try_moves(id, *loop, moves);
    }
  }

 private:
  struct Move {
    std::size_t output = 0;
    Operand source;
    Operand place;

    [[nodiscard]] BufferId buffer() const { return source.buffer; }

    // Where an operand in the source's buffer ends up.
    [[nodiscard]] std::optional<Operand> of(Operand operand) const {
      if (source.layout != place.layout) return graph::translate(operand, source, place);
      operand.buffer = place.buffer;
      operand.offset_bytes += place.offset_bytes;
      return operand;
    }
  };

  // Whether it is a temporary whose writes all come before its reads.
  [[nodiscard]] bool is_settled(BufferId buffer) const {
    const std::span writers = uses_.writers(buffer);
    const std::span readers = uses_.readers(buffer);
    return graph_->buffers[buffer].residence == graph::Residence::temporary && !writers.empty() &&
           (readers.empty() || writers.back() < readers.front());
  }

  // Whether no two writes share a byte. It is found before any of those nodes changes.
  bool has_separate_parts(BufferId buffer) {
    const auto [known, is_new] = separate_.try_emplace(buffer, false);
    if (!is_new) return known->second;
    std::vector<graph::Window> parts;
    const std::span writers = uses_.writers(buffer);
    for (std::size_t i = 0; i < writers.size(); ++i) {
      if (i > 0 && writers[i] == writers[i - 1]) continue;
      for (const Operand& write : graph_->nodes[writers[i]].writes) {
        if (write.buffer == buffer) parts.push_back({write.offset_bytes, write.layout});
      }
    }
    std::ranges::sort(parts, {}, &graph::Window::offset_bytes);
    for (auto part = parts.begin(); part != parts.end(); ++part) {
      const std::size_t end = part->offset_bytes + part->layout.extent_bytes();
      for (auto later = std::next(part); later != parts.end() && later->offset_bytes < end;
           ++later) {
        if (later - part > kMostInterleaved || !graph::are_apart(*part, *later)) return false;
      }
    }
    return known->second = true;
  }

  bool can_move(NodeId copy, const Operand& source, const Operand& place) {
    if (!graph::fills_buffer(*graph_, source) || !is_settled(source.buffer) ||
        !is_settled(place.buffer) || !rewriting_->is_aligned(place) || is_taken_[source.buffer]) {
      return false;
    }
    const NodeId first = uses_.writers(source.buffer).front();
    const bool is_soon = first + kFewNodes >= copy ||
                         2 * source.moved_bytes() >= graph_->buffers[place.buffer].bytes;
    return (is_soon || uses_.writers(place.buffer).size() >= kManyParts) &&
           has_separate_parts(place.buffer);
  }

  // `node` with its operands moved, unless it could not run as well so.
  [[nodiscard]] std::optional<Node> after_moves(Node node, std::span<const Move> moves) const {
    bool is_alike = true;
    for (std::vector<Operand>* const operands : {&node.reads, &node.writes}) {
      for (Operand& operand : *operands) {
        const auto move = std::ranges::find(moves, operand.buffer, &Move::buffer);
        if (move == moves.end()) continue;
        const std::optional<Operand> moved = move->of(operand);
        if (!moved || !is_as_aligned(operand.layout, rewriting_->is_aligned(operand) ? 0 : 1,
                                     moved->layout, rewriting_->is_aligned(*moved) ? 0 : 1)) {
          return std::nullopt;
        }
        is_alike = is_alike && moved->layout == operand.layout;
        operand = *moved;
      }
    }
    const bool takes = is_alike || runtime::op_of(node).takes(rewriting_->device(),
                                                              rewriting_->signature_of(node));
    return takes ? std::optional(std::move(node)) : std::nullopt;
  }

  bool try_moves(NodeId copy, const Loop& loop, std::span<const Move> moves) {
    if (moves.empty()) return false;
    std::map<NodeId, Node> changed;
    std::vector kept(loop.writes.size(), true);
    for (const Move& move : moves) {
      kept[move.output] = false;
      for (const std::span users : {uses_.writers(move.buffer()), uses_.readers(move.buffer())}) {
        for (const NodeId user : users) changed.try_emplace(user);
      }
    }
    for (auto& [id, node] : changed) {
      node = graph_->nodes[id];
      if (id == copy && std::ranges::count(kept, true) == 0) node = {};
      if (!node.operation) continue;
      if (id == copy) loop.keeping(kept).put_into(node);
      std::optional<Node> moved = after_moves(std::move(node), moves);
      if (!moved) return false;
      node = *std::move(moved);
    }
    Node& maker = changed.begin()->second;
    if (!changed.at(copy).operation && maker.operation) graph::absorb(maker, graph_->nodes[copy]);
    for (auto& [id, node] : changed) graph_->nodes[id] = std::move(node);
    for (const Move& move : moves) {
      is_taken_[move.source.buffer] = is_taken_[move.place.buffer] = true;
    }
    return true;
  }

  graph::Graph* graph_;
  const Rewriting* rewriting_;
  graph::Uses uses_;
  std::vector<bool> is_taken_;  // For each buffer, whether `uses_` no longer has all its users.
  std::unordered_map<BufferId, bool> separate_;
};

}  // namespace

graph::Graph elide_copies(graph::Graph graph, const Rewriting& rewriting) {
  Elider elider(graph, rewriting);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) elider.visit(id);
  erase_emptied(graph);
  return graph;
}

}  // namespace reprise::ops
