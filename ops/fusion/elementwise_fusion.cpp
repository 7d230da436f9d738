// Takes the nodes in program order, and joins each elementwise one with the groups that made or
// last read its operands. A group is a node at a position, and positions stay a legal order
// throughout: two groups can join only where one position is after all that they wait for and
// before all that waits for them.

#include <algorithm>
#include <compare>
#include <memory>
#include <memory_resource>
#include <optional>
#include <tuple>
#include <utility>

#include "graph/ir/uses.h"
#include "ops/fusion/loop_alignment.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

using graph::NodeId;
using graph::Operand;
using NodeIds = std::pmr::vector<NodeId>;

// A group that waits for or holds up more than this stays as it is, which keeps the pass linear.
constexpr std::size_t kMostNeighbours = 128;
// Putting a group off keeps its operands alive, which matters from this size and distance on.
constexpr double kLargeBytes = 0x1p20;
constexpr NodeId kFarNodes = 4;

struct Position {
  NodeId after_node = 0;
  std::uint32_t arrival = 0;  // Orders the groups that were put after one node.

  friend auto operator<=>(const Position&, const Position&) = default;
};

/// It has the id of the node that gives it its name.
struct FusedGroup {
  NodeId leader = 0;  // Itself, or a group that it has joined.
  Position position;
  NodeIds awaited;
  NodeIds waiting;
  std::unique_ptr<Loop> loop;  // Most groups soon have none.
  bool changed = false;
};

struct History {
  std::optional<NodeId> writer;
  NodeIds readers;           // Since that write.
  std::size_t operands = 0;  // Of all nodes and groups, the later ones too.
};

// Visits the pairs of operands that start at one address and that the two have for each element,
// until `visit` returns true.
void visit_links(const Loop& host, const Loop& guest, const auto& visit) {
  for (const auto* seen_ones : {&host.reads, &host.writes}) {
    for (const Operand& seen : *seen_ones) {
      for (const auto* own_ones : {&guest.writes, &guest.reads}) {
        for (const Operand& own : *own_ones) {
          const bool links = own.buffer == seen.buffer && own.offset_bytes == seen.offset_bytes &&
                             seen.layout.shape == host.shape && own.layout.shape == guest.shape;
          if (links && visit(seen, own)) return;
        }
      }
    }
  }
}

// `join` of the two over one shape, as found through the first link that gives them one.
std::optional<Loop> aligned(const Loop& host, const Loop& guest, const auto& join) {
  std::optional<Loop> result;
  visit_links(host, guest, [&](const Operand& seen, const Operand& own) {
    // Most are alike already, and need not be copied.
    if (seen == own && graph::is_nested(own.layout)) {
      result = join(host, guest);
      return true;
    }
    const std::optional<AlignedLoops> both = align_loops(host, seen, guest, own);
    if (!both || !both->one_to_one || (guest.is_ordered() && !both->same_order)) return false;
    result = join(both->host, both->guest);
    return true;
  });
  return result;
}

// `first`, and then `second` on one element of each of its rows, such as what follows a row's sum.
std::optional<Loop> fuse_per_row(const Loop& first, const Loop& second) {
  if (!first.expression.reduces_rows() || second.is_ordered() ||
      second.count() * first.columns != first.count()) {
    return std::nullopt;
  }
  for (std::size_t output = 0; output < first.writes.size(); ++output) {
    const Operand& seen = first.writes[output];
    const auto own = std::ranges::find(second.reads, seen.buffer, &Operand::buffer);
    if (first.expression.outputs[output].kind != Expression::Output::Kind::per_row ||
        own == second.reads.end() || own->layout.shape != second.shape) {
      continue;
    }
    std::optional<AlignedLoops> both = align_loops(first, seen, second, *own);
    if (!both) continue;
    for (Expression::Output& result : both->guest.expression.outputs) {
      result.kind = Expression::Output::Kind::per_row;
    }
    return joined(both->host, both->guest);
  }
  return std::nullopt;
}

// A kernel that sums its rows adds up its columns in another order than one that does not.
bool adds_alike(const Loop& a, const Loop& b) {
  return a.expression.reduces_rows() == b.expression.reduces_rows();
}

std::optional<Loop> fuse(const Loop& first, const Loop& second, bool keeps_bits) {
  if (first.count() != second.count()) return fuse_per_row(first, second);
  if (first.columns > 0 && second.columns > 0 &&
      (first.columns != second.columns || (keeps_bits && !adds_alike(first, second)))) {
    return std::nullopt;
  }
  const auto claim = [](const Loop& loop) {
    return std::pair(loop.columns > 0, loop.is_ordered());
  };
  if (claim(first) > claim(second)) return aligned(first, second, joined);
  return aligned(second, first,
                 [](const Loop& host, const Loop& guest) { return joined(guest, host); });
}

