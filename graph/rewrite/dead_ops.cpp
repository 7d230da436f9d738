#include <vector>

#include "graph/rewrite/passes.h"

namespace reprise::ir {

void remove_dead_ops(Graph& graph) {
  const std::vector<OpId> order = graph.ops_in_order();
  for (auto id = order.rbegin(); id != order.rend(); ++id) graph.erase_if_unused(*id);
}

}  // namespace reprise::ir
