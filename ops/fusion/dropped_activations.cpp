// Spends a small share of a step's time on a lower peak of memory. An elementwise result that waits
// across the peak for a matmul or a convolution is dropped, and made again for that. Mostly a node
// near that reader has its inputs anyway, as an activation's gradient does, and then it costs one
// more store.

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "graph/ir/node_order.h"
#include "graph/ir/uses.h"
#include "graph/lower/passes.h"
#include "ops/attention/fused.h"
#include "ops/fusion/kept_parts.h"
#include "ops/fusion/loop_alignment.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

using graph::BufferId;
using graph::Node;
using graph::NodeId;
using graph::Operand;

constexpr double kShareOfTime = 0.02;
constexpr std::size_t kLeastBytes = std::size_t{1} << 20U;
// How far from the first reader a node may be to make the value.
constexpr NodeId kNearby = 12;

// Large matmuls run at up to 2.5 times the target's round figure, and a large step takes about a
// quarter more than its nodes' floors. Attention takes three times its floor or more.
double time_of_step(const graph::Graph& graph, const graph::Target& target) {
  double time = 0;
  for (const Node& node : graph.nodes) {
    const bool attends = settings_of<FusedAttention>(node) != nullptr ||
                         settings_of<FusedAttentionGradient>(node) != nullptr;
    const double floor = target.busy_us({.flops = node.cost.flops / 2.5, .bytes = node.cost.bytes});
    time += target.launch_gap_us + (attends ? 3 : 1.25) * floor;
  }
  return time;
}

// The node with the most bytes of temporaries alive.
NodeId find_peak(const graph::Graph& graph, const graph::Uses& uses) {
  const std::vector<std::ptrdiff_t> live = graph::live_bytes(graph, uses);
  return static_cast<NodeId>(std::ranges::max_element(live) - live.begin());
}

void rename(std::vector<Operand>& operands, BufferId from, BufferId to) {
  for (Operand& operand : operands) {
    if (operand.buffer == from) operand.buffer = to;
  }
}

// `host` with the output of `value` as one more, if the two have a large input in common.
std::optional<Loop> with_output(const Loop& host, const Loop& value) {
  const std::size_t bytes = value.writes.front().moved_bytes();
  for (const Operand& own : value.reads) {
    const auto seen = std::ranges::find_if(host.reads, [&](const Operand& read) {
      return read.buffer == own.buffer && read.offset_bytes == own.offset_bytes &&
             read.layout.shape == host.shape;
    });
    if (seen == host.reads.end() || own.layout.shape != value.shape ||
        2 * own.moved_bytes() < bytes) {
      continue;
    }
    const std::optional<AlignedLoops> both = align_loops(host, *seen, value, own);
    if (!both || !both->one_to_one || (value.is_ordered() && !both->same_order)) continue;
    std::optional<Loop> whole = joined(both->guest, both->host);
    if (whole && whole->fits_kernel()) return whole;
  }
  return std::nullopt;
}

class Dropper {
 public:
  Dropper(graph::Graph& graph, const graph::Target& target)
      : graph_(&graph),
        target_(&target),
        uses_(graph),
        order_(graph),
        peak_(find_peak(graph, uses_)),
        repeats_(graph.nodes.size()) {}

  void run(double time_left) && {
    std::vector<Offer> offers;
    for (NodeId id = 0; id < peak_; ++id) add_offers(id, offers);
    // Among equals the earliest, which are gone for the longest.
    std::ranges::sort(offers, {}, [](const Offer& offer) {
      return std::tuple(offer.price, offer.producer, offer.buffer());
    });
    for (const Offer& offer : offers) {
      const auto is_dropped = [&](const Operand& read) { return dropped_.contains(read.buffer); };
      if (staying_.contains(offer.buffer()) || std::ranges::any_of(offer.value.reads, is_dropped) ||
          has_changed(offer, first_reader(offer))) {
        continue;
      }
      Way way = cheapest_way(offer);
      if (way.time_us > time_left) continue;
      time_left -= way.time_us;
      take(offer, std::move(way));
    }
    finish();
  }

 private:
  struct Offer {
    NodeId producer = 0;
    Loop value;                   ///< Of one output, from what is there after the producer.
    std::vector<NodeId> readers;  ///< After the peak.
    double price = 0;             ///< In time for a byte.

    [[nodiscard]] BufferId buffer() const { return value.writes.front().buffer; }
  };

  /// Without a host, a node of its own makes the value.
  struct Way {
    double time_us = 0;
    std::optional<NodeId> host;
    Loop loop;
  };

  void add_offers(NodeId id, std::vector<Offer>& offers) const {
    const Node& node = graph_->nodes[id];
    std::optional<Loop> loop;
    for (std::size_t output = 0; output < node.writes.size(); ++output) {
      const BufferId buffer = node.writes[output].buffer;
      const std::size_t bytes = graph_->buffers[buffer].bytes;
      const std::span readers = uses_.readers(buffer);
      const auto late = std::ranges::lower_bound(readers, peak_);
      if (bytes <= kLeastBytes || uses_.producer(buffer) != id || late == readers.end() ||
          *late == peak_) {
        continue;
      }
      if (!loop) loop = Loop::of(node);
      if (!loop) return;
      if (loop->expression.outputs[output].kind != Expression::Output::Kind::each) continue;
      std::vector kept(loop->writes.size(), false);
      kept[output] = true;
      std::optional<Offer> best;
      for (Loop value : {loop->keeping(kept), loop->from_other_outputs(output)}) {
        Offer offer{.producer = id, .value = std::move(value), .readers = {late, readers.end()}};
        const std::size_t held = held_instead(offer);
        if (offer.value.expression.has_sums() || held + kLeastBytes >= bytes) {
          continue;
        }
        offer.price = cheapest_way(offer).time_us / static_cast<double>(bytes - held);
        if (!best || offer.price < best->price) best = std::move(offer);
      }
      if (best) offers.push_back(*std::move(best));
    }
  }

