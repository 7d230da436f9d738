// Puts the expression of a value in place of its loads, where the step then takes less time. That
// is so if a reader has most of the expression's inputs anyway, or if the value need not be stored.

#include <algorithm>
#include <optional>
#include <utility>

#include "graph/ir/uses.h"
#include "graph/rewrite/passes.h"
#include "ops/base/target.h"
#include "ops/passes/loop_alignment.h"
#include "ops/passes/passes.h"

namespace reprise::ops {
namespace {

using graph::NodeId;
using graph::Operand;

// Times, as the bytes that memory moves meanwhile.
constexpr double kLaunchBytes = 0x1p20;
constexpr double kGpuInstructionBytes = 0.1;
constexpr double kCpuInstructionBytes = 0.4;

// In instructions, roughly.
double effort_of(const Instruction& instruction) {
  if (instruction.kind != Instruction::Kind::apply) return 0;
  const auto within = [&](Function first, Function last) {
    return instruction.function >= first && instruction.function <= last;
  };
  const bool transcendental = within(Function::sigmoid, Function::log) ||
                              within(Function::log1p, Function::erf) ||
                              within(Function::silu, Function::gelu_tanh_slope);
  return transcendental ? 12 : 1;
}

// `reader` with `value`, a loop of one output, computed wherever it loaded that output.
std::optional<Loop> substitute(Loop reader, const Loop& value) {
  const Operand& stored = value.writes.front();
  while (true) {
    const auto found = std::ranges::find(reader.reads, stored.buffer, &Operand::buffer);
    if (found == reader.reads.end()) break;
    const auto read = found - reader.reads.begin();
    if (!reader.expression.loads(read)) return std::nullopt;
    const Operand seen = *found;
    std::optional<AlignedLoops> both = align_loops(std::move(reader), seen, value, stored);
    if (!both) return std::nullopt;
    // The other loads of the output are not to be taken for a conflict with this write.
    constexpr auto kNowhere = std::numeric_limits<graph::BufferId>::max();
    both->guest.writes.front().buffer = both->host.reads[read].buffer = kNowhere;
    const std::optional<Loop> whole = joined(both->guest, both->host);
    if (!whole) return std::nullopt;
    std::vector kept(whole->writes.size(), true);
    kept.front() = false;
    reader = whole->keeping(kept);
  }
  return reader.fits_kernel() ? std::optional(std::move(reader)) : std::nullopt;
}

class Recomputer {
 public:
  Recomputer(graph::Graph& graph, const Device& device)
      : graph_(&graph),
        uses_(graph),
        instruction_bytes_(plans_for_gpu(device) ? kGpuInstructionBytes : kCpuInstructionBytes) {}

  void visit(NodeId id) {
    std::optional<Loop> loop = Loop::of(graph_->nodes[id]);
    for (std::size_t output = loop ? loop->writes.size() : 0; loop && output-- > 0;) {
      if (uses_.producer(loop->writes[output].buffer) != id) continue;
      std::vector kept(loop->writes.size(), false);
      kept[output] = true;
      const Loop value = loop->keeping(kept);
      if (value.is_ordered() || !may_pay(value)) continue;
      std::optional<std::vector<Offer>> losses = replace_where_it_gains(id, value);
      if (!losses) continue;
      kept.flip();
      Loop rest = loop->keeping(kept);
      const bool vanishes = rest.writes.empty();
      double saving = time_of(*loop) - time_of(rest) + (vanishes ? kLaunchBytes : 0);
      for (const Offer& loss : *losses) saving += loss.gain;
      if (saving <= 0 && !losses->empty()) continue;
      for (Offer& loss : *losses) std::move(loss.loop).put_into(graph_->nodes[loss.reader]);
      if (vanishes) {
        const NodeId first_reader = uses_.readers(value.writes.front().buffer).front();
        graph::absorb(graph_->nodes[first_reader], std::exchange(graph_->nodes[id], {}));
      } else {
        loop = rest;
        std::move(rest).put_into(graph_->nodes[id]);
      }
    }
  }

