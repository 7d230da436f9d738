// Ops that repeat part of another's work, which `share_values` does not see.

#include <algorithm>

#include "ops/norm/statistics.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/resampling/resampling.h"

namespace reprise::ops {

// An op that also moves the running statistics repeats nothing, but a later one may repeat it.
void share_batch_statistics(ir::Graph& graph, OpId at, const Rewriting& /*rewriting*/) {
  const ir::Op& op = graph.op(at);
  if (settings_of<norm::BatchStatistics>(op) == nullptr || op.outputs.size() != 2 ||
      op.label.recomputes) {
    return;
  }
  const auto is_private = [&](const View& output) { return graph.is_private(output.value); };
  for (const OpId user : graph.value(op.inputs[0]).users) {
    const ir::Op& earlier = graph.op(user);
    if (settings_of<norm::BatchStatistics>(earlier) == nullptr || !graph.precedes(user, at) ||
        earlier.inputs[0] != op.inputs[0] || !std::ranges::all_of(op.outputs, is_private) ||
        !std::ranges::all_of(std::span(earlier.outputs).first(2), is_private)) {
      continue;
    }
    for (const std::size_t index : {0U, 1U}) {
      graph.redirect_users(op.outputs[index].value, earlier.outputs[index].value);
    }
    graph.erase_if_unused(at);
    return;
  }
}

// A gradient that is issued apart from its forward pass pools again, only to number the winners.
void share_max_pooling(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const ir::Op& op = graph.op(at);
  const auto* const pooling = settings_of<Resample>(op);
  const auto is_own = [&](const View& output) {
    return graph.is_private(output.value) && graph.definition(output.value);
  };
  if (pooling == nullptr || op.outputs.size() != 2 || op.label.recomputes ||
      !graph.value(op.outputs[0]).users.empty() || !std::ranges::all_of(op.outputs, is_own)) {
    return;
  }
  for (const OpId user : graph.value(op.inputs[0]).users) {
    const ir::Op& earlier = graph.op(user);
    const auto* const same = settings_of<Resample>(earlier);
    if (same == nullptr || *same != *pooling || !graph.precedes(user, at) ||
        earlier.inputs != op.inputs || earlier.outputs.size() != 1 ||
        !graph.definition(earlier.outputs[0].value)) {
      continue;
    }
    Replacement with(graph, rewriting, user);
    const std::vector<Tensor> both =
        with.call().apply(make_op(*pooling), with.read(op.inputs),
                          std::array{earlier.outputs[0].layout, op.outputs[1].layout});
    with.replace(earlier.outputs[0], both[0]);
    with.replace(op.outputs[1], both[1]);
    with.finish(false);
    return;
  }
}

}  // namespace reprise::ops
