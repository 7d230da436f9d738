// Plays the step through with limited memory, after Kirisame et al., "Dynamic Tensor
// Rematerialization" (2021), but knowing when each value is needed next. To make room it drops the
// value that frees the most bytes for the longest time at the least cost, and before a node that
// needs a dropped value it repeats the nodes that make it.

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include "graph/ir/uses.h"
#include "graph/lower/passes.h"

namespace reprise::graph {
namespace {

constexpr NodeId kNever = std::numeric_limits<NodeId>::max();
// Values as small as statistics are not counted, and are kept for as long as anything needs them.
constexpr std::size_t kNegligibleShare = 4096;
// These bound the work for each dropped value, and the growth of the graph.
constexpr std::size_t kMostCandidates = 64;
constexpr std::size_t kMostNeighbours = 64;
constexpr std::size_t kMostGrowth = 6;

struct Value {
  std::size_t bytes = 0;  // Zero if it is not counted.
  NodeId deadline = 0;    // It can be made again before any node up to this one.
  NodeId next_use = kNever;
  BufferId home = 0;  // Where its latest copy is.
  int locks = 0;
  bool resident = false;
};

class Simulation {
 public:
  Simulation(const Graph& graph, std::size_t limit_bytes, const Target& target)
      : graph_(&graph),
        target_(&target),
        uses_(graph),
        limit_bytes_(limit_bytes),
        result_{.buffers = graph.buffers} {
    for (const Buffer& buffer : graph.buffers) {
      const bool counts =
          buffer.residence == Residence::temporary && buffer.bytes > limit_bytes / kNegligibleShare;
      values_.push_back(
          {.bytes = counts ? buffer.bytes : 0, .home = static_cast<BufferId>(values_.size())});
    }
    for (NodeId id = 0; id < graph.nodes.size(); ++id) set_deadlines(id);
  }

