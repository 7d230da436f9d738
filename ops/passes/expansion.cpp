#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ops/attention/attention.h"
#include "ops/passes/attention_group.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"

namespace reprise::ops {
namespace {

void replace_outputs(Replacement& with, const ir::Op& op, std::span<const Tensor> results) {
  for (std::size_t index = 0; index < results.size(); ++index) {
    with.replace(op.outputs[index], results[index]);
  }
}

// Its gradient takes what the forward pass leaves, where it would otherwise compute that again.
void expand_with_gradient(Replacement& with, const ir::Graph& graph, ir::OpId forward,
                          ir::OpId gradient) {
  const AttentionGradient& op = *settings_of<AttentionGradient>(graph.op(gradient));
  const ExpandedAttention expanded(with.call(), op.forward, with.read(graph.op(forward).inputs));
  replace_outputs(with, graph.op(forward), {&expanded.result(), 1});
  with.at(gradient);
  replace_outputs(
      with, graph.op(gradient),
      expanded.gradients(with.read(graph.op(gradient).inputs.back()), op.wanted, with.where()));
}

// Returns the gradient that it has expanded too, if any.
ir::OpId expand(Replacement& with, const ir::Graph& graph, ir::OpId id) {
  const ir::Op& op = graph.op(id);
  with.at(id);
  if (settings_of<Attention>(op) != nullptr) {
    const std::vector<ir::OpId> group = attention_group(graph, id);
    const auto next = std::next(std::ranges::find(group, id));
    if (next != group.end() && settings_of<AttentionGradient>(graph.op(*next)) != nullptr) {
      expand_with_gradient(with, graph, id, *next);
      return *next;
    }
  }
  std::vector<Layout> layouts(op.outputs.size());
  std::ranges::transform(op.outputs, layouts.begin(), &ir::View::layout);
  replace_outputs(with, op, op_of(op).expand(with.call(), with.read(op.inputs), layouts));
  return ir::kNone;
}

}  // namespace

// An expansion may issue further composites, which are the next round's.
void expand_composites(ir::Graph& graph, const Rewriting& rewriting) {
  for (ir::OpId first_new = 0; first_new < graph.op_count();) {
    std::vector<bool> is_done(graph.op_count());
    std::optional<Replacement> with;
    for (ir::OpId id = graph.first(); id != ir::kNone; id = graph.after(id)) {
      if (id < first_new || is_done[id] || !op_of(graph.op(id)).is_composite()) continue;
      if (!with) with.emplace(graph, rewriting, id);
      if (const ir::OpId also = expand(*with, graph, id); also != ir::kNone) is_done[also] = true;
    }
    first_new = static_cast<ir::OpId>(graph.op_count());
    if (with) with->finish(false);
  }
}

}  // namespace reprise::ops
