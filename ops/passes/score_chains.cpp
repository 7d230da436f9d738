#include "ops/passes/score_chains.h"

#include <algorithm>
#include <cmath>

namespace reprise::ops {
namespace {

std::optional<double> number_of(const std::optional<Trace>& trace) {
  return trace ? trace->number() : std::nullopt;
}

// A step whose one argument leads on. A factor comes with no `MaskStep`.
struct Link {
  Trace next;
  double factor = 1;
  std::optional<MaskStep> step;
};

std::vector<Link> links_of(const Trace& trace) {
  std::vector<Link> links;
  const int first = trace.is(Function::select) ? 1 : 0;
  if (first == 0 && !trace.is(Function::add) && !trace.is(Function::multiply) &&
      !trace.is(Function::divide)) {
    return links;
  }
  for (const int side : {0, 1}) {
    const std::optional<Trace> next = trace.argument(first + side);
    const std::optional<Trace> other = trace.argument(first + 1 - side);
    const std::optional<double> number = number_of(other);
    if (!next || !other) continue;
    if (trace.is(Function::add) && other->stored()) {
      links.push_back({.next = *next, .step = MaskStep{*other->stored()}});
    } else if (number &&
               (trace.is(Function::multiply) || (trace.is(Function::divide) && side == 0))) {
      links.push_back(
          {.next = *next, .factor = trace.is(Function::divide) ? 1 / *number : *number});
    } else if (const std::optional<Trace> truth = trace.argument(0);
               number && first == 1 && truth && truth->is(Function::truth_to_real)) {
      const std::optional<Trace> condition = truth->argument(0);
      if (condition && condition->stored()) {
        links.push_back({.next = *next, .step = MaskStep{*condition->stored(), number, side == 1}});
      }
    }
  }
  return links;
}

}  // namespace

std::optional<Chain> find_chain(const ir::Graph& graph, const Trace& trace,
                                const std::function<bool(OpId)>& is_start, std::size_t depth) {
  std::optional<Chain> chain;
  if (const std::optional<View> leaf = trace.leaf()) {
    const std::optional<OpId> producer = graph.definition(leaf->value);
    if (producer && is_start(*producer) && leaf->layout.is_dense() && graph.covers(*leaf)) {
      chain = {.start = *leaf};
    }
  }
  for (const Link& link : depth < kMostSteps ? links_of(trace) : std::vector<Link>()) {
    chain = find_chain(graph, link.next, is_start, depth + 1);
    if (!chain) continue;
    // A factor would scale the steps before it too, which leaves only zero and -inf as they are.
    const auto is_unscaled = [](const MaskStep& step) {
      return step.fill && (*step.fill == 0 || std::isinf(*step.fill));
    };
    if (link.factor <= 0 || (link.factor != 1 && !std::ranges::all_of(chain->steps, is_unscaled))) {
      return std::nullopt;
    }
    chain->scale *= link.factor;
    if (link.step) chain->steps.push_back(*link.step);
    break;
  }
  if (chain) chain->ops.insert(trace.ops().begin(), trace.ops().end());
  return chain;
}

}  // namespace reprise::ops