 private:
  struct Offer {
    NodeId reader = 0;
    Loop loop;
    double gain = 0;
  };

  [[nodiscard]] double time_of(const Loop& loop) const {
    double effort = 0;
    for (const Instruction& instruction : loop.expression.instructions) {
      effort += effort_of(instruction);
    }
    return loop.moved_bytes() + instruction_bytes_ * effort * static_cast<double>(loop.count());
  }

  // A quick look, which rules out most values: some reader must need few more bytes than it saves.
  [[nodiscard]] bool may_pay(const Loop& value) const {
    const Operand& stored = value.writes.front();
    const std::span readers = uses_.readers(stored.buffer);
    return std::ranges::any_of(readers, [&](NodeId id) {
      const graph::Node& reader = graph_->nodes[id];
      if (settings_of<Elementwise>(reader) == nullptr) return false;
      std::size_t added = 0;
      for (const Operand& read : value.reads) {
        if (std::ranges::count(reader.reads, read.buffer, &Operand::buffer) > 0) continue;
        added += read.moved_bytes();
      }
      return added <= 3 * stored.moved_bytes();
    });
  }

  // Whether a distant reader would keep larger temporaries alive than the value itself.
  [[nodiscard]] bool holds_more(NodeId producer, const Loop& value, NodeId reader) const {
    constexpr NodeId kFarNodes = 4;
    constexpr std::size_t kLargeBytes = std::size_t{1} << 20U;
    std::size_t held = 0;
    for (const Operand& read : value.reads) {
      const bool temporary = graph_->buffers[read.buffer].residence == graph::Residence::temporary;
      if (temporary && uses_.last_use(read.buffer) < reader) held += read.moved_bytes();
    }
    return reader - producer > kFarNodes && held > value.writes.front().moved_bytes() + kLargeBytes;
  }

  [[nodiscard]] std::optional<Offer> offer(NodeId producer, const Loop& value,
                                           NodeId reader) const {
    const auto has_changed = [&](const Operand& read) {
      return uses_.is_written(read.buffer, producer, reader);
    };
    if (std::ranges::any_of(value.reads, has_changed) || holds_more(producer, value, reader)) {
      return std::nullopt;
    }
    std::optional<Loop> before = Loop::of(graph_->nodes[reader]);
    if (!before) return std::nullopt;
    const double time_before = time_of(*before);
    std::optional<Loop> after = substitute(*std::move(before), value);
    if (!after) return std::nullopt;
    const double gain = time_before - time_of(*after);
    return Offer{.reader = reader, .loop = *std::move(after), .gain = gain};
  }

  // Returns the offers of the readers that would lose by it, unless some reader can make none.
  std::optional<std::vector<Offer>> replace_where_it_gains(NodeId producer, const Loop& value) {
    std::vector<Offer> losses;
    bool all_can = true;
    NodeId previous = producer;
    for (const NodeId reader : uses_.readers(value.writes.front().buffer)) {
      if (std::exchange(previous, reader) == reader) continue;
      std::optional<Offer> own = offer(producer, value, reader);
      all_can = all_can && own;
      if (!own) continue;
      if (own->gain > 0) {
        std::move(own->loop).put_into(graph_->nodes[reader]);
      } else if (all_can) {
        losses.push_back(*std::move(own));
      }
    }
    return all_can ? std::optional(std::move(losses)) : std::nullopt;
  }

  graph::Graph* graph_;
  // Only the values of nodes that have been visited get new readers, so this serves throughout.
  graph::Uses uses_;
  double instruction_bytes_;
};

}  // namespace

graph::Graph recompute_cheap(graph::Graph graph, const Rewriting& rewriting) {
  Recomputer recomputer(graph, rewriting.device());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) recomputer.visit(id);
  erase_emptied(graph);
  return graph::remove_dead_nodes(std::move(graph));
}

}  // namespace reprise::ops
