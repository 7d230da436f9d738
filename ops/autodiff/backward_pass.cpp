#include "ops/autodiff/backward_pass.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/strides.h"
#include "device/device_state.h"
#include "ops/autodiff/gradient_sum.h"
#include "ops/autodiff/history_tape.h"
#include "record/recording.h"
#include "reprise/autocast.h"
#include "reprise/error.h"
#include "reprise/ops/elementwise.h"
#include "tensor/view_base.h"

namespace reprise::ops {
namespace {

using graph::ValueId;
using runtime::Call;
using runtime::Lineage;
using runtime::Origin;
using runtime::Scaling;
using Form = Origin::Form;

constexpr std::string_view kGradientOf = "the gradient of";

// The rule of a lone slice writes each element once, and so does better than a new buffer. In a
// step so do those of a few, whose sum fuses, but has another order than eager work gives it.
int most_lone_slices(const Origin& slice) {
  constexpr int kFew = 3;
  const bool keeps_bits = slice.outputs.front().tensor.device().impl().deterministic();
  return runtime::is_recording() && !keeps_bits ? kFew : 1;
}

void check_rule(const Call& call, const Origin& origin) {
  if (origin.kind == kGradientOf) {
    call.reject(fmt::format(
        "{} has no gradient itself: those pass only elementwise ops, matmuls, reductions, views, "
        "softmax and convolutions, so write it in those",
        describe(origin.kind, origin.label)));
  }
  const bool needs_rule = origin.form == Form::op || origin.form == Form::view;
  if (needs_rule && !origin.rule.function) {
    call.reject(describe(origin.kind, origin.label) + " has no gradient");
  }
  // Replays would go on using its first value while an optimizer changed its operands.
  if (runtime::Recording::current() != nullptr && !origin.is_view() && !origin.recorded) {
    call.reject(fmt::format(
        "{} ran before the step was recorded, so no replay would compute it again: move it into "
        "the body, or wrap its result in stop_gradient",
        describe(origin.kind, origin.label)));
  }
}

// Gives `parts`, which the rule of `origin` made from constants, a history that cannot be passed.
void bar_second_order(const std::shared_ptr<Origin>& origin, std::span<const Tensor> given,
                      std::span<Tensor> parts) {
  const auto barred = std::make_shared<Origin>(Origin::State::applied, kGradientOf, origin->label);
  barred->sources = origin->sources;
  for (const Tensor& gradient : given) {
    if (gradient.defined()) barred->sources.push_back(runtime::lineage_of(gradient));
  }
  for (Tensor& part : parts) {
    if (!part.defined()) continue;
    part = runtime::without_history(part);
    runtime::set_lineage(part, {.origin = barred});
  }
}

class BackwardPass {
 public:
  BackwardPass(const HistoryTape& history, std::span<const ValueId> targets, bool keep_history)
      : history_(&history),
        keep_history_(keep_history),
        turns_(graph::plan_backward(history.tape(), history.root(), targets)),
        values_(history.tape().value_count) {
    for (const ValueId target : targets) values_[target].is_target = true;
    find_bases();
  }

  void check(const Call& call) const {
    for (const graph::PullBack& turn : turns_) check_rule(call, *history_->origin(turn.step));
  }

  void run(const Tensor& seed) {
    if (history_->root() == HistoryTape::kConstant) return;
    values_[history_->root()].sum.add(seed, {});
    values_[history_->root()].scaling = Scaling{};
    for (const graph::PullBack& turn : turns_) {
      const graph::TapeStep& step = history_->tape().steps[turn.step];
      const std::shared_ptr<Origin>& origin = history_->origin(turn.step);
      const auto has_gradient = [&](ValueId output) {
        return values_[output].sum.value().defined();
      };
      // The slices of a view may all have gone straight to its base.
      if (std::ranges::none_of(step.outputs, has_gradient)) continue;
      take_turn(origin, step, turn.wanted);
      // Eager work frees each activation and gradient as soon as it has served.
      if (!keep_history_ && !origin->is_view()) origin->release();
      for (const ValueId output : step.outputs) {
        if (!values_[output].is_target) values_[output].sum = {};
      }
    }
  }

  [[nodiscard]] FoundGradient gradient_of(ValueId target) const {
    const Value& value = values_[target];
    return {value.sum.value(), value.scaling.value_or(Scaling{.extent = Scaling::Extent::unknown})};
  }

 private:
  struct Value {
    GradientSum sum;
    std::optional<Scaling> scaling;
    bool is_target = false;
    /// Of a view: the nearest value behind it that is a target or no view, and that one's tensor.
    ValueId base = HistoryTape::kConstant;
    const Tensor* base_tensor = nullptr;
    /// How many slices have it for their base.
    int slices = 0;
  };

  static bool is_slice(const Origin& origin) {
    const auto count = [](const auto& saved) {
      return saved.front().tensor.layout().element_count();
    };
    return origin.form == Form::region ||
           (origin.form == Form::view && origin.outputs.size() == 1 &&
            count(origin.outputs) < count(origin.inputs));
  }

  void find_bases() {
    for (std::size_t turn = turns_.size(); turn-- > 0;) {
      const Origin& origin = *history_->origin(turns_[turn].step);
      if (!origin.is_view()) continue;
      const graph::TapeStep& step = history_->tape().steps[turns_[turn].step];
      const Value& input = values_[step.inputs.front()];
      const bool is_base = input.is_target || input.base_tensor == nullptr;
      const ValueId base = is_base ? step.inputs.front() : input.base;
      const Tensor* const tensor = is_base ? &origin.inputs.front().tensor : input.base_tensor;
      for (const ValueId output : step.outputs) {
        values_[output].base = base;
        values_[output].base_tensor = tensor;
      }
      if (is_slice(origin)) ++values_[base].slices;
    }
  }

