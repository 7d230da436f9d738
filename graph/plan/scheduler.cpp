#include "graph/plan/scheduler.h"

#include <algorithm>
#include <compare>
#include <functional>
#include <span>
#include <utility>

namespace reprise::graph {
namespace {

bool communicates(const Node& node) {
  return node.operation->communicates();
}

// What a node's future looks like with lanes to spare.
struct Outlook {
  double duration_us = 0;
  double start_us = 0;      // The longest path up to it.
  double remaining_us = 0;  // The longest path from its start to the end of the step.
  NodeId heir = kNoNode;    // The most urgent of the nodes that wait for this one last.
};

std::vector<Outlook> look_ahead(const Graph& graph, const Dependences& dependences,
                                const Target& target) {
  std::vector<Outlook> outlooks(graph.nodes.size());
  std::vector<NodeId> awaited_last(graph.nodes.size());
  std::vector<std::pair<double, NodeId>> finishes(dependences.vertex_count());
  for (VertexId vertex = 0; vertex < dependences.vertex_count(); ++vertex) {
    std::pair<double, NodeId> latest{0, kNoNode};
    for (const VertexId input : dependences.inputs(vertex)) {
      latest = std::max(latest, finishes[input]);
    }
    if (const NodeId node = dependences.node(vertex); node != kNoNode) {
      outlooks[node].duration_us = target.node_us(graph.nodes[node].cost);
      outlooks[node].start_us = latest.first;
      awaited_last[node] = latest.second;
      latest = {latest.first + outlooks[node].duration_us, node};
    }
    finishes[vertex] = latest;
  }

  std::vector<double> remaining_us(dependences.vertex_count());
  for (VertexId vertex = dependences.vertex_count(); vertex-- > 0;) {
    double& remaining = remaining_us[vertex];
    if (const NodeId node = dependences.node(vertex); node != kNoNode) {
      remaining += outlooks[node].duration_us;
      outlooks[node].remaining_us = remaining;
      if (awaited_last[node] != kNoNode) {
        NodeId& heir = outlooks[awaited_last[node]].heir;
        if (heir == kNoNode || remaining >= outlooks[heir].remaining_us) heir = node;
      }
    }
    for (const VertexId input : dependences.inputs(vertex)) {
      remaining_us[input] = std::max(remaining_us[input], remaining);
    }
  }
  return outlooks;
}

// The drawbacks of putting a node on a lane, the worst first.
struct Drawbacks {
  double end_us = 0;       // Of the paths through the node and through an heir that it displaces.
  bool adds_wait = false;  // The lane's last node is not among its ancestors.
  bool leaves_chain = false;  // It is not the heir of the lane's last node.
  bool opens_lane = false;
  double free_at_us = 0;  // The longer a lane has been idle, the less a wrong estimate hurts.

  friend auto operator<=>(const Drawbacks&, const Drawbacks&) = default;
};

// List scheduling in program order. A vertex's clock counts, for each lane, the nodes that are done
// when the vertex is.
class Scheduler {
 public:
  Scheduler(const Graph& graph, const Dependences& dependences, std::uint32_t lanes,
            const Target& target)
      : nodes_(graph.nodes),
        target_(&target),
        dependences_(&dependences),
        outlooks_(look_ahead(graph, dependences, target)),
        has_collective_lane_(lanes > 1 && std::ranges::any_of(nodes_, communicates)),
        lanes_(std::min(has_collective_lane_ ? lanes + 1 : lanes, kMostLanes)),
        clocks_(std::size_t{dependences.vertex_count()} * lanes_.size()),
        finishes_us_(dependences.vertex_count()) {
    schedule_.slots.resize(nodes_.size());
    schedule_.last_concurrent.resize(nodes_.size());
  }

