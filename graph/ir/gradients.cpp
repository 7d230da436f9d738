#include "graph/ir/gradients.h"

#include <algorithm>

namespace reprise::graph {
namespace {

bool any_marked(const std::vector<ValueId>& values, const std::vector<bool>& marks) {
  return std::ranges::any_of(values, [&](ValueId value) { return marks[value]; });
}

}  // namespace

std::vector<PullBack> plan_backward(const Tape& tape, ValueId loss,
                                    std::span<const ValueId> targets) {
  std::vector<bool> from_target(tape.value_count);
  for (const ValueId target : targets) from_target[target] = true;
  for (const TapeStep& step : tape.steps) {
    if (!any_marked(step.inputs, from_target)) continue;
    for (const ValueId output : step.outputs) from_target[output] = true;
  }

  std::vector<bool> to_loss(tape.value_count);
  to_loss[loss] = true;
  std::vector<PullBack> backward;
  for (std::size_t index = tape.steps.size(); index-- > 0;) {
    const TapeStep& step = tape.steps[index];
    if (!any_marked(step.outputs, to_loss) || !any_marked(step.inputs, from_target)) continue;
    PullBack& pull_back = backward.emplace_back(PullBack{.step = index});
    for (const ValueId input : step.inputs) {
      pull_back.wanted.push_back(from_target[input]);
      to_loss[input] = true;
    }
  }
  return backward;
}

}  // namespace reprise::graph
