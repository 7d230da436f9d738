// Puts the expression of a value in place of its loads, where the step then takes less time. That
// is so if a reader has most of the expression's inputs anyway, or if the value need not be stored.

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "graph/ir/uses.h"
#include "graph/lower/passes.h"
#include "ops/fusion/loop_alignment.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

using graph::NodeId;
using graph::Operand;

// From these distances on, keeping a value alive matters at all, and is like saving it for the
// backward pass.
constexpr NodeId kFewNodes = 4;
constexpr NodeId kLongHold = 64;
constexpr std::size_t kLargeBytes = std::size_t{1} << 20U;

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
  Recomputer(graph::Graph& graph, const graph::Target& target)
      : graph_(&graph), target_(&target), uses_(graph) {}

  // What follows a sum can be computed again only from a stored result of that sum, as a norm's
  // output can from the scale of each row. Such a result has to stay then.
  void visit(NodeId id) {
    std::optional<Loop> loop = Loop::of(graph_->nodes[id]);
    if (!loop) return;
    visit_outputs(id, *loop, false);
    if (loop->expression.reduces_rows()) visit_outputs(id, *loop, true);
  }

 private:
  struct Offer {
    NodeId reader = 0;
    Loop loop;
    double gain = 0;
  };

  /// Those that would lose by computing the value.
  struct Readers {
    std::vector<Offer> offers;
    double gain = 0;
    bool all_can = true;
  };

  struct Losses {
    Readers near;
    Readers far;
    std::size_t added_bytes = 0;  ///< That the far ones would keep alive in its place.
  };

  void visit_outputs(NodeId id, Loop& loop, bool after_sums) {
    std::set<graph::BufferId> staying;
    for (std::size_t output = loop.writes.size(); output-- > 0;) {
      const graph::BufferId buffer = loop.writes[output].buffer;
      if (uses_.producer(buffer) != id || staying.contains(buffer)) continue;
      std::vector kept(loop.writes.size(), false);
      kept[output] = true;
      const Loop value = after_sums ? loop.from_other_outputs(output) : loop.keeping(kept);
      if (value.is_ordered() || !may_pay(value)) continue;
      for (const Operand& read : value.reads) staying.insert(read.buffer);
      kept.flip();
      Loop rest = loop.keeping(kept);
      if (!spares(id, value, loop, rest)) continue;
      loop = rest;
      if (rest.writes.empty()) {
        const NodeId first_reader = uses_.readers(buffer).front();
        graph::absorb(graph_->nodes[first_reader], std::exchange(graph_->nodes[id], {}));
      } else {
        std::move(rest).put_into(graph_->nodes[id]);
      }
    }
  }

  // Has readers compute `value`, and returns whether all do, so that `whole` can become `rest`.
  bool spares(NodeId id, const Loop& value, const Loop& whole, const Loop& rest) {
    const double unstored =
        time_of(whole) - time_of(rest) + (rest.writes.empty() ? target_->launch_gap_us : 0);
    return take_losses(replace_where_it_gains(id, value), value, unstored);
  }

  [[nodiscard]] double time_of(const Loop& loop) const {
    double effort = 0;
    for (const Instruction& instruction : loop.expression.instructions) {
      effort += effort_of(instruction);
    }
    return loop.moved_bytes() / target_->bytes_per_us +
           effort * static_cast<double>(loop.count()) / target_->instructions_per_us;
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

  // The bytes of the temporaries that `reader` would keep alive if it computed the value.
  [[nodiscard]] std::size_t held_longer(const Loop& value, NodeId reader) const {
    std::size_t held = 0;
    for (const Operand& read : value.reads) {
      const bool temporary = graph_->buffers[read.buffer].residence == graph::Residence::temporary;
      if (temporary && uses_.last_use(read.buffer) + kFewNodes < reader) held += read.moved_bytes();
    }
    return held;
  }

  [[nodiscard]] bool is_output(NodeId producer, const Operand& read) const {
    return uses_.producer(read.buffer) == producer;
  }

  [[nodiscard]] std::optional<Offer> offer(NodeId producer, const Loop& value,
                                           NodeId reader) const {
    const auto has_changed = [&](const Operand& read) {
      return uses_.is_written(read.buffer, producer + (is_output(producer, read) ? 1 : 0), reader);
    };
    const bool holds_more =
        held_longer(value, reader) > value.writes.front().moved_bytes() + kLargeBytes;
    if (std::ranges::any_of(value.reads, has_changed) || holds_more) {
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

  Losses replace_where_it_gains(NodeId producer, const Loop& value) {
    Losses losses;
    NodeId previous = producer;
    for (const NodeId reader : uses_.readers(value.writes.front().buffer)) {
      if (std::exchange(previous, reader) == reader) continue;
      const bool is_far = reader - producer > kLongHold || uses_.has_barrier(producer, reader);
      Readers& readers = is_far ? losses.far : losses.near;
      std::optional<Offer> own = offer(producer, value, reader);
      if (!own) {
        readers.all_can = false;
      } else if (own->gain > 0) {
        std::move(own->loop).put_into(graph_->nodes[reader]);
      } else {
        readers.gain += own->gain;
        if (is_far) losses.added_bytes = std::max(losses.added_bytes, held_longer(value, reader));
        readers.offers.push_back(*std::move(own));
      }
    }
    return losses;
  }

  // Returns whether nothing reads the value any more, which spares `unstored` microseconds. Not
  // having to keep it for far readers is worth as much as two more passes over it.
  bool take_losses(Losses losses, const Loop& value, double unstored) {
    auto& [near, far, added_bytes] = losses;
    if (!far.all_can) return false;
    const double freed_bytes =
        static_cast<double>(value.writes.front().moved_bytes()) - static_cast<double>(added_bytes);
    if (!far.offers.empty() && freed_bytes > kLargeBytes) {
      far.gain += target_->busy_us({.bytes = 2 * freed_bytes});
    }
    const bool takes_all =
        near.all_can && (unstored + near.gain + far.gain > std::max(far.gain, 0.0) ||
                         (near.offers.empty() && far.offers.empty()));
    const auto take = [&](Readers& readers) {
      for (Offer& loss : readers.offers) std::move(loss.loop).put_into(graph_->nodes[loss.reader]);
    };
    if (takes_all) take(near);
    if (takes_all || far.gain > 0) take(far);
    return takes_all;
  }

  graph::Graph* graph_;
  const graph::Target* target_;
  // Only the values of nodes that have been visited get new readers, so this serves throughout.
  graph::Uses uses_;
};

}  // namespace

graph::Graph recompute_cheap(graph::Graph graph, const Rewriting& rewriting) {
  Recomputer recomputer(graph, rewriting.target());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) recomputer.visit(id);
  erase_emptied(graph);
  return graph::remove_dead_nodes(std::move(graph));
}

}  // namespace reprise::ops
