// A node that needs only one bit of each element of a large input, as a relu's gradient does, reads
// those bits, which the input's producer packs. It comes last, since no other pass knows bits.

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "graph/ir/uses.h"
#include "ops/epilogue/fused_matmul.h"
#include "ops/fusion/loop.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Operand;
using Kind = Instruction::Kind;

constexpr std::int64_t kLeastElements = std::int64_t{1} << 20U;
constexpr std::int64_t kByte = 8;

/// A value of an expression that is 1 or 0, and all that it needs of one input.
struct Predicate {
  int value = 0;
  /// Unless the input is boolean: its comparison with `number`, which is the operand at `place`.
  std::optional<Function> comparison;
  Constant number;
  int place = 0;

  static std::optional<Predicate> of(const Expression& code, int input) {
    const auto is_load = [&](const Instruction& own) {
      return own.kind == Kind::load && own.operands[0] == input;
    };
    if (std::ranges::count_if(code.instructions, is_load) != 1) return std::nullopt;
    const auto load = static_cast<int>(std::ranges::find_if(code.instructions, is_load) -
                                       code.instructions.begin());
    if (code.inputs[input] == DType::boolean) return Predicate{.value = load};
    const auto uses = [&](const Instruction& own) {
      return std::ranges::count(own.arguments(), load) > 0;
    };
    if (!is_floating(code.inputs[input]) || std::ranges::count_if(code.instructions, uses) != 1 ||
        std::ranges::count(code.outputs, load, &Expression::Output::value) > 0) {
      return std::nullopt;
    }
    const auto user = std::ranges::find_if(code.instructions, uses);
    if (user->kind != Kind::apply ||
        (user->function != Function::less && user->function != Function::less_equal)) {
      return std::nullopt;
    }
    const int place = user->operands[0] == load ? 1 : 0;
    const Instruction& other = code.instructions[user->operands.at(place)];
    if (other.kind != Kind::constant) return std::nullopt;
    return Predicate{.value = static_cast<int>(user - code.instructions.begin()),
                     .comparison = user->function,
                     .number = code.constants[other.operands[0]],
                     .place = place};
  }

  /// Appends it to the expression that stores `output`, and returns its value there.
  int append_to(Expression& code, Expression::Output output) const {
    if (!comparison) return output.value;
    const auto append = [&](const Instruction& instruction) {
      code.instructions.push_back(instruction);
      return static_cast<int>(code.instructions.size()) - 1;
    };
    if (const std::optional<Function> rounding = narrowing_to(output.dtype)) {
      output.value = append({.function = *rounding, .operands = {output.value}});
    }
    code.constants.push_back(number);
    Instruction compare{.function = *comparison, .operands = {output.value, output.value}};
    compare.operands.at(place) =
        append({.kind = Kind::constant, .operands = {static_cast<int>(code.constants.size()) - 1}});
    return append(compare);
  }
};

// Whether a GPU's thread takes eight neighbours, none of which another thread has a part in.
bool runs_in_bytes(const Expression& code, std::span<const IndexMap> maps) {
  return !code.reduces_rows() && !code.has(Kind::position) &&
         maps.front().count % (2 * kByte) == 0 &&
         std::ranges::all_of(maps, [](const IndexMap& map) {
           return map.inner_size() % kByte == 0 &&
                  (map.inner_stride() == 0 ||
                   (map.inner_stride() == 1 && map.runs_start_at_multiples_of(kByte)));
         });
}

class MaskPacker {
 public:
  MaskPacker(graph::Graph& graph, const Rewriting& rewriting)
      : graph_(&graph), rewriting_(&rewriting), uses_(graph) {}

  void visit(NodeId id) {
    Node& node = graph_->nodes[id];
    if (const auto* const op = settings_of<Elementwise>(node)) {
      Elementwise packed = *op;
      if (pack_inputs(packed, runtime::layouts_of(node), node.reads)) {
        node.operation = make_op(std::move(packed));
      }
    } else if (const auto* const fused = settings_of<FusedMatmul>(node)) {
      FusedMatmul packed = *fused;
      auto* const epilogue = std::get_if<Elementwise>(&packed.epilogue);
      if (epilogue != nullptr &&
          pack_inputs(*epilogue, fused->of_epilogue(runtime::layouts_of(node)),
                      std::span(node.reads).subspan(fused->matmul_inputs()))) {
        node.operation = make_op(std::move(packed));
      }
    } else {
      return;
    }
    node.cost = runtime::cost_of(node);
  }