class Fuser {
 public:
  Fuser(graph::Graph& graph, bool keeps_bits) : graph_(&graph), keeps_bits_(keeps_bits) {
    histories_.reserve(graph.buffers.size());
    while (histories_.size() < graph.buffers.size()) {
      histories_.push_back({.readers = NodeIds(&memory_)});
    }
    for (const graph::Node& node : graph.nodes) count_operands(node, 1);
    groups_.reserve(graph.nodes.size());
  }

  void add(NodeId id) {
    const graph::Node& node = graph_->nodes[id];
    FusedGroup& group = groups_.emplace_back(FusedGroup{.leader = id,
                                                        .position = {id},
                                                        .awaited = NodeIds(&memory_),
                                                        .waiting = NodeIds(&memory_)});
    if (std::optional<Loop> loop = Loop::of(node)) {
      group.loop = std::make_unique<Loop>(*std::move(loop));
    }
    if (!node.capturable) segment_start_ = id;
    const std::vector<NodeId> partners = group.loop ? partners_of(node) : std::vector<NodeId>();
    note_dependences(id);
    if (group.loop) group.changed = drop_dead_outputs(*group.loop);
    for (const NodeId partner : partners) try_to_join(leader_of(partner), leader_of(id));
  }

  void finish() {
    std::vector<std::pair<Position, NodeId>> order;
    for (NodeId id = 0; id < groups_.size(); ++id) {
      if (groups_[id].leader == id) order.emplace_back(groups_[id].position, id);
    }
    std::ranges::sort(order);
    std::vector<graph::Node> nodes;
    nodes.reserve(order.size());
    for (const auto& [position, id] : order) {
      const FusedGroup& group = groups_[id];
      if (group.changed) std::move(*group.loop).put_into(graph_->nodes[id]);
      nodes.push_back(std::move(graph_->nodes[id]));
    }
    graph_->nodes = std::move(nodes);
  }

 private:
  NodeId leader_of(NodeId id) {
    while (groups_[id].leader != id) id = groups_[id].leader = groups_[groups_[id].leader].leader;
    return id;
  }

  void count_operands(const auto& node_or_loop, int change) {
    for (const Operand& read : node_or_loop.reads) histories_[read.buffer].operands += change;
    for (const Operand& write : node_or_loop.writes) histories_[write.buffer].operands += change;
  }

  // The latest first, since an earlier one can often join only once the later ones have.
  std::vector<NodeId> partners_of(const graph::Node& node) {
    std::vector<NodeId> partners;
    partners.reserve(2 * node.reads.size());
    for (const Operand& read : node.reads) {
      const History& history = histories_[read.buffer];
      if (history.writer) partners.push_back(leader_of(*history.writer));
      if (!history.readers.empty()) partners.push_back(leader_of(history.readers.back()));
    }
    std::ranges::sort(partners, std::greater(), [&](NodeId id) { return groups_[id].position; });
    partners.erase(std::ranges::unique(partners).begin(), partners.end());
    return partners;
  }

  void note_dependences(NodeId id) {
    const auto await = [&](NodeId earlier) {
      if (earlier == id) return;
      groups_[id].awaited.push_back(earlier);
      groups_[leader_of(earlier)].waiting.push_back(id);
    };
    for (const Operand& read : graph_->nodes[id].reads) {
      History& history = histories_[read.buffer];
      if (history.writer) await(*history.writer);
      history.readers.push_back(id);
    }
    for (const Operand& write : graph_->nodes[id].writes) {
      History& history = histories_[write.buffer];
      if (history.writer) await(*history.writer);
      std::ranges::for_each(history.readers, await);
      history.readers.clear();
      history.writer = id;
    }
  }

  // `loop`, whose operands are counted, without the temporaries that nothing else uses.
  [[nodiscard]] std::optional<Loop> without_dead_outputs(const Loop& loop) const {
    std::vector<bool> kept;
    kept.reserve(loop.writes.size());
    for (const Operand& write : loop.writes) {
      kept.push_back(histories_[write.buffer].operands > 1 ||
                     graph_->buffers[write.buffer].residence == graph::Residence::external);
    }
    const auto count = std::ranges::count(kept, true);
    if (count == 0 || count == std::ssize(kept)) return std::nullopt;
    Loop leaner = loop.keeping(kept);
    const bool sums_columns = leaner.expression.column_output_count() > 0;
    if (keeps_bits_ && sums_columns && !adds_alike(loop, leaner)) return std::nullopt;
    return leaner;
  }