  Schedule run() && {
    for (VertexId vertex = 0; vertex < dependences_->vertex_count(); ++vertex) {
      for (const VertexId input : dependences_->inputs(vertex)) wait_for(vertex, input);
      if (dependences_->node(vertex) != kNoNode) place(vertex);
    }
    for (const Lane& lane : lanes_) spread_concurrency(lane);
    number_lanes();
    if (schedule_.lane_count > 1) mark_urgent();
    // Lanes hide launches, but they share one device.
    double all_work_us = 0;
    for (const Node& node : nodes_) all_work_us += target_->busy_us(node.cost);
    schedule_.estimated_us = std::max(end_us_, all_work_us);
    return std::move(schedule_);
  }

 private:
  struct Lane {
    std::vector<VertexId> members;
    std::uint32_t in_earlier_segments = 0;

    [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(members.size()); }
    [[nodiscard]] bool is_open() const { return size() > in_earlier_segments; }
  };

  std::span<std::uint32_t> clock(VertexId vertex) {
    return std::span(clocks_).subspan(vertex * lanes_.size(), lanes_.size());
  }

  void wait_for(VertexId vertex, VertexId earlier) {
    std::ranges::transform(clock(vertex), clock(earlier), clock(vertex).begin(), std::ranges::max);
    finishes_us_[vertex] = std::max(finishes_us_[vertex], finishes_us_[earlier]);
  }

  void enter_segment(VertexId vertex, NodeId node) {
    if (node > 0 && !(nodes_[node].capturable && nodes_[node - 1].capturable)) {
      ++segment_;
      segment_start_us_ = end_us_;
      for (Lane& lane : lanes_) lane.in_earlier_segments = lane.size();
    }
    std::ranges::transform(clock(vertex), lanes_, clock(vertex).begin(), std::ranges::max, {},
                           &Lane::in_earlier_segments);
    finishes_us_[vertex] = std::max(finishes_us_[vertex], segment_start_us_);
  }

  // A graph starts later if several of its nodes wait for nothing, by about as much as a launch
  // takes. So those that have the time wait for the first. A closure may take any time.
  void follow_root(VertexId vertex, NodeId node) {
    const Lane& first = lanes_.front();
    if (!target_->is_gpu || !first.is_open() ||
        !std::ranges::equal(clock(vertex), lanes_, {}, {}, &Lane::in_earlier_segments)) {
      return;
    }
    const VertexId root = first.members[first.in_earlier_segments];
    const NodeId root_node = dependences_->node(root);
    const Outlook& of_root = outlooks_[root_node];
    if (nodes_[root_node].operation->repeatable() && nodes_[node].operation->repeatable() &&
        of_root.duration_us + outlooks_[node].remaining_us <=
            of_root.remaining_us + target_->launch_us) {
      wait_for(vertex, root);
    }
  }

  Drawbacks drawbacks(VertexId vertex, std::uint32_t lane_id) {
    const NodeId node = dependences_->node(vertex);
    const Outlook& outlook = outlooks_[node];
    const Lane& lane = lanes_[lane_id];
    if (!lane.is_open()) {
      return {.end_us = finishes_us_[vertex] + outlook.remaining_us,
              .leaves_chain = true,
              .opens_lane = true};
    }
    const double free_at_us = finishes_us_[lane.members.back()];
    const NodeId heir = outlooks_[dependences_->node(lane.members.back())].heir;
    double remaining_us = outlook.remaining_us;
    if (heir != kNoNode && heir > node) {
      remaining_us = std::max(remaining_us, outlook.duration_us + outlooks_[heir].remaining_us);
    }
    return {.end_us = std::max(finishes_us_[vertex], free_at_us) + remaining_us,
            .adds_wait = clock(vertex)[lane_id] < lane.size(),
            .leaves_chain = heir != node,
            .free_at_us = free_at_us};
  }

  std::uint32_t choose_lane(VertexId vertex) {
    const auto count = static_cast<std::uint32_t>(lanes_.size()) - (has_collective_lane_ ? 1 : 0);
    if (has_collective_lane_ && communicates(nodes_[dependences_->node(vertex)])) return count;
    std::uint32_t best = 0;
    Drawbacks least = drawbacks(vertex, 0);
    for (std::uint32_t lane = 1; lane < count && lanes_[lane - 1].is_open(); ++lane) {
      if (const Drawbacks these = drawbacks(vertex, lane); std::is_lt(these <=> least)) {
        best = lane;
        least = these;
      }
    }
    return best;
  }

