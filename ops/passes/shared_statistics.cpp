#include <algorithm>

#include "ops/norm/statistics.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"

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

}  // namespace reprise::ops
