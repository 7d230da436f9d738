#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ops/fusion/strides.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"

namespace reprise::ops {
namespace {

// A source that lives so many ops longer costs little.
constexpr std::size_t kFewOps = 32;

bool is_copy(const ir::Graph& graph, const ir::Op& op) {
  return is_conversion(op) && op.inputs[0].layout.dtype == op.outputs[0].layout.dtype &&
         graph.is_private(op.outputs[0].value) && graph.definition(op.outputs[0].value);
}

class Forwarder {
 public:
  Forwarder(ir::Graph& graph, const Rewriting& rewriting)
      : graph_(&graph),
        rewriting_(&rewriting),
        last_uses_(graph.value_count()),
        copied_bytes_(graph.value_count()) {
    for (std::size_t place = 0; const OpId id : graph.ops_in_order()) {
      ++place;
      const ir::Op& op = graph.op(id);
      for (const View& input : op.inputs) last_uses_[input.value] = place;
      if (is_copy(graph, op)) {
        copied_bytes_[op.inputs[0].value] += graph.value(op.outputs[0]).bytes();
      }
    }
  }

  void visit(OpId id) {
    const ir::Op& copy = graph_->op(id);
    if (!is_copy(*graph_, copy) || holds_more(copy)) return;
    const std::vector<OpId> users = distinct_users(graph_->value(copy.outputs[0]));
    std::vector<std::vector<View>> changed;
    for (const OpId user : users) {
      std::optional<std::vector<View>> inputs = inputs_without(copy, user);
      if (!inputs) return;
      changed.push_back(*std::move(inputs));
    }
    std::size_t& last_use = last_uses_[copy.inputs[0].value];
    last_use = std::max(last_use, last_uses_[copy.outputs[0].value]);
    for (std::size_t i = 0; i < users.size(); ++i) {
      for (std::size_t input = 0; input < changed[i].size(); ++input) {
        if (changed[i][input] != graph_->op(users[i]).inputs[input]) {
          graph_->set_input(users[i], input, changed[i][input]);
        }
      }
    }
    graph_->erase_if_unused(id, users.empty() ? ir::kNone : users.front());
  }

 private:
  // Whether a small part would keep a large source alive for long.
  [[nodiscard]] bool holds_more(const ir::Op& copy) const {
    const ir::ValueId source = copy.inputs[0].value;
    const std::size_t end = last_uses_[copy.outputs[0].value];
    const std::size_t copied =
        std::max(copied_bytes_[source], graph_->value(copy.outputs[0]).bytes());
    return !graph_->value(source).external && end > last_uses_[source] + kFewOps &&
           2 * copied < graph_->value(source).bytes();
  }

  [[nodiscard]] std::optional<std::vector<View>> inputs_without(const ir::Op& copy, OpId id) const {
    const ir::Op& user = graph_->op(id);
    if (!graph_->lasts_past(copy.inputs[0].value, id) || !user.is_pure()) return std::nullopt;
    std::vector<View> inputs = user.inputs;
    Signature signature;
    bool is_alike = true;
    for (View& input : inputs) {
      if (input.value == copy.outputs[0].value) {
        const std::optional<View> moved = input_for(copy, 0, input);
        if (!moved || !is_as_aligned(input.layout, misalignment(input), moved->layout,
                                     misalignment(*moved))) {
          return std::nullopt;
        }
        is_alike = is_alike && input.layout == moved->layout &&
                   misalignment(input) == misalignment(*moved);
        input = *moved;
      }
      signature.inputs.push_back(input.layout);
      signature.aligned = signature.aligned && misalignment(input) == 0;
    }
    for (const View& output : user.outputs) signature.outputs.push_back(output.layout);
    const bool takes = is_alike || op_of(user).takes(rewriting_->device(), signature);
    return takes ? std::optional(std::move(inputs)) : std::nullopt;
  }

  [[nodiscard]] std::size_t misalignment(const View& view) const {
    return (rewriting_->misalignment(graph_->value(view)) + view.offset_bytes) %
           runtime::kOperandAlignment;
  }

  ir::Graph* graph_;
  const Rewriting* rewriting_;
  std::vector<std::size_t> last_uses_;     // For each value, as a count of ops.
  std::vector<std::size_t> copied_bytes_;  // For each value, by all its copies.
};

}  // namespace

void forward_copies(ir::Graph& graph, const Rewriting& rewriting) {
  Forwarder forwarder(graph, rewriting);
  for (OpId id = graph.first(); id != ir::kNone; id = graph.after(id)) forwarder.visit(id);
}

}  // namespace reprise::ops