  // Of the last node awaited on each lane, those that none of the others has waited for.
  std::vector<NodeId> predecessors(VertexId vertex) {
    const auto awaited = clock(vertex);
    const auto last_awaited = [&](std::size_t lane) {
      return lanes_[lane].members[awaited[lane] - 1];
    };
    std::vector<NodeId> result;
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
      bool implied = awaited[lane] == lanes_[lane].in_earlier_segments;
      for (std::size_t other = 0; other < lanes_.size() && !implied; ++other) {
        implied = other != lane && awaited[other] > 0 &&
                  clock(last_awaited(other))[lane] >= awaited[lane];
      }
      if (!implied) result.push_back(dependences_->node(last_awaited(lane)));
    }
    std::ranges::sort(result);
    return result;
  }

  void place(VertexId vertex) {
    const NodeId node = dependences_->node(vertex);
    enter_segment(vertex, node);
    follow_root(vertex, node);
    const std::uint32_t lane_id = choose_lane(vertex);
    Lane& lane = lanes_[lane_id];
    if (lane.is_open()) wait_for(vertex, lane.members.back());
    schedule_.slots[node] = {
        .segment = segment_, .lane = lane_id, .predecessors = predecessors(vertex)};

    lane.members.push_back(vertex);
    note_concurrency(vertex);
    clock(vertex)[lane_id] = lane.size();
    finishes_us_[vertex] += outlooks_[node].duration_us;
    end_us_ = std::max(end_us_, finishes_us_[vertex]);
  }

  // Marks only the first node on each lane that `vertex` does not wait for: on its own, itself.
  void note_concurrency(VertexId vertex) {
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
      const std::uint32_t awaited = clock(vertex)[lane];
      if (awaited == lanes_[lane].size()) continue;
      const NodeId first = dependences_->node(lanes_[lane].members[awaited]);
      schedule_.last_concurrent[first] = dependences_->node(vertex);
    }
  }

  // What does not wait for a node does not wait for the later ones on its lane either.
  void spread_concurrency(const Lane& lane) {
    NodeId last = 0;
    for (const VertexId member : lane.members) {
      NodeId& own = schedule_.last_concurrent[dependences_->node(member)];
      last = std::max(last, own);
      own = last;
    }
  }

  // Kernels beside those of the longest path would else take the multiprocessors that they need.
  void mark_urgent() {
    constexpr double kSlackInLaunches = 4;
    const auto path_us = [](const Outlook& own) { return own.start_us + own.remaining_us; };
    const double least_us =
        path_us(std::ranges::max(outlooks_, {}, path_us)) - kSlackInLaunches * target_->launch_us;
    for (NodeId node = 0; node < nodes_.size(); ++node) {
      schedule_.slots[node].is_urgent =
          communicates(nodes_[node]) || path_us(outlooks_[node]) >= least_us;
    }
  }

  // The collectives' lane follows the last that is in use.
  void number_lanes() {
    std::uint32_t count = 0;
    for (const Lane& lane : lanes_) {
      for (const VertexId member : lane.members) {
        schedule_.slots[dependences_->node(member)].lane = count;
      }
      if (!lane.members.empty()) ++count;
    }
    schedule_.lane_count = std::max(count, 1U);
  }

  std::span<const Node> nodes_;
  const Target* target_;
  const Dependences* dependences_;
  std::vector<Outlook> outlooks_;
  bool has_collective_lane_;  // The last of `lanes_`.
  std::vector<Lane> lanes_;
  std::vector<std::uint32_t> clocks_;
  std::vector<double> finishes_us_;  // Until a node is placed, when it can start.
  std::uint32_t segment_ = 0;
  double segment_start_us_ = 0;
  double end_us_ = 0;
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(const Graph& graph, const Dependences& dependences, std::uint32_t lanes,
                       const Target& target) {
  return Scheduler(graph, dependences, lanes, target).run();
}

}  // namespace reprise::graph
