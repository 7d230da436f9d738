// Small nodes that do the same to different operands become one launch, if they can all run at the
// place of the first or at that of the last. Each sweep moves nodes one way only, so that no move
// undoes the order that another relies on.

#include <algorithm>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "graph/ir/dependences.h"
#include "graph/ir/uses.h"
#include "ops/codegen/batch.h"
#include "ops/fusion/passes.h"
#include "ops/indexing/indexing.h"

namespace reprise::ops {
namespace {

using graph::Node;
using graph::NodeId;

// Fewer run as fast beside other nodes, each as soon as it can.
constexpr std::size_t kLeastMembers = 8;
// What waits for one member waits for all, so a batch takes no longer than so many launches.
constexpr double kMostLaunches = 8;

enum class Direction : std::uint8_t { earlier, later };

// For each node, the furthest place in that direction that it could take.
std::vector<NodeId> furthest_places(const graph::Graph& graph, Direction direction) {
  const graph::Dependences dependences = graph::find_dependences(graph, graph::Accesses(graph));
  const auto count = static_cast<NodeId>(graph.nodes.size());
  const bool is_earlier = direction == Direction::earlier;
  // Of a vertex that is no node, the limit that it passes on.
  std::vector<NodeId> limits(dependences.vertex_count(), is_earlier ? 0 : count);
  std::vector<NodeId> places(count);
  NodeId barrier = is_earlier ? 0 : count;
  for (graph::VertexId turn = 0; turn < dependences.vertex_count(); ++turn) {
    const graph::VertexId vertex = is_earlier ? turn : dependences.vertex_count() - 1 - turn;
    const NodeId id = dependences.node(vertex);
    NodeId& limit = limits[vertex];
    if (is_earlier) {
      for (const graph::VertexId input : dependences.inputs(vertex)) {
        limit = std::max(limit, limits[input]);
      }
    }
    if (id != graph::kNoNode) {
      places[id] = is_earlier ? std::max(limit, barrier) : std::min(limit, barrier) - 1;
      limit = is_earlier ? id + 1 : id;
      if (!graph.nodes[id].capturable) barrier = limit;
    }
    if (is_earlier) continue;
    for (const graph::VertexId input : dependences.inputs(vertex)) {
      limits[input] = std::min(limits[input], limit);
    }
  }
  return places;
}

/// Which nodes can be in one batch, and its op.
template <class Key>
struct Family {
  std::function<std::optional<Key>(const Node&)> key_of;
  std::function<std::size_t(const Node&)> most_members;
  std::function<std::shared_ptr<const runtime::Op>(std::span<const Node>)> op_of;
};

template <class Key>
void merge(graph::Graph& graph, std::vector<NodeId> ids, const Family<Key>& family) {
  if (ids.size() < kLeastMembers) return;
  const NodeId place = ids.front();
  std::ranges::sort(ids);
  std::vector<Node> members;
  members.reserve(ids.size());
  for (const NodeId id : ids) members.push_back(std::exchange(graph.nodes[id], {}));
  std::shared_ptr<const runtime::Op> op = family.op_of(members);
  Node& batch = graph.nodes[place] = std::move(members.front());
  for (Node& member : std::span(members).subspan(1)) {
    batch.reads.insert(batch.reads.end(), member.reads.begin(), member.reads.end());
    batch.writes.insert(batch.writes.end(), member.writes.begin(), member.writes.end());
    graph::absorb(batch, std::move(member));
  }
  batch.operation = std::move(op);
  batch.cost = runtime::cost_of(batch);
}

template <class Key>
void sweep(graph::Graph& graph, const graph::Target& target, const Family<Key>& family,
           Direction direction) {
  // Of so many kinds, the batch that was opened last. Looking no further keeps the sweep linear.
  constexpr std::size_t kMostOpen = 32;
  struct Batch {
    Key key;
    std::vector<NodeId> members;
    double busy_us = 0;
  };
  std::vector<Batch> open;
  std::vector<std::vector<NodeId>> closed;
  std::vector<NodeId> places;
  const auto count = static_cast<NodeId>(graph.nodes.size());
  for (NodeId turn = 0; turn < count; ++turn) {
    const NodeId id = direction == Direction::earlier ? turn : count - 1 - turn;
    const Node& node = graph.nodes[id];
    const double busy_us = target.busy_us(node.cost);
    std::optional<Key> key = 2 * busy_us < target.launch_us ? family.key_of(node) : std::nullopt;
    if (!key) continue;
    auto batch = std::ranges::find(open, *key, &Batch::key);
    if (batch != open.end()) {
      if (places.empty()) places = furthest_places(graph, direction);
      const NodeId place = batch->members.front();
      const bool reaches =
          direction == Direction::earlier ? places[id] <= place : places[id] >= place;
      if (reaches && batch->members.size() < family.most_members(node) &&
          batch->busy_us + busy_us <= kMostLaunches * target.launch_us) {
        batch->members.push_back(id);
        batch->busy_us += busy_us;
        continue;
      }
    } else if (open.size() == kMostOpen) {
      batch = open.begin();
    }
    if (batch != open.end()) {
      closed.push_back(std::move(batch->members));
      open.erase(batch);
    }
    open.push_back({.key = *std::move(key), .members = {id}, .busy_us = busy_us});
  }
  for (Batch& batch : open) closed.push_back(std::move(batch.members));
  for (std::vector<NodeId>& members : closed) merge(graph, std::move(members), family);
  erase_emptied(graph);
}

template <class Settings>
std::vector<Settings> settings_of_all(std::span<const Node> nodes) {
  std::vector<Settings> all;
  all.reserve(nodes.size());
  for (const Node& node : nodes) all.push_back(*settings_of<Settings>(node));
  return all;
}

}  // namespace

graph::Graph batch_lookups(graph::Graph graph, const Rewriting& rewriting) {
  if (!rewriting.target().is_gpu) return graph;
  const Family<DType> lookups{.key_of =
                                  [](const Node& node) {
                                    return settings_of<Gather>(node) != nullptr
                                               ? std::optional(node.reads[0].layout.dtype)
                                               : std::nullopt;
                                  },
                              .most_members = [](const Node&) { return Gathers::kMostMembers; },
                              .op_of =
                                  [](std::span<const Node> nodes) {
                                    return make_op(Gathers{settings_of_all<Gather>(nodes)});
                                  }};
  sweep(graph, rewriting.target(), lookups, Direction::earlier);
  return graph;
}

graph::Graph batch_small_ops(graph::Graph graph, const Rewriting& rewriting) {
  if (!rewriting.target().is_gpu) return graph;
  // The node keeps its phase, so it takes no member of another.
  using Key = std::tuple<Phase, std::vector<bool>, Expression>;
  // A collective that waits for one gradient would wait for all that its batch has.
  const bool communicates = std::ranges::any_of(
      graph.nodes, [](const Node& node) { return node.operation->communicates(); });
  const Family<Key> maps{
      .key_of = [&](const Node& node) -> std::optional<Key> {
        if (communicates && node.label.phase != Phase::forward) return std::nullopt;
        const auto* const op = settings_of<Elementwise>(node);
        auto singles = op != nullptr ? ElementwiseBatch::suits(*op, rewriting.signature_of(node))
                                     : std::nullopt;
        return singles ? std::optional(Key(node.label.phase, *std::move(singles), op->expression))
                       : std::nullopt;
      },
      .most_members =
          [](const Node& node) {
            return ElementwiseBatch::most_members(settings_of<Elementwise>(node)->expression);
          },
      .op_of =
          [](std::span<const Node> nodes) {
            return make_op(ElementwiseBatch{settings_of_all<Elementwise>(nodes)});
          }};
  for (const Direction direction : {Direction::earlier, Direction::later}) {
    sweep(graph, rewriting.target(), maps, direction);
  }
  return graph;
}

}  // namespace reprise::ops
