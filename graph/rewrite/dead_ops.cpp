#include <ranges>
#include <vector>

#include "graph/rewrite/passes.h"

namespace reprise::ir {

void remove_dead_ops(Graph& graph) {
  const std::vector<OpId> order = graph.ops_in_order();
  for (const OpId id : std::views::reverse(order)) graph.erase_if_unused(id);
}

}  // namespace reprise::ir
