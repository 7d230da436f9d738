// The update of a float32 weight also writes the 16-bit copy that the next step reads, which then
// needs no cast. execute/carried_casts.h makes sure of the copy before each step.

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "graph/ir/uses.h"
#include "ops/codegen/elementwise.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Operand;

struct CarriedCast {
  NodeId cast = 0;
  NodeId update = 0;
  std::size_t output = 0;  ///< The weight, among those of the update.
};

// Whether `node` only rounds all of a float32 buffer into another of the same order.
bool is_whole_cast(const graph::Graph& graph, const Node& node) {
  const auto* const op = settings_of<Elementwise>(node);
  if (op == nullptr || node.reads.size() != 1 || node.writes.size() != 1) return false;
  const DType to = node.writes[0].layout.dtype;
  return (to == DType::bfloat16 || to == DType::float16) &&
         op->expression == Elementwise::conversion(DType::float32, to).expression &&
         std::ranges::all_of(op->maps(runtime::layouts_of(node)), &IndexMap::is_dense) &&
         graph::fills_buffer(graph, node.reads[0]) && graph::fills_buffer(graph, node.writes[0]);
}

std::optional<CarriedCast> match(const graph::Graph& graph, const graph::Uses& uses, NodeId id) {
  const Node& cast = graph.nodes[id];
  if (!is_whole_cast(graph, cast) || !uses.producer(cast.writes[0].buffer)) return std::nullopt;
  const graph::BufferId weight = cast.reads[0].buffer;
  const std::span writers = uses.writers(weight);
  if (writers.size() != 1 || writers[0] <= uses.last_use(cast.writes[0].buffer)) {
    return std::nullopt;
  }
  const Node& update = graph.nodes[writers[0]];
  const auto* const op = settings_of<Elementwise>(update);
  const auto write = std::ranges::find(update.writes, weight, &Operand::buffer);
  const auto output = static_cast<std::size_t>(write - update.writes.begin());
  if (op == nullptr || op->expression.outputs[output].kind != Expression::Output::Kind::each ||
      op->expression.has(Instruction::Kind::position) || write->layout.dtype != DType::float32 ||
      !graph::fills_buffer(graph, *write)) {
    return std::nullopt;
  }
  return CarriedCast{.cast = id, .update = writers[0], .output = output};
}

// All, or else those whose copies the step holds at its peak anyway, if holding them for the whole
// step makes no higher peak.
std::vector<CarriedCast> free_of_charge(const graph::Graph& graph, const graph::Uses& uses,
                                        std::vector<CarriedCast> casts) {
  constexpr std::ptrdiff_t kLeastSlack = std::ptrdiff_t{1} << 20U;
  const std::vector<std::ptrdiff_t> live = graph::live_bytes(graph, uses);
  const auto peak = std::ranges::max_element(live);
  const std::ptrdiff_t limit = *peak + std::max(*peak / 100, kLeastSlack);
  const auto copy_of = [&](const CarriedCast& own) {
    return graph.nodes[own.cast].writes[0].buffer;
  };
  const auto fit = [&] {
    std::vector<std::ptrdiff_t> more(live.size());
    for (const CarriedCast& own : casts) {
      const auto bytes = static_cast<std::ptrdiff_t>(graph.buffers[copy_of(own)].bytes);
      more.front() += bytes;
      more[own.cast] -= bytes;
      more[uses.last_use(copy_of(own)) + 1] += bytes;
    }
    std::partial_sum(more.begin(), more.end(), more.begin());
    return std::ranges::equal(live, more, [&](auto held, auto own) { return held + own <= limit; });
  };
  if (fit()) return casts;
  std::erase_if(casts, [&, at = static_cast<NodeId>(peak - live.begin())](const CarriedCast& own) {
    return own.cast > at || uses.last_use(copy_of(own)) < at;
  });
  return fit() ? casts : std::vector<CarriedCast>();
}

void carry(graph::Graph& graph, const CarriedCast& own) {
  Node& update = graph.nodes[own.update];
  if (update.reads.size() + update.writes.size() == kMaxOperands) return;
  Node cast = std::exchange(graph.nodes[own.cast], {});
  Operand copy = update.writes[own.output];
  copy.buffer = cast.writes[0].buffer;
  copy.layout.dtype = cast.writes[0].layout.dtype;
  Elementwise op = *settings_of<Elementwise>(update);
  op.expression.outputs.push_back(
      {.value = op.expression.outputs[own.output].value, .dtype = copy.layout.dtype});
  update.operation = make_op(std::move(op));
  update.writes.push_back(copy);
  update.cost = runtime::cost_of(update);
  graph.buffers[copy.buffer].residence = graph::Residence::external;
  graph.buffers[copy.buffer].carried_cast = std::make_shared<const Node>(cast);
  graph::absorb(update, std::move(cast));
}

}  // namespace

graph::Graph carry_casts(graph::Graph graph, const Rewriting& rewriting) {
  // The copies would escape a budget, and the host may write a weight in the middle of a step.
  if (rewriting.options().memory_budget_bytes ||
      !std::ranges::all_of(graph.nodes, &Node::capturable)) {
    return graph;
  }
  const graph::Uses uses(graph);
  std::vector<CarriedCast> casts;
  std::vector<bool> has_copy(graph.buffers.size());
  double all_bytes = 0;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.reads.size() != 1 || !rewriting.is_own_weight(node.reads[0].buffer)) continue;
    all_bytes += node.cost.bytes;
    const std::optional<CarriedCast> own = match(graph, uses, id);
    if (!own || has_copy[node.reads[0].buffer]) continue;
    has_copy[node.reads[0].buffer] = true;
    casts.push_back(*own);
  }
  if (casts.empty()) return graph;
  casts = free_of_charge(graph, uses, std::move(casts));
  // Casts run beside the chain, so losing a few gains nothing, and splits the updates' batches.
  double carried_bytes = 0;
  for (const CarriedCast& own : casts) carried_bytes += graph.nodes[own.cast].cost.bytes;
  if (2 * carried_bytes < all_bytes) return graph;
  for (const CarriedCast& own : casts) carry(graph, own);
  erase_emptied(graph);
  return graph;
}

}  // namespace reprise::ops
