#include <algorithm>
#include <map>
#include <utility>

#include "graph/accesses.h"
#include "graph/passes.h"

namespace reprise::graph {
namespace {

class ByteSet {
 public:
  [[nodiscard]] bool overlaps(ByteRange range) const {
    const auto run = begins_by_end_.upper_bound(range.begin);
    return run != begins_by_end_.end() && run->second < range.end;
  }

  void insert(ByteRange range) {
    auto run = begins_by_end_.lower_bound(range.begin);
    while (run != begins_by_end_.end() && run->second <= range.end) {
      range = {.begin = std::min(range.begin, run->second), .end = std::max(range.end, run->first)};
      run = begins_by_end_.erase(run);
    }
    begins_by_end_.emplace_hint(run, range.end, range.begin);
  }

 private:
  std::map<std::size_t, std::size_t> begins_by_end_;
};

}  // namespace

Graph remove_dead_nodes(Graph graph) {
  const Accesses accesses(graph);
  std::vector<ByteSet> needed(graph.buffers.size());
  const auto matters = [&](const Access& access) {
    return access.writes && (graph.buffers[access.buffer].residence == Residence::external ||
                             needed[access.buffer].overlaps(access.range));
  };

  // Live nodes gather at the back, from `first_live` on.
  auto first_live = graph.nodes.end();
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    Node& node = graph.nodes[id];
    const bool has_side_effects = !node.capturable || node.writes.empty();
    if (!has_side_effects && std::ranges::none_of(accesses.of(id), matters)) continue;
    // Writes count too, as a write may read first.
    for (const Access& access : accesses.of(id)) needed[access.buffer].insert(access.range);
    if (&*--first_live != &node) *first_live = std::move(node);
  }
  graph.nodes.erase(graph.nodes.begin(), first_live);
  return graph;
}

}  // namespace reprise::graph
