#include "ops/optimizer/gradient_processor.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <limits>

namespace reprise::ops {
namespace {

constexpr double kLargest = std::numeric_limits<float>::max();
/// The reciprocal of a smaller scale would overflow.
constexpr double kLeastScale = std::numeric_limits<float>::min();
/// PyTorch's, in the denominator of the clipping factor.
constexpr double kNormEpsilon = 1e-6;

Value choose(Value condition, Value a, Value b) {
  return compute(Function::select, condition, a, b);
}

// Both are false for NaN.
Value at_most(Value x, double bound) {
  return compute(Function::less_equal, x, x.formula->real(bound));
}

Value at_least(Value x, double bound) {
  return compute(Function::less_equal, x.formula->real(bound), x);
}

void check(const Call& call, const StepOptions& options) {
  const auto require = [&](bool holds, std::string_view rule, double value) {
    if (!holds) call.reject(fmt::format("{}, not {}", rule, value));
  };
  require(options.accumulation_steps >= 1, "accumulation_steps must be at least 1",
          options.accumulation_steps);
  if (options.clip_norm) {
    require(*options.clip_norm > 0, "clip_norm must be positive", *options.clip_norm);
  }
  if (!options.loss_scaling) return;
  const auto& [scale, growth, backoff, interval] = *options.loss_scaling;
  require(scale >= kLeastScale && scale <= kLargest, "initial_scale must be a positive float32",
          scale);
  require(growth >= 1 && growth <= kLargest, "growth_factor must be finite and at least 1", growth);
  require(backoff > 0 && backoff <= 1, "backoff_factor must be above 0 and at most 1", backoff);
  require(interval >= 1, "growth_interval must be at least 1", interval);
}

}  // namespace

GradientProcessor::GradientProcessor(const Call& call, const StepOptions& options,
                                     const Replicas& replicas, Ledger& ledger)
    : replicas_(&replicas),
      accumulation_steps_(options.accumulation_steps),
      clip_norm_(options.clip_norm),
      scaling_(options.loss_scaling) {
  check(call, options);
  if (accumulation_steps_ > 1) {
    sums_ = ledger.add_for_each_parameter("gradient_sum");
    calls_ = ledger.add_scalar("accumulated_steps", DType::int64);
    summed_ranks_ = ledger.add_scalar(kSummedRanks);
    summed_ranks_.upload(std::array{static_cast<float>(replicas.count())}, {}, call.label().where);
  }
  if (clip_norm_ || scaling_) norm_ = ledger.add_scalar("gradient_norm");
  if (scaling_) {
    scale_ = ledger.add_scalar("loss_scale");
    scale_.upload(std::array{static_cast<float>(scaling_->initial_scale)}, {}, call.label().where);
    streak_ = ledger.add_scalar("steps_at_scale", DType::int64);
  }
}

std::vector<Tensor> GradientProcessor::state() const {
  std::vector<Tensor> state = sums_;
  for (const Tensor& scalar : {calls_, summed_ranks_, norm_, scale_, streak_}) {
    if (scalar.defined()) state.push_back(scalar);
  }
  return state;
}

ProcessedGradients GradientProcessor::pass(std::string_view name,
                                           const std::vector<Tensor>& parameters,
                                           const Gradients& gradients, SourceLine where) const {
  ProcessedGradients processed{.gradients = sums_.empty() ? gradients.values : sums_,
                               .skips = gradients.fault};
  const int ranks = replicas_->count();
  if (!may_skip() && !clip_norm_ && ranks == 1) return processed;
  if (!sums_.empty()) accumulate(parameters, gradients, where);

  const Scope scope(name, Phase::update);
  const Call call("decide", parameters.front().device(), where);
  Formula formula;
  Assignments assignments;
  const Value due = count_call(equal(formula.read(gradients.fault), formula.real(0)), assignments);
  const Value scale = scaling_ ? formula.read(scale_) : formula.real(1);
  Value multiplier = formula.real(1.0 / accumulation_steps_ / ranks) / scale;
  Value applies = due;
  if (norm_.defined()) {
    const Tensor raw =
        replicas_->norm(Call("gradient_norm", call.device(), where), processed.gradients);
    const Value norm = formula.read(raw) * multiplier;
    assignments.push_back({norm_, choose(due, norm, formula.read(norm_))});
    if (clip_norm_ && *clip_norm_ <= kLargest) {
      const Value factor = formula.real(*clip_norm_) / (norm + kNormEpsilon);
      multiplier = choose(at_least(factor, 1), multiplier, multiplier * factor);
    }
    if (scaling_) {
      const Value finite = at_most(norm, kLargest);
      applies = due * finite;
      adjust_scale(scale, due, finite, assignments);
    }
  }
  processed.multiplier = call.allocate(Layout::dense({}), kStateTag);
  assignments.push_back({processed.multiplier, multiplier});
  if (may_skip()) {
    processed.skips = call.allocate(Layout::dense({}), kStateTag);
    assignments.push_back({processed.skips, 1 - applies});
  }
  formula.assign(call, assignments);
  return processed;
}

// The first call replaces the sum, so nothing has to clear it, and no NaN outlives its update.
void GradientProcessor::accumulate(const std::vector<Tensor>& parameters,
                                   const Gradients& gradients, SourceLine where) const {
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    if (sums_[i].layout().element_count() == 0) continue;
    Formula formula;
    const Value gradient = formula.read(gradients.values[i]);
    const Value started = compute(Function::to_real, formula.read(calls_));
    const Value before = formula.read(sums_[i]);
    const Value carried = before * (formula.real(replicas_->count()) / formula.read(summed_ranks_));
    const Value sum = choose(formula.read(gradients.fault), before,
                             choose(started, carried + gradient, gradient));
    const Scope scope(runtime::name_of(parameters[i]), Phase::update);
    formula.assign(Call("accumulate", calls_.device(), where), {{sums_[i], sum}});
  }
}

Value GradientProcessor::count_call(Value counts, Assignments& assignments) const {
  if (!calls_.defined()) return counts;
  Formula& formula = *counts.formula;
  assignments.push_back({summed_ranks_, choose(counts, formula.real(replicas_->count()),
                                               formula.read(summed_ranks_))});
  const Value calls = formula.read(calls_) + compute(Function::to_integer, counts);
  const Value due = counts * at_least(compute(Function::to_real, calls), accumulation_steps_);
  assignments.push_back({calls_, calls * compute(Function::to_integer, 1 - due)});
  return due;
}

void GradientProcessor::adjust_scale(Value scale, Value due, Value finite,
                                     Assignments& assignments) const {
  const LossScaling rule = scaling_.value_or(LossScaling{});
  const Value streak = scale.formula->read(streak_) + compute(Function::to_integer, due);
  const Value grows = at_least(compute(Function::to_real, streak), rule.growth_interval);
  const Value larger = rule.growth_factor * scale;
  const Value smaller = rule.backoff_factor * scale;
  const Value next = choose(finite, choose(grows * at_most(larger, kLargest), larger, scale),
                            choose(at_least(smaller, kLeastScale), smaller, scale));
  const Value restarts = due * choose(finite, grows, due);
  assignments.push_back({scale_, choose(due, next, scale)});
  assignments.push_back({streak_, streak * compute(Function::to_integer, 1 - restarts)});
}

}  // namespace reprise::ops