  // The bytes that would stay alive at the peak only to make the value again.
  [[nodiscard]] std::size_t held_instead(const Offer& offer) const {
    std::size_t held = 0;
    for (const Operand& read : offer.value.reads) {
      const graph::Buffer& buffer = graph_->buffers[read.buffer];
      if (buffer.residence == graph::Residence::temporary && uses_.last_use(read.buffer) < peak_) {
        held += buffer.bytes;
      }
    }
    return held;
  }

  // Whether an input is written from when the value is made up to `reader`.
  [[nodiscard]] bool has_changed(const Offer& offer, NodeId reader) const {
    return std::ranges::any_of(offer.value.reads, [&](const Operand& read) {
      const NodeId first = offer.producer + (uses_.producer(read.buffer) ? 1 : 0);
      return std::ranges::any_of(uses_.writers(read.buffer), [&](NodeId writer) {
        return writer >= first && order_.place_of(writer) <= order_.place_of(reader);
      });
    });
  }

  [[nodiscard]] NodeId first_reader(const Offer& offer) const {
    return std::ranges::min(offer.readers, {}, [&](NodeId id) { return order_.place_of(id); });
  }

  // The readers that would have to wait for `host`, the last one first.
  [[nodiscard]] std::vector<NodeId> readers_before(const Offer& offer, NodeId host) const {
    std::vector<NodeId> readers = offer.readers;
    std::erase_if(readers, [&](NodeId id) { return order_.place_of(id) >= order_.place_of(host); });
    std::ranges::sort(readers, std::greater(), [&](NodeId id) { return order_.place_of(id); });
    readers.erase(std::ranges::unique(readers).begin(), readers.end());
    return readers;
  }

  [[nodiscard]] Way cheapest_way(const Offer& offer) const {
    Way best{.time_us = target_->node_us({.bytes = offer.value.moved_bytes()}),
             .loop = offer.value};
    const NodeId place = order_.place_of(first_reader(offer));
    const NodeId end = std::min<NodeId>(place + kNearby, static_cast<NodeId>(graph_->nodes.size()));
    for (NodeId other = std::max(place, peak_ + 1 + kNearby) - kNearby; other < end; ++other) {
      const NodeId host = order_.at(other);
      const std::optional<Loop> before = Loop::of(graph_->nodes[host]);
      std::optional<Loop> after = before ? with_output(*before, offer.value) : std::nullopt;
      if (!before || !after) continue;
      // A kernel with sums has fewer registers to spare.
      const double time = (before->columns > 0 ? 1.1 : 1) *
                          target_->busy_us({.bytes = after->moved_bytes() - before->moved_bytes()});
      const auto may_wait = [&](NodeId id) {
        return repeats_[id].empty() && graph_->nodes[id].operation->repeatable() &&
               order_.may_pass(id, host);
      };
      if (time < best.time_us && !has_changed(offer, host) &&
          std::ranges::all_of(readers_before(offer, host), may_wait)) {
        best = {.time_us = time, .host = host, .loop = *std::move(after)};
      }
    }
    return best;
  }

  void take(const Offer& offer, Way way) {
    const auto again = static_cast<BufferId>(graph_->buffers.size());
    graph_->buffers.push_back(graph_->buffers[offer.buffer()]);
    rename(way.loop.reads, offer.buffer(), again);
    rename(way.loop.writes, offer.buffer(), again);
    for (const NodeId reader : offer.readers) {
      rename(graph_->nodes[reader].reads, offer.buffer(), again);
    }
    if (way.host) {
      std::move(way.loop).put_into(graph_->nodes[*way.host]);
      for (const NodeId reader : readers_before(offer, *way.host)) order_.pass(reader, *way.host);
    } else {
      const NodeId reader = first_reader(offer);
      Node& node =
          repeats_[reader].emplace_back(Node{.label = graph_->nodes[offer.producer].label});
      graph::mark_as_repeated(node, graph_->nodes[reader].label.phase);
      std::move(way.loop).put_into(node);
    }
    dropped_.insert(offer.buffer());
    for (const Operand& read : offer.value.reads) staying_.insert(read.buffer);
  }

  void finish() {
    std::vector<Node> nodes;
    for (NodeId place = 0; place < graph_->nodes.size(); ++place) {
      std::ranges::move(repeats_[order_.at(place)], std::back_inserter(nodes));
      nodes.push_back(std::move(graph_->nodes[order_.at(place)]));
    }
    graph_->nodes = std::move(nodes);
  }

  graph::Graph* graph_;
  const graph::Target* target_;
  graph::Uses uses_;
  graph::NodeOrder order_;
  NodeId peak_;
  std::vector<std::vector<Node>> repeats_;  // To run just before each node.
  std::set<BufferId> dropped_;
  std::set<BufferId> staying_;  // Dropped ones are made of these.
};

}  // namespace

graph::Graph drop_activations(graph::Graph graph, const Rewriting& rewriting) {
  double time_us = kShareOfTime * time_of_step(graph, rewriting.target());
  time_us = keep_parts(graph, rewriting, find_peak(graph, graph::Uses(graph)), time_us);
  Dropper(graph, rewriting.target()).run(time_us);
  return graph::remove_dead_nodes(std::move(graph));
}

}  // namespace reprise::ops