  // Returns whether there were any.
  bool drop_dead_outputs(Loop& loop) {
    std::optional<Loop> leaner = without_dead_outputs(loop);
    if (!leaner) return false;
    count_operands(loop, -1);
    loop = *std::move(leaner);
    count_operands(loop, 1);
    return true;
  }

  [[nodiscard]] bool may_put_off(const Loop& loop, NodeId distance) const {
    double held = 0;
    double spared = 0;
    for (const Operand& read : loop.reads) {
      const bool temporary = graph_->buffers[read.buffer].residence == graph::Residence::temporary;
      if (temporary) held += static_cast<double>(read.moved_bytes());
    }
    for (const Operand& write : loop.writes) spared += static_cast<double>(write.moved_bytes());
    return distance <= kFarNodes || held <= spared + kLargeBytes;
  }

  // The latest that suits both, so that the results are made as late as they can be.
  std::optional<Position> common_position(NodeId first, NodeId second) {
    const Position own = groups_[first].position;
    Position latest = own;
    std::optional<Position> earliest;
    for (const NodeId id : {first, second}) {
      if (groups_[id].awaited.size() + groups_[id].waiting.size() > kMostNeighbours) return {};
      const auto position_of = [&](NodeId other) -> std::optional<Position> {
        other = leader_of(other);
        if (other == first || other == second) return std::nullopt;
        return groups_[other].position;
      };
      for (const NodeId other : groups_[id].awaited) {
        latest = std::max(latest, position_of(other).value_or(latest));
      }
      for (const NodeId other : groups_[id].waiting) {
        const std::optional<Position> its = position_of(other);
        if (its && (!earliest || *its < *earliest)) earliest = its;
      }
    }
    const Position soonest = latest == own ? own : Position{latest.after_node, ++arrivals_};
    for (const Position position : {groups_[second].position, soonest}) {
      if (earliest && position >= *earliest) continue;
      if (may_put_off(*groups_[first].loop, position.after_node - own.after_node)) return position;
    }
    return std::nullopt;
  }

  void try_to_join(NodeId first, NodeId second) {
    if (groups_[second].position < groups_[first].position) std::swap(first, second);
    const Loop* const earlier = groups_[first].loop.get();
    const Loop* const later = groups_[second].loop.get();
    if (first == second || earlier == nullptr || later == nullptr ||
        groups_[first].position.after_node < segment_start_) {
      return;
    }
    const std::optional<Position> position = common_position(first, second);
    if (!position) return;
    std::optional<Loop> loop = fuse(*earlier, *later, keeps_bits_);
    if (!loop) return;
    const auto recount = [&](int change) {
      count_operands(*earlier, -change);
      count_operands(*later, -change);
      count_operands(*loop, change);
    };
    recount(1);
    drop_dead_outputs(*loop);
    if (!loop->fits_kernel()) {
      recount(-1);
      return;
    }
    join(first, second, *std::move(loop), *position);
  }

  // A norm, or else the node with the most arithmetic, names the group. But part of an update that
  // moves up into the forward pass does not.
  void join(NodeId first, NodeId second, Loop loop, Position position) {
    const auto weight = [&](NodeId id) {
      const graph::Node& node = graph_->nodes[id];
      return std::tuple(settings_of<Elementwise>(node)->expression.reduces_rows(), node.cost.flops,
                        node.cost.bytes);
    };
    const bool moves_up = graph_->nodes[first].label.phase == Phase::forward &&
                          graph_->nodes[second].label.phase == Phase::update &&
                          position != groups_[second].position;
    if (!moves_up && weight(second) > weight(first)) std::swap(first, second);
    graph::absorb(graph_->nodes[first], std::exchange(graph_->nodes[second], {}));
    FusedGroup& group = groups_[first];
    const FusedGroup gone = std::exchange(groups_[second], {.leader = first});
    const auto unite = [&](NodeIds& ids, const NodeIds& more) {
      ids.insert(ids.end(), more.begin(), more.end());
      std::erase_if(ids, [&](NodeId id) { return leader_of(id) == first; });
    };
    unite(group.awaited, gone.awaited);
    unite(group.waiting, gone.waiting);
    group.position = position;
    *group.loop = std::move(loop);
    group.changed = true;
  }

  graph::Graph* graph_;
  bool keeps_bits_;
  std::pmr::monotonic_buffer_resource memory_;  // Of all lists of nodes.
  std::vector<History> histories_;              // For each buffer.
  std::vector<FusedGroup> groups_;              // For each node so far.
  NodeId segment_start_ = 0;
  std::uint32_t arrivals_ = 0;
};

}  // namespace

graph::Graph fuse_elementwise(graph::Graph graph, const Rewriting& rewriting) {
  Fuser fuser(graph, rewriting.keeps_bits());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) fuser.add(id);
  fuser.finish();
  return graph;
}

}  // namespace reprise::ops
