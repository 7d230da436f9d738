#include "reprise/gradients.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/element.h"
#include "graph/gradients.h"
#include "reprise/autocast.h"
#include "reprise/error.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"
#include "runtime/history.h"
#include "runtime/issue.h"
#include "runtime/recording.h"
#include "runtime/storage.h"

namespace reprise {
namespace {

using runtime::Lineage;
using runtime::Origin;

// Everything behind a loss, as a tape.
class History {
 public:
  History(const runtime::Call& call, const Lineage& loss) {
    collect(call, loss);
    std::ranges::sort(origins_, {}, [](const auto& origin) { return origin->sequence; });
    tape_.value_count = kConstant + 1;
    for (const auto& origin : origins_) {
      graph::TapeStep& step = tape_.steps.emplace_back();
      for (const Lineage& source : origin->sources) step.inputs.push_back(value_of(source));
      first_values_[origin.get()] = static_cast<graph::ValueId>(tape_.value_count);
      // A leaf saves no output, and has one.
      while (step.outputs.size() < std::max<std::size_t>(origin->outputs.size(), 1)) {
        step.outputs.push_back(static_cast<graph::ValueId>(tape_.value_count++));
      }
    }
  }

  // All that is untracked, or not behind the loss, is this one value.
  static constexpr graph::ValueId kConstant = 0;

  [[nodiscard]] const graph::Tape& tape() const { return tape_; }
  [[nodiscard]] Origin& origin(std::size_t step) const { return *origins_[step]; }

  [[nodiscard]] graph::ValueId value_of(const Lineage& lineage) const {
    const auto found = first_values_.find(lineage.origin.get());
    return found == first_values_.end() ? kConstant : found->second + lineage.output;
  }

 private:
  void collect(const runtime::Call& call, const Lineage& loss) {
    const auto visit = [this](const Lineage& lineage) {
      if (lineage.origin && first_values_.emplace(lineage.origin.get(), kConstant).second) {
        origins_.push_back(lineage.origin);
      }
    };
    visit(loss);
    for (std::size_t next = 0; next < origins_.size(); ++next) {  // NOLINT(*-loop-convert): grows.
      const Origin& origin = *origins_[next];
      check_passable(call, origin);
      std::ranges::for_each(origin.sources, visit);
    }
  }

  static void check_passable(const runtime::Call& call, const Origin& origin) {
    if (origin.state == Origin::State::barrier) {
      call.reject(
          fmt::format("the loss depends on a value from {}, which gradients cannot pass; wrap the "
                      "tensor in stop_gradient if it is meant to be a constant",
                      describe(origin.kind, origin.label)));
    }
    if (origin.state == Origin::State::released) {
      call.reject(fmt::format(
          "an earlier call released the history of {}; set keep_history in that call, or use "
          "stop_gradient on a value that is carried from step to step",
          describe(origin.kind, origin.label)));
    }
  }

  std::vector<std::shared_ptr<Origin>> origins_;
  std::unordered_map<const Origin*, graph::ValueId> first_values_;
  graph::Tape tape_;
};

std::vector<Tensor> restore_all(const std::vector<Origin::Saved>& saved) {
  std::vector<Tensor> tensors(saved.size());
  std::ranges::transform(saved, tensors.begin(), runtime::restore);
  return tensors;
}

void check_rule(const runtime::Call& call, const Origin& origin) {
  if (!origin.rule) call.reject(describe(origin.kind, origin.label) + " has no gradient");
  if (runtime::Recording::current() == nullptr || origin.is_view) return;
  // Replays would go on using its first value while an optimizer changed its operands.
  if (runtime::TensorAccess::storage(origin.outputs.front().tensor)->has_memory()) {
    call.reject(fmt::format(
        "{} ran before the step was recorded, so no replay would compute it again: move it into "
        "the body, or wrap its result in stop_gradient",
        describe(origin.kind, origin.label)));
  }
}

// Issues the ops of one gradient rule, and adds what they give to `sums`, which is by value.
void apply_rule(const Origin& origin, const graph::TapeStep& step, const std::vector<bool>& wanted,
                std::vector<Tensor>& sums) {
  std::vector<Tensor> output_gradients;
  output_gradients.reserve(step.outputs.size());
  for (const graph::ValueId output : step.outputs) output_gradients.push_back(sums[output]);
  const std::vector<Tensor> inputs = restore_all(origin.inputs);
  const SourceLine where = origin.label.where;

  const BackwardScope scope(origin.label);
  const std::vector<Tensor> parts = origin.rule({.inputs = inputs,
                                                 .outputs = restore_all(origin.outputs),
                                                 .output_gradients = output_gradients,
                                                 .wanted = wanted,
                                                 .where = where});
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!wanted[index]) continue;
    if (index >= parts.size() || !parts[index].defined() ||
        parts[index].shape() != inputs[index].shape()) {
      throw InternalError(fmt::format("{} gave no gradient of {} for operand {}",
                                      describe(origin.kind, origin.label),
                                      to_string(inputs[index].layout()), index));
    }
    const DType dtype = inputs[index].dtype();
    const Tensor part =
        parts[index].dtype() == dtype ? parts[index] : cast(parts[index], dtype, where);
    Tensor& sum = sums[step.inputs[index]];
    sum = sum.defined() ? Term(sum, where) + Term(part, where) : part;
  }
}

