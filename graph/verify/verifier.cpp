// Nothing here may come from the planner's files: a mistake shared with them would go unseen.

#include "graph/verify/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <map>
#include <memory_resource>
#include <optional>
#include <span>
#include <utility>

#include "base/layout.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise::graph {
namespace {

constexpr std::uint32_t kLaneLimit = 32;

// A node's id plus one, so that zero is "none" and the later of two is the greater.
using Mark = std::uint32_t;

template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw InternalError("the plan is unsound: " + fmt::format(format, std::forward<Args>(args)...));
}

std::string node_name(const Plan& plan, NodeId id) {
  const Node& node = plan.graph.nodes[id];
  return fmt::format("node {}, {},", id, describe(node.operation->kind(), node.label));
}

std::string buffer_name(const Plan& plan, BufferId id) {
  return fmt::format("buffer {} {}", id, quote(plan.graph.buffers[id].name));
}

void check_counts(const Plan& plan) {
  const Graph& graph = plan.graph;
  if (plan.slots.size() != graph.nodes.size()) {
    reject("it has {} slots for {} nodes", plan.slots.size(), graph.nodes.size());
  }
  if (plan.offsets_bytes.size() != graph.buffers.size()) {
    reject("it has {} offsets for {} buffers", plan.offsets_bytes.size(), graph.buffers.size());
  }
  if (plan.lane_count < 1 || plan.lane_count > kLaneLimit) {
    reject("it has {} lanes", plan.lane_count);
  }
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!graph.nodes[id].operation) {
      reject("node {}, {}, has no operation", id, quote(graph.nodes[id].label.name));
    }
  }
}

void check_slot(const Plan& plan, NodeId id) {
  const Slot& slot = plan.slots[id];
  if (slot.lane >= plan.lane_count) {
    reject("{} is on lane {} of {}", node_name(plan, id), slot.lane, plan.lane_count);
  }
  const std::uint32_t before = id == 0 ? 0 : plan.slots[id - 1].segment;
  if (slot.segment != before && (id == 0 || slot.segment != before + 1)) {
    reject("{} is in segment {}, out of sequence", node_name(plan, id), slot.segment);
  }
  if (id > 0 && slot.segment == before &&
      !(plan.graph.nodes[id - 1].capturable && plan.graph.nodes[id].capturable)) {
    reject("{} and {} share a segment, but one is not capturable", node_name(plan, id - 1),
           node_name(plan, id));
  }
  for (const NodeId predecessor : slot.predecessors) {
    if (predecessor >= id) {
      reject("{} waits for node {}, which is not earlier", node_name(plan, id), predecessor);
    }
    if (plan.slots[predecessor].segment != slot.segment) {
      reject("{} waits for {} which is in another segment", node_name(plan, id),
             node_name(plan, predecessor));
    }
  }
}

// Which nodes are sure to have finished when a node starts. Each lane is proved to be a chain, so
// the last such node on each lane stands for all of them.
class HappensBefore {
 public:
  explicit HappensBefore(const Plan& plan)
      : slots_(plan.slots), lanes_(plan.lane_count), finished_(slots_.size() * lanes_) {
    std::vector<Mark> last_on_lane(lanes_);
    for (NodeId id = 0; id < slots_.size(); ++id) {
      for (const NodeId predecessor : slots_[id].predecessors) inherit(id, predecessor);
      const Mark previous = std::exchange(last_on_lane[slots_[id].lane], id + 1);
      if (previous != 0 && !holds(previous - 1, id)) {
        reject("{} does not wait for {} which is before it on lane {}", node_name(plan, id),
               node_name(plan, previous - 1), slots_[id].lane);
      }
    }
  }

  [[nodiscard]] bool holds(NodeId first, NodeId second) const {
    return slots_[first].segment < slots_[second].segment ||
           finished_[(second * lanes_) + slots_[first].lane] > first;
  }

 private:
  void inherit(NodeId id, NodeId predecessor) {
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      const Mark known = lane == slots_[predecessor].lane
                             ? predecessor + 1
                             : finished_[(predecessor * lanes_) + lane];
      Mark& own = finished_[(id * lanes_) + lane];
      own = std::max(own, known);
    }
  }

  std::span<const Slot> slots_;
  std::size_t lanes_;
  std::vector<Mark> finished_;
};

struct Touch {
  NodeId node = 0;
  bool writes = false;
  std::size_t begin = 0;
  std::size_t end = 0;
};

// For each buffer, in program order.
using Touches = std::pmr::vector<std::pmr::vector<Touch>>;

const Buffer& buffer_used_by(const Plan& plan, NodeId id, BufferId buffer) {
  if (buffer >= plan.graph.buffers.size()) {
    reject("{} uses buffer {} of {}", node_name(plan, id), buffer, plan.graph.buffers.size());
  }
  return plan.graph.buffers[buffer];
}