 private:
  // `reads` are the first inputs of `op`. Returns whether any has changed.
  bool pack_inputs(Elementwise& op, const Signature& signature, std::span<Operand> reads) {
    bool changed = false;
    for (int input = 0; input < std::ssize(reads); ++input) {
      Operand& read = reads[input];
      if (read.layout.element_count() <= kLeastElements || !graph::fills_buffer(*graph_, read)) {
        continue;
      }
      const std::optional<Predicate> predicate = Predicate::of(op.expression, input);
      if (!predicate) continue;
      const std::vector<IndexMap> maps = op.maps(signature);
      const auto is_transposed = [](const IndexMap& map) { return map.inner_stride() > 1; };
      if (!maps[input].is_dense() || std::ranges::any_of(maps, is_transposed)) continue;
      const std::optional<Operand> bits = bits_of(read, *predicate);
      if (!bits) continue;
      read = *bits;
      read_as_bits(op.expression, input, *predicate);
      changed = true;
    }
    return changed;
  }

  static void read_as_bits(Expression& code, int input, const Predicate& predicate) {
    Instruction& own = code.instructions[predicate.value];
    // The comparison's load stays, unused, as one more bit.
    if (predicate.comparison) {
      code.instructions[own.operands.at(1 - predicate.place)] = {.kind = Kind::bit,
                                                                 .operands = {input}};
    }
    own = {.kind = Kind::bit, .domain = own.domain, .operands = {input}};
    code.inputs[input] = DType::uint8;
  }

  // Has the producer of `whole` store them too.
  std::optional<Operand> bits_of(const Operand& whole, const Predicate& predicate) {
    const std::optional<NodeId> id = uses_.producer(whole.buffer);
    const auto* const old = id ? settings_of<Elementwise>(graph_->nodes[*id]) : nullptr;
    if (old == nullptr) return std::nullopt;
    Node& node = graph_->nodes[*id];
    const auto output =
        std::ranges::find(node.writes, whole.buffer, &Operand::buffer) - node.writes.begin();
    const Signature signature = rewriting_->signature_of(node);
    const std::vector<IndexMap> maps = old->maps(signature);
    const IndexMap& own = maps[node.reads.size() + output];
    if (!signature.aligned || maps.size() == kMaxOperands || !own.is_dense() ||
        own.count != whole.layout.element_count() ||
        signature.outputs[output].dtype != whole.layout.dtype ||
        !runs_in_bytes(old->expression, maps)) {
      return std::nullopt;
    }

    Elementwise op = *old;
    if (!op.space) op.space = IterationSpace::of(signature.outputs.front());
    Expression& code = op.expression;
    const int value = predicate.append_to(code, code.outputs[output]);
    code.outputs.push_back(
        {.value = value, .dtype = DType::uint8, .kind = Expression::Output::Kind::bits});
    const Operand bits{.buffer = static_cast<graph::BufferId>(graph_->buffers.size()),
                       .layout = Layout::dense({own.count / kByte}, DType::uint8)};
    graph_->buffers.push_back(
        {.name = node.label.name + " bits", .bytes = bits.layout.extent_bytes()});
    node.writes.push_back(bits);
    if (++packed_readers_[whole.buffer] == uses_.readers(whole.buffer).size()) {
      code.outputs.erase(code.outputs.begin() + output);
      node.writes.erase(node.writes.begin() + output);
    }
    node.operation = make_op(std::move(op));
    node.cost = runtime::cost_of(node);
    return bits;
  }

  graph::Graph* graph_;
  const Rewriting* rewriting_;
  graph::Uses uses_;
  std::map<graph::BufferId, std::size_t> packed_readers_;
};

}  // namespace

graph::Graph pack_masks(graph::Graph graph, const Rewriting& rewriting) {
  if (!rewriting.target().is_gpu) return graph;
  MaskPacker packer(graph, rewriting);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) packer.visit(id);
  return graph;
}

}  // namespace reprise::ops
