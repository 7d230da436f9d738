#include "graph/plan/stages.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "graph/ir/accesses.h"
#include "graph/ir/uses.h"
#include "graph/plan/lifetimes.h"

namespace reprise::graph {
namespace {

// A further stage costs the host some tens of microseconds, and ends all overlap. So the peak may
// be this much above the least possible, and a small step stays whole.
constexpr std::size_t kSpareShare = 64;
constexpr std::size_t kLeastSpareBytes = std::size_t{16} << 20U;

struct Footprint {
  std::size_t held_bytes = 0;  // By blocks and results, throughout.
  std::size_t own_bytes = 0;
};

class MemoryOverTime {
 public:
  MemoryOverTime(const Graph& graph, std::span<const BufferId> results)
      : temporaries_(find_lifetimes(graph, Accesses(graph))), all_(temporaries_) {
    const Uses uses(graph);
    for (const BufferId result : results) {
      if (uses.writers(result).empty()) continue;
      all_.push_back({.buffer = result,
                      .first = uses.writers(result).front(),
                      .last = static_cast<NodeId>(graph.nodes.size()),
                      .bytes = graph.buffers[result].bytes});
    }
    std::ranges::sort(all_, {}, &Lifetime::first);
    const std::size_t peak = peak_bytes(all_);
    limit_bytes_ = peak + std::max(peak / kSpareShare, kLeastSpareBytes);
  }

  [[nodiscard]] std::span<const Lifetime> temporaries() const { return temporaries_; }

  // The end of the longest stage from `first`, within a part that has this `end`.
  [[nodiscard]] NodeId longest_fit(NodeId first, NodeId end) const {
    NodeId fitting = first + 1;
    for (NodeId beyond = end + 1, tried = end; fitting + 1 < beyond;
         tried = (fitting + beyond) / 2) {
      const auto [held_bytes, own_bytes] = footprint(first, tried);
      (held_bytes + own_bytes <= limit_bytes_ ? fitting : beyond) = tried;
    }
    return fitting;
  }

  [[nodiscard]] std::size_t room(NodeId first, NodeId end) const {
    const auto [held_bytes, own_bytes] = footprint(first, end);
    return std::max(limit_bytes_, held_bytes + own_bytes) - held_bytes;
  }

 private:
  [[nodiscard]] Footprint footprint(NodeId first, NodeId end) const {
    Footprint result;
    std::vector<Lifetime> own;
    for (const Lifetime& lifetime : all_) {
      if (lifetime.first >= end) break;
      if (lifetime.first >= first && lifetime.last < end) {
        own.push_back({.first = lifetime.first - first,
                       .last = lifetime.last - first,
                       .bytes = lifetime.bytes});
      } else if (lifetime.last >= first) {
        result.held_bytes += lifetime.bytes;
      }
    }
    result.own_bytes = peak_bytes(own);
    return result;
  }

  std::vector<Lifetime> temporaries_;
  std::vector<Lifetime> all_;
  std::size_t limit_bytes_ = 0;
};

// Moves the temporaries that have the same first and last stage into one external buffer.
std::vector<std::size_t> fill_blocks(Graph& graph, std::span<const Stage> stages,
                                     std::span<const Lifetime> temporaries) {
  const auto stage_of = [&](NodeId id) {
    return std::ranges::upper_bound(stages, id, {}, &Stage::first) - stages.begin();
  };
  const auto first_block = static_cast<BufferId>(graph.buffers.size());
  std::map<std::pair<std::ptrdiff_t, std::ptrdiff_t>, BufferId> blocks;
  std::unordered_map<BufferId, Place> places;
  for (const Lifetime& temporary : temporaries) {
    const std::pair span(stage_of(temporary.first), stage_of(temporary.last));
    if (span.first == span.second) continue;
    const auto [block, is_new] = blocks.try_emplace(span, first_block + blocks.size());
    if (is_new) {
      graph.buffers.push_back(
          {.name = fmt::format("values of stage {} for stage {}", span.first, span.second),
           .residence = Residence::external});
    }
    std::size_t& bytes = graph.buffers[block->second].bytes;
    places[temporary.buffer] = {.buffer = block->second, .offset_bytes = bytes};
    bytes += temporary.bytes;
  }
  relocate(graph, places);
  std::vector<std::size_t> block_bytes;
  for (const Buffer& block : std::span(graph.buffers).subspan(first_block)) {
    block_bytes.push_back(block.bytes);
  }
  return block_bytes;
}

void take_nodes(Stage& stage, Graph& whole) {
  std::unordered_map<BufferId, BufferId> own_ids;
  const auto take = [&](BufferId& buffer) {
    const auto [own, is_new] = own_ids.try_emplace(buffer, stage.origins.size());
    if (is_new) {
      stage.origins.push_back(buffer);
      stage.graph.buffers.push_back(whole.buffers[buffer]);
    }
    buffer = own->second;
  };
  for (NodeId id = stage.first; id < stage.end; ++id) {
    Node& node = stage.graph.nodes.emplace_back(std::move(whole.nodes[id]));
    for (Operand& read : node.reads) take(read.buffer);
    for (Operand& write : node.writes) take(write.buffer);
    if (node.workspace) take(*node.workspace);
  }
}

}  // namespace

Stages cut_into_stages(Graph graph, std::span<const NodeId> pauses,
                       std::span<const BufferId> results, bool frees_early) {
  const MemoryOverTime memory(graph, results);
  std::vector<Stage> stages;
  for (std::size_t part = 0; part <= pauses.size(); ++part) {
    const auto end = static_cast<NodeId>(part < pauses.size() ? pauses[part] : graph.nodes.size());
    for (NodeId first = part == 0 ? 0 : pauses[part - 1] + 1; first < end;
         first = stages.back().end) {
      const NodeId own_end = frees_early ? memory.longest_fit(first, end) : end;
      stages.push_back({.first = first,
                        .end = own_end,
                        .part = part,
                        .room_bytes = memory.room(first, own_end)});
    }
  }
  std::vector<std::size_t> block_bytes = fill_blocks(graph, stages, memory.temporaries());
  for (Stage& stage : stages) take_nodes(stage, graph);
  return {.stages = std::move(stages), .block_bytes = std::move(block_bytes)};
}

}  // namespace reprise::graph