void add_operand(const Plan& plan, NodeId id, const Operand& operand, bool writes,
                 Touches& touches) {
  const std::size_t size = buffer_used_by(plan, id, operand.buffer).bytes;
  try {
    check_layout(operand.layout);
  } catch (const InvalidArgument& error) {
    reject("{} has an operand with a bad layout: {}", node_name(plan, id), error.what());
  }
  const std::size_t begin = operand.offset_bytes;
  const std::size_t extent = operand.layout.extent_bytes();
  if (extent == 0) return;
  if (begin > size || extent > size - begin) {
    reject("{} touches {} bytes at offset {} of {}, which has {}", node_name(plan, id), extent,
           begin, buffer_name(plan, operand.buffer), size);
  }
  touches[operand.buffer].push_back(
      {.node = id, .writes = writes, .begin = begin, .end = begin + extent});
}

void add_workspace(const Plan& plan, NodeId id, BufferId workspace, Touches& touches) {
  const Buffer& buffer = buffer_used_by(plan, id, workspace);
  if (buffer.residence != Residence::temporary) {
    reject("{} has the external {} as its workspace", node_name(plan, id),
           buffer_name(plan, workspace));
  }
  if (!touches[workspace].empty()) {
    reject("{} has {} as its workspace, but {} uses it too", node_name(plan, id),
           buffer_name(plan, workspace), node_name(plan, touches[workspace].front().node));
  }
  if (buffer.bytes > 0) {
    touches[workspace].push_back({.node = id, .writes = true, .end = buffer.bytes});
  }
}

Touches collect_touches(const Plan& plan, std::pmr::memory_resource& memory) {
  const std::vector<Node>& nodes = plan.graph.nodes;
  Touches touches(plan.graph.buffers.size(), &memory);
  for (NodeId id = 0; id < nodes.size(); ++id) {
    for (const Operand& read : nodes[id].reads) add_operand(plan, id, read, false, touches);
    for (const Operand& write : nodes[id].writes) add_operand(plan, id, write, true, touches);
  }
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (const auto workspace = nodes[id].workspace) add_workspace(plan, id, *workspace, touches);
  }
  return touches;
}

// The last node to have touched any of a range of cells, in logarithmic time. Nodes come in order.
class LastToucher {
 public:
  void reset(std::size_t cells) {
    cells_ = cells;
    tree_.assign(2 * cells, {});
  }

  void add(const Touch& touch) {
    const Mark mark = touch.node + 1;
    map(
        touch, [&](Entry& inside) { inside.all = inside.any = mark; },
        [&](Entry& above) { above.any = mark; });
  }

  Mark find(const Touch& touch) {
    Mark last = 0;
    map(
        touch, [&](const Entry& inside) { last = std::max(last, inside.any); },
        [&](const Entry& above) { last = std::max(last, above.all); });
    return last;
  }

 private:
  // The last to touch all of an entry's cells, and the last to touch any.
  struct Entry {
    Mark all = 0;
    Mark any = 0;
  };

  void map(const Touch& touch, const auto& inside, const auto& above) {
    std::size_t left = cells_ + touch.begin;
    std::size_t right = cells_ + touch.end;
    for (std::size_t entry = left / 2; entry != 0; entry /= 2) above(tree_[entry]);
    for (; left < right; left = (left + 1) / 2, right /= 2) {
      if (left % 2 != 0) inside(tree_[left]);
      if (right % 2 != 0) inside(tree_[right - 1]);
    }
  }

  std::size_t cells_ = 0;
  std::vector<Entry> tree_;
};

class RaceCheck {
 public:
  RaceCheck(const Plan& plan, const HappensBefore& order) : plan_(&plan), order_(&order) {}

  void run(BufferId buffer, std::span<Touch> touches) {
    if (std::ranges::none_of(touches, &Touch::writes)) return;
    const std::size_t cells = renumber(touches);
    std::bitset<kLaneLimit> lanes;
    for (const Touch& touch : touches) lanes.set(plan_->slots[touch.node].lane);
    for (std::uint32_t lane = 0; lane < plan_->lane_count; ++lane) {
      if (!lanes.test(lane)) continue;
      readers_.reset(cells);
      writers_.reset(cells);
      check_against_lane(buffer, touches, lane);
    }
  }

 private:
  // Turns bytes into cells between the touches' ends, and gives the number of cells.
  std::size_t renumber(std::span<Touch> touches) {
    cuts_.clear();
    for (const Touch& touch : touches) cuts_.insert(cuts_.end(), {touch.begin, touch.end});
    std::ranges::sort(cuts_);
    cuts_.erase(std::ranges::unique(cuts_).begin(), cuts_.end());
    for (Touch& touch : touches) {
      touch.begin = std::ranges::lower_bound(cuts_, touch.begin) - cuts_.begin();
      touch.end = std::ranges::lower_bound(cuts_, touch.end) - cuts_.begin();
    }
    return cuts_.size() - 1;
  }