std::vector<graph::ValueId> target_values(const runtime::Call& call, const History& history,
                                          const std::vector<Tensor>& targets) {
  std::vector<graph::ValueId> values;
  for (const Tensor& target : targets) {
    const Lineage lineage = runtime::lineage_of(target);
    values.push_back(history.value_of(lineage));
    if (values.back() != History::kConstant) continue;
    call.reject(fmt::format("target {}, {}, {}", values.size() - 1,
                            describe("tensor", runtime::TensorAccess::storage(target)->label()),
                            lineage.origin ? "has no effect on the loss"
                                           : "is not tracked: pass it to track_gradient first"));
  }
  return values;
}

// `seed` gives the gradient for `result`, once nothing stands in the way.
std::vector<Tensor> run_backward(const runtime::Call& call, const Tensor& result,
                                 const std::function<Tensor()>& seed,
                                 const std::vector<Tensor>& targets,
                                 const GradientOptions& options) {
  if (targets.empty()) return {};
  const Lineage root = runtime::lineage_of(result);
  const History history(call, root);
  const std::vector<graph::ValueId> values = target_values(call, history, targets);
  const std::vector<graph::PullBack> backward =
      graph::plan_backward(history.tape(), history.value_of(root), values);
  for (const graph::PullBack& turn : backward) check_rule(call, history.origin(turn.step));

  // Backward ops run in the dtypes of their forward ops.
  const Autocast no_policy(DType::float32);
  std::vector<Tensor> sums(history.tape().value_count);
  sums[history.value_of(root)] = seed();
  const std::unordered_set<graph::ValueId> is_target(values.begin(), values.end());
  for (const graph::PullBack& turn : backward) {
    const graph::TapeStep& step = history.tape().steps[turn.step];
    Origin& origin = history.origin(turn.step);
    apply_rule(origin, step, turn.wanted, sums);
    // Eager work frees each activation and gradient as soon as it has served.
    if (!options.keep_history && !origin.is_view) origin.release();
    for (const graph::ValueId output : step.outputs) {
      if (!is_target.contains(output)) sums[output] = {};
    }
  }
  std::vector<Tensor> found(values.size());
  std::ranges::transform(values, found.begin(), [&](graph::ValueId value) { return sums[value]; });
  return found;
}

// Rules may return a broadcast view, or one tensor for two operands. Users may write to a gradient.
std::vector<Tensor> separate(const std::vector<Tensor>& sums, SourceLine where) {
  const Scope scope("gradient", Phase::backward);
  std::unordered_set<const runtime::Storage*> taken;
  std::vector<Tensor> results;
  for (const Tensor& sum : sums) {
    const Tensor dense = contiguous(sum, where);
    const bool own = taken.insert(runtime::TensorAccess::storage(dense).get()).second;
    results.push_back(own ? dense : clone(dense, where));
  }
  return results;
}

}  // namespace

Tensor track_gradient(const Tensor& tensor, SourceLine where) {
  const runtime::Call call("track_gradient", {tensor}, where);
  if (!is_floating(tensor.dtype())) {
    call.reject(fmt::format("{} has no gradients", to_string(tensor.dtype())));
  }
  return runtime::as_leaf(tensor, call.label());
}

Tensor stop_gradient(const Tensor& tensor) {
  return runtime::without_history(tensor);
}

std::vector<Tensor> gradients(const Tensor& loss, const std::vector<Tensor>& targets,
                              const GradientOptions& options, SourceLine where) {
  std::vector<Tensor> operands{loss};
  operands.insert(operands.end(), targets.begin(), targets.end());
  const runtime::Call call("gradients", operands, where);
  if (loss.layout().element_count() != 1 || !is_floating(loss.dtype())) {
    call.reject(
        fmt::format("the loss must be one floating element, not {}", to_string(loss.layout())));
  }
  const auto one = [&] {
    const Scope scope("loss_gradient", Phase::backward);
    return full(call.device(), loss.shape(), 1, loss.dtype(), where);
  };
  return separate(run_backward(call, loss, one, targets, options), where);
}

std::vector<Tensor> pull_back(const Tensor& result, const Tensor& result_gradient,
                              const std::vector<Tensor>& targets, const GradientOptions& options,
                              SourceLine where) {
  std::vector<Tensor> operands{result, result_gradient};
  operands.insert(operands.end(), targets.begin(), targets.end());
  const runtime::Call call("pull_back", operands, where);
  if (result_gradient.shape() != result.shape() || result_gradient.dtype() != result.dtype()) {
    call.reject(fmt::format("the gradient of {} cannot be {}", to_string(result.layout()),
                            to_string(result_gradient.layout())));
  }
  return run_backward(
      call, result, [&] { return stop_gradient(result_gradient); }, targets, options);
}

}  // namespace reprise