  std::optional<Graph> run() && {
    for (now_ = 0; now_ < graph_->nodes.size(); ++now_) {
      if (!run_with_inputs()) return std::nullopt;
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] static NodeId first_after(std::span<const NodeId> ascending, NodeId id) {
    const auto found = std::ranges::upper_bound(ascending, id);
    return found == ascending.end() ? kNever : *found;
  }

  [[nodiscard]] NodeId producer_of(BufferId buffer) const { return uses_.writers(buffer).front(); }

  void set_deadlines(NodeId id) {
    const Node& node = graph_->nodes[id];
    const auto is_its_own = [&](const Operand& write) {
      return uses_.producer(write.buffer) == id;
    };
    if (!node.operation->repeatable() || !std::ranges::all_of(node.writes, is_its_own)) return;
    NodeId deadline = kNever;
    for (const Operand& read : node.reads) {
      const Value& input = values_[read.buffer];
      deadline = std::min(deadline, first_after(uses_.writers(read.buffer), id));
      if (input.bytes == 0) continue;
      // Past its own deadline an input is not dropped, so it is there until its last use.
      deadline = std::min(deadline, std::max(input.deadline, uses_.last_use(read.buffer)));
    }
    for (const Operand& write : node.writes) values_[write.buffer].deadline = deadline;
  }

  [[nodiscard]] bool is_missing(BufferId buffer) const {
    return values_[buffer].bytes > 0 && !values_[buffer].resident && values_[buffer].deadline > 0;
  }

  void drop(BufferId buffer) {
    Value& value = values_[buffer];
    if (!std::exchange(value.resident, false)) return;
    droppable_.erase({value.next_use, buffer});
    held_bytes_ -= value.bytes;
  }

  // A value that nothing needs any more stays until its room is wanted: it may spare a repetition.
  void note_next_use(BufferId buffer, NodeId after) {
    Value& value = values_[buffer];
    if (!value.resident) return;
    droppable_.erase({value.next_use, buffer});
    value.next_use = std::min(first_after(uses_.readers(buffer), after),
                              first_after(uses_.writers(buffer), after));
    if (value.next_use == kNever && value.deadline == 0) {
      drop(buffer);
    } else if (value.next_use == kNever || value.next_use <= value.deadline) {
      droppable_.emplace(value.next_use, buffer);
    }
  }

  // The time of making it again, and of the missing values that would be made along with it.
  [[nodiscard]] double cost_of_dropping(BufferId buffer) const {
    std::vector<NodeId> nodes{producer_of(buffer)};
    const auto add = [&](NodeId id) {
      if (nodes.size() < kMostNeighbours && std::ranges::count(nodes, id) == 0) nodes.push_back(id);
    };
    for (std::size_t next = 0; next < nodes.size(); ++next) {  // NOLINT(*-loop-convert): it grows.
      for (const Operand& read : graph_->nodes[nodes[next]].reads) {
        const Value& input = values_[read.buffer];
        const bool gone = is_missing(read.buffer) || (input.resident && input.next_use == kNever);
        if (gone) add(producer_of(read.buffer));
      }
    }
    const std::size_t upstream = nodes.size();
    const auto add_users_of = [&](BufferId used) {
      const std::span readers = uses_.readers(used);
      for (const NodeId reader : readers.first(std::min(readers.size(), kMostNeighbours))) {
        const auto lost = [&](const Operand& write) { return is_missing(write.buffer); };
        if (reader < now_ && std::ranges::any_of(graph_->nodes[reader].writes, lost)) add(reader);
      }
    };
    add_users_of(buffer);
    for (std::size_t next = upstream; next < nodes.size(); ++next) {
      for (const Operand& write : graph_->nodes[nodes[next]].writes) {
        if (is_missing(write.buffer)) add_users_of(write.buffer);
      }
    }
    return std::transform_reduce(nodes.begin(), nodes.end(), 0.0, std::plus(), [&](NodeId id) {
      return target_->node_us(graph_->nodes[id].cost);
    });
  }

  bool make_room(std::size_t bytes) {
    while (held_bytes_ + bytes > limit_bytes_) {
      std::optional<std::pair<double, BufferId>> best;
      std::size_t seen = 0;
      for (const auto& [next_use, buffer] : droppable_) {
        if (values_[buffer].locks > 0) continue;
        const double freed = static_cast<double>(values_[buffer].bytes) * (next_use - now_ + 1.0);
        const std::pair offer(next_use == kNever ? 0 : cost_of_dropping(buffer) / freed, buffer);
        best = std::min(best.value_or(offer), offer);
        if (next_use == kNever || ++seen == kMostCandidates) break;
      }
      if (!best) return false;
      drop(best->second);
    }
    return true;
  }

  // As `work_in_place` will have it.
  void drop_overwritten(const Node& node) {
    for (std::size_t write = 0; write < node.writes.size(); ++write) {
      for (std::size_t read = 0; read < node.reads.size(); ++read) {
        const Operand& operand = node.reads[read];
        if (operand.layout == node.writes[write].layout && values_[operand.buffer].resident &&
            uses_.last_use(operand.buffer) == now_ && node.operation->may_overwrite(read, write)) {
          drop(operand.buffer);
          break;
        }
      }
    }
  }

  // Appends node `id`, whose inputs are all there, for the first time or again.
  bool emit(NodeId id) {
    const Node& original = graph_->nodes[id];
    const bool again = id != now_;
    if (!again) drop_overwritten(original);
    std::size_t bytes = 0;
    for (const Operand& write : original.writes) {
      if (again || !values_[write.buffer].resident) bytes += values_[write.buffer].bytes;
    }
    if (!make_room(bytes)) return false;

    Node& node = result_.nodes.emplace_back(original);
    for (Operand& read : node.reads) read.buffer = values_[read.buffer].home;
    for (Operand& write : node.writes) {
      const BufferId buffer = write.buffer;
      Value& value = values_[buffer];
      if (again) {
        write.buffer = static_cast<BufferId>(result_.buffers.size());
        result_.buffers.push_back(graph_->buffers[buffer]);
      }
      if (value.resident || value.bytes == 0) continue;
      value.home = write.buffer;
      value.resident = true;
      held_bytes_ += value.bytes;
      if (again) note_next_use(buffer, now_ - 1);
    }
    if (again) mark_as_repeated(node, graph_->nodes[now_].label.phase);
    return true;
  }

  bool run_with_inputs() {
    // Each entry is a node, and how many of its inputs are there and locked.
    std::vector<std::pair<NodeId, std::size_t>> pending{{now_, 0}};
    while (!pending.empty()) {
      auto& [id, ready] = pending.back();
      const std::vector<Operand>& reads = graph_->nodes[id].reads;
      if (ready == reads.size()) {
        if (!emit(id) || result_.nodes.size() > kMostGrowth * graph_->nodes.size()) return false;
        for (const Operand& read : reads) --values_[read.buffer].locks;
        pending.pop_back();
      } else if (is_missing(reads[ready].buffer)) {
        pending.emplace_back(producer_of(reads[ready].buffer), 0);
      } else {
        ++values_[reads[ready++].buffer].locks;
      }
    }
    for (const Operand& read : graph_->nodes[now_].reads) note_next_use(read.buffer, now_);
    for (const Operand& write : graph_->nodes[now_].writes) note_next_use(write.buffer, now_);
    return true;
  }

  const Graph* graph_;
  const Target* target_;
  Uses uses_;
  std::size_t limit_bytes_;
  std::vector<Value> values_;                                        // For each buffer of `graph_`.
  std::set<std::pair<NodeId, BufferId>, std::greater<>> droppable_;  // The last needed first.
  std::size_t held_bytes_ = 0;
  NodeId now_ = 0;
  Graph result_;
};

}  // namespace

std::optional<Graph> rematerialize(const Graph& graph, std::size_t limit_bytes,
                                   const Target& target) {
  return Simulation(graph, limit_bytes, target).run();
}

}  // namespace reprise::graph
