// Makes one node of a fused matmul and the elementwise node that makes its left operand. It comes
// after the masks are packed, which a prologue may store.

#include <algorithm>
#include <optional>
#include <utility>

#include "graph/ir/node_order.h"
#include "graph/ir/uses.h"
#include "ops/epilogue/matmul_with_prologue.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Operand;

// The node of both, where the left operand is all that ties them.
std::optional<Node> joined(Node prologue, Node matmul, bool keeps_left) {
  const Operand left = matmul.reads.front();
  matmul.reads.erase(matmul.reads.begin());
  if (!graph::commute(prologue, matmul)) return std::nullopt;
  MatmulWithPrologue op{.prologue = *settings_of<Elementwise>(prologue),
                        .keeps_left = keeps_left,
                        .matmul = *settings_of<FusedMatmul>(matmul),
                        .matmul_inputs = matmul.reads.size(),
                        .matmul_outputs = matmul.writes.size()};
  if (!op.prologue.space) op.prologue.space = IterationSpace::of(prologue.writes.front().layout);
  const auto output =
      std::ranges::find(prologue.writes, left.buffer, &Operand::buffer) - prologue.writes.begin();
  std::swap(prologue.writes[output], prologue.writes.back());
  std::swap(op.prologue.expression.outputs[output], op.prologue.expression.outputs.back());
  const Operand written = prologue.writes.back();
  if (written.offset_bytes != left.offset_bytes || written.layout.dtype != left.layout.dtype ||
      written.layout.element_count() != left.layout.element_count() || !left.layout.is_dense()) {
    return std::nullopt;
  }
  op.left = written.layout;
  if (!keeps_left) prologue.writes.pop_back();
  matmul.reads.insert(matmul.reads.end(), prologue.reads.begin(), prologue.reads.end());
  matmul.writes.insert(matmul.writes.end(), prologue.writes.begin(), prologue.writes.end());
  matmul.operation = make_op(std::move(op));
  matmul.cost = runtime::cost_of(matmul);
  graph::absorb(matmul, std::move(prologue));
  return matmul;
}

}  // namespace

graph::Graph fuse_matmul_prologues(graph::Graph graph, const Rewriting& rewriting) {
  const graph::Uses uses(graph);
  graph::NodeOrder order(graph);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (settings_of<FusedMatmul>(graph.nodes[id]) == nullptr) continue;
    const graph::BufferId left = graph.nodes[id].reads.front().buffer;
    const std::optional<NodeId> maker = uses.producer(left);
    if (!maker || settings_of<Elementwise>(graph.nodes[*maker]) == nullptr) continue;
    const bool maker_moves = order.may_meet(*maker, id);
    if (!maker_moves && !order.may_meet(id, *maker)) continue;
    std::optional<Node> both =
        joined(graph.nodes[*maker], graph.nodes[id], uses.readers(left).size() > 1);
    if (!both) continue;
    const Signature signature = rewriting.signature_of(*both);
    if (!settings_of<MatmulWithPrologue>(*both)->may_pay(rewriting.device(), signature)) continue;
    graph.nodes[id] = *std::move(both);
    graph.nodes[*maker] = {};
    if (!maker_moves) order.pass(id, *maker);
  }
  std::move(order).apply();
  return graph;
}

}  // namespace reprise::ops
