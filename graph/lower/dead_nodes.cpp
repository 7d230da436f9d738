#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>

#include "graph/ir/accesses.h"
#include "graph/lower/passes.h"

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

// The bytes whose values matter: all that are external, and those that are added.
class NeededBytes {
 public:
  explicit NeededBytes(const Graph& graph) : buffers_(graph.buffers) {
    for (const Buffer& buffer : buffers_) whole_.push_back(buffer.residence == Residence::external);
  }

  [[nodiscard]] bool overlaps(const Access& access) const {
    if (whole_[access.buffer]) return true;
    const auto part = parts_.find(access.buffer);
    return part != parts_.end() && part->second.overlaps(access.range);
  }

  void add(const Access& access) {
    if (whole_[access.buffer]) return;
    if (access.range.end - access.range.begin < buffers_[access.buffer].bytes) {
      parts_[access.buffer].insert(access.range);
      return;
    }
    whole_[access.buffer] = true;
    parts_.erase(access.buffer);
  }

 private:
  std::span<const Buffer> buffers_;
  std::vector<bool> whole_;
  std::unordered_map<BufferId, ByteSet> parts_;  // Of the few that are needed only in part.
};

}  // namespace

Graph remove_dead_nodes(Graph graph) {
  const Accesses accesses(graph);
  NeededBytes needed(graph);
  const auto matters = [&](const Access& access) {
    return access.writes && needed.overlaps(access);
  };

  // Live nodes gather at the back, from `first_live` on.
  auto first_live = graph.nodes.end();
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    Node& node = graph.nodes[id];
    const bool has_side_effects = !node.capturable || node.writes.empty();
    if (!has_side_effects && std::ranges::none_of(accesses.of(id), matters)) continue;
    // Writes count too, as a write may read first.
    for (const Access& access : accesses.of(id)) needed.add(access);
    if (&*--first_live != &node) *first_live = std::move(node);
  }
  graph.nodes.erase(graph.nodes.begin(), first_live);
  return graph;
}

}  // namespace reprise::graph
