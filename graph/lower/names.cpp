#include <fmt/format.h>

#include <string>
#include <unordered_map>
#include <utility>

#include "graph/lower/passes.h"

namespace reprise::graph {

Graph make_names_unique(Graph graph) {
  // All names go in first: a user's own "x#2" stays, and the second "x" gives way to it.
  std::unordered_map<std::string, std::size_t> last_numbers;
  for (const Node& node : graph.nodes) last_numbers.try_emplace(node.label.name, 0);

  for (Node& node : graph.nodes) {
    std::size_t& number = last_numbers.at(node.label.name);
    if (++number == 1) continue;
    const auto numbered = [&] { return fmt::format("{}#{}", node.label.name, number); };
    while (last_numbers.contains(numbered())) ++number;
    node.label.name = numbered();
  }
  return graph;
}

}  // namespace reprise::graph