  // A lane is a chain, so a touch that follows the lane's last conflicting one follows them all.
  void check_against_lane(BufferId buffer, std::span<const Touch> touches, std::uint32_t lane) {
    for (const Touch& touch : touches) {
      if (plan_->slots[touch.node].lane == lane) {
        (touch.writes ? writers_ : readers_).add(touch);
        continue;
      }
      require_order(buffer, writers_.find(touch), "writes", touch);
      if (touch.writes) require_order(buffer, readers_.find(touch), "reads", touch);
    }
  }

  void require_order(BufferId buffer, Mark earlier, std::string_view verb,
                     const Touch& touch) const {
    if (earlier == 0 || order_->holds(earlier - 1, touch.node)) return;
    reject("{} {} {} without waiting for {} which {} the same bytes", node_name(*plan_, touch.node),
           touch.writes ? "writes" : "reads", buffer_name(*plan_, buffer),
           node_name(*plan_, earlier - 1), verb);
  }

  const Plan* plan_;
  const HappensBefore* order_;
  std::vector<std::size_t> cuts_;
  LastToucher readers_;
  LastToucher writers_;
};

// A temporary in use. Its first and last user on each lane stand for all its users.
struct Tenant {
  BufferId buffer = 0;
  std::pmr::vector<NodeId> first_users;
  std::pmr::vector<NodeId> last_users;
};

std::pmr::vector<NodeId> first_on_each_lane(const Plan& plan, auto touch, const auto& end,
                                            std::pmr::memory_resource& memory) {
  std::pmr::vector<NodeId> nodes(&memory);
  std::bitset<kLaneLimit> seen;
  for (; touch != end; ++touch) {
    const std::uint32_t lane = plan.slots[touch->node].lane;
    if (!seen.test(lane)) nodes.push_back(touch->node);
    seen.set(lane);
  }
  return nodes;
}

// In the order of their first uses.
std::vector<Tenant> find_tenants(const Plan& plan, const Touches& touches,
                                 std::pmr::memory_resource& memory) {
  std::vector<Tenant> tenants;
  for (BufferId id = 0; id < touches.size(); ++id) {
    const Buffer& buffer = plan.graph.buffers[id];
    const std::span<const Touch> uses = touches[id];
    if (buffer.residence != Residence::temporary || uses.empty()) continue;
    const std::size_t offset = plan.offsets_bytes[id];
    if (offset % kBlockAlignment != 0) {
      reject("{} is at offset {}, which is not aligned", buffer_name(plan, id), offset);
    }
    if (offset > plan.arena_bytes || buffer.bytes > plan.arena_bytes - offset) {
      reject("{} has {} bytes at offset {}, outside the arena of {}", buffer_name(plan, id),
             buffer.bytes, offset, plan.arena_bytes);
    }
    tenants.push_back({.buffer = id,
                       .first_users = first_on_each_lane(plan, uses.begin(), uses.end(), memory),
                       .last_users = first_on_each_lane(plan, uses.rbegin(), uses.rend(), memory)});
  }
  std::ranges::sort(tenants, {}, [](const Tenant& one) { return one.first_users.front(); });
  return tenants;
}

void check_handover(const Plan& plan, const HappensBefore& order, const Tenant& from,
                    const Tenant& to) {
  for (const NodeId leaving : from.last_users) {
    for (const NodeId arriving : to.first_users) {
      if (order.holds(leaving, arriving)) continue;
      reject(
          "{} and {} share bytes of the arena, but {} may use the second before {} is done "
          "with the first",
          buffer_name(plan, from.buffer), buffer_name(plan, to.buffer), node_name(plan, arriving),
          node_name(plan, leaving));
    }
  }
}

// Order is transitive, so it is enough to check each byte's handover from one tenant to the next.
void check_arena(const Plan& plan, const HappensBefore& order, std::span<const Tenant> tenants) {
  struct Lease {
    std::size_t begin = 0;
    const Tenant* tenant = nullptr;
  };
  std::map<std::size_t, Lease> leases_by_end;
  for (const Tenant& tenant : tenants) {
    const std::size_t begin = plan.offsets_bytes[tenant.buffer];
    const std::size_t end = begin + plan.graph.buffers[tenant.buffer].bytes;
    auto next = leases_by_end.upper_bound(begin);
    while (next != leases_by_end.end() && next->second.begin < end) {
      const Lease old = next->second;
      check_handover(plan, order, *old.tenant, tenant);
      if (old.begin < begin) leases_by_end.emplace(begin, old);
      if (next->first > end) {
        next->second.begin = end;
      } else {
        next = leases_by_end.erase(next);
      }
    }
    leases_by_end.emplace(end, Lease{.begin = begin, .tenant = &tenant});
  }
}

}  // namespace

void verify(const Plan& plan) {
  check_counts(plan);
  for (NodeId id = 0; id < plan.slots.size(); ++id) check_slot(plan, id);
  const HappensBefore order(plan);
  std::pmr::monotonic_buffer_resource memory;
  Touches touches = collect_touches(plan, memory);
  RaceCheck races(plan, order);
  for (BufferId id = 0; id < touches.size(); ++id) races.run(id, touches[id]);
  check_arena(plan, order, find_tenants(plan, touches, memory));
}

}  // namespace reprise::graph