  void take_turn(const std::shared_ptr<Origin>& origin, const graph::TapeStep& step,
                 const std::vector<bool>& wanted) {
    const BackwardScope scope(origin->label);
    const SourceLine where = origin->label.where;
    const Scaling scaling = scaling_behind(*origin, step);
    Value& output = values_[step.outputs.front()];
    if (is_slice(*origin) && has_distinct_elements(output.base_tensor->layout()) &&
        (origin->form == Form::region || values_[output.base].slices > most_lone_slices(*origin) ||
         values_[output.base].sum.has_own_buffer())) {
      reach(output.base, scaling)
          .add_at(*output.base_tensor, origin->outputs.front().tensor, output.sum.value(), where);
      return;
    }
    std::vector<Tensor> parts;
    if (origin->form == Form::write) {
      GradientSum rest = output.is_target ? output.sum.shared() : std::move(output.sum);
      parts = {{},
               rest.take(origin->outputs[0].tensor, origin->outputs[1].tensor, wanted[0], where)};
      if (wanted[0]) reach(step.inputs[0], scaling).add(std::move(rest), where);
    } else {
      parts = apply_rule(origin, step, wanted);
    }
    for (std::size_t index = origin->form == Form::write ? 1 : 0; index < wanted.size(); ++index) {
      if (!wanted[index]) continue;
      const Layout& layout = origin->inputs[index].tensor.layout();
      if (index >= parts.size() || !parts[index].defined() ||
          parts[index].shape() != layout.shape) {
        throw InternalError(fmt::format("{} gave no gradient of {} for operand {}",
                                        describe(origin->kind, origin->label), to_string(layout),
                                        index));
      }
      const Tensor& part = parts[index];
      reach(step.inputs[index], scaling)
          .add(part.dtype() == layout.dtype ? part : cast(part, layout.dtype, where), where);
    }
  }

  [[nodiscard]] std::vector<Tensor> apply_rule(const std::shared_ptr<Origin>& origin,
                                               const graph::TapeStep& step,
                                               const std::vector<bool>& wanted) const {
    const bool tracks = keep_history_ && origin->rule.differentiable;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Tensor> given;
    inputs.reserve(origin->inputs.size());
    for (std::size_t index = 0; index < origin->inputs.size(); ++index) {
      inputs.push_back(origin->inputs[index].restore(tracks ? origin->sources[index] : Lineage{}));
    }
    for (std::uint32_t index = 0; index < origin->outputs.size(); ++index) {
      outputs.push_back(
          origin->outputs[index].restore({.origin = tracks ? origin : nullptr, .output = index}));
      given.push_back(values_[step.outputs[index]].sum.value());
    }
    std::vector<Tensor> gradients = given;
    if (!tracks) std::ranges::transform(given, gradients.begin(), runtime::without_history);
    std::vector<Tensor> parts = origin->rule.function({.inputs = inputs,
                                                       .outputs = outputs,
                                                       .output_gradients = gradients,
                                                       .wanted = wanted,
                                                       .where = origin->label.where});
    if (keep_history_ && !tracks) bar_second_order(origin, given, parts);
    return parts;
  }

  // That of the gradients which the rule of `origin` gives.
  [[nodiscard]] Scaling scaling_behind(const Origin& origin, const graph::TapeStep& step) const {
    std::optional<Scaling> joint;
    for (const ValueId output : step.outputs) {
      if (const auto& own = values_[output].scaling) joint = joint.value_or(*own).plus(*own);
    }
    return joint.value_or(Scaling{}).times(origin.scaling);
  }

  // The sum of `input`, for a part that is scaled so.
  GradientSum& reach(ValueId input, const Scaling& scaling) {
    Value& value = values_[input];
    value.scaling = value.scaling.value_or(scaling).plus(scaling);
    return value.sum;
  }

  const HistoryTape* history_;
  bool keep_history_;
  std::vector<graph::PullBack> turns_;
  std::vector<Value> values_;
};

}  // namespace

std::vector<FoundGradient> run_backward(const Call& call, const Tensor& result,
                                        const std::function<Tensor()>& seed,
                                        std::span<const Tensor> targets,
                                        const GradientOptions& options) {
  const HistoryTape history(call, runtime::lineage_of(result));
  const std::vector<ValueId> values = history.find_targets(call, targets, options.allow_unused);
  std::vector<ValueId> reached = values;
  std::erase(reached, HistoryTape::kConstant);
  BackwardPass pass(history, reached, options.keep_history);
  pass.check(call);

  // Backward ops run in the dtypes of their forward ops.
  const Autocast no_policy(DType::float32);
  pass.run(seed());
  std::vector<FoundGradient> found;
  for (std::size_t index = 0; index < targets.size(); ++index) {
    Tensor& gradient = found.emplace_back(pass.gradient_of(values[index])).value;
    if (gradient.defined()) continue;
    const Scope scope("gradient", Phase::backward);
    gradient =
        full(call.device(), targets[index].shape(), 0, targets[index].dtype(), call.label().where);
  }
  return found;
}

}  // namespace reprise::ops
