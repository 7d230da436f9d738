#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "ops/elementwise/formula.h"
#include "ops/optimizer/setup.h"
#include "reprise/optimizers.h"

namespace reprise {
namespace {

using ops::Call;
using ops::Formula;
using ops::Function;
using ops::Value;

constexpr std::string_view kName = "adamw";

void require_beta(const Call& call, std::string_view option, double value) {
  if (std::isnan(value) || value < 0 || value >= 1) {
    call.reject(fmt::format("{} must be at least 0 and below 1, not {}", option, value));
  }
}

// 1 - beta^steps. Taking the power in float32 would leave only four digits of 1 - 0.999.
Value bias_correction(double beta, Value steps) {
  return -compute(Function::expm1, std::log(beta) * steps);
}

/// The scalars that the updates of one step share.
struct Factors {
  Tensor decay;
  Tensor step_size;
  Tensor deviation_correction;
};

Factors count_step(const AdamWOptions& options, const Tensor& rate, const Tensor& step_count,
                   SourceLine where) {
  const Scope scope(kName, Phase::update);
  const Call call("count_step", rate.device(), where);
  const auto scalar = [&] { return call.allocate(Layout::dense({}), ops::kStateTag); };
  Factors factors{.decay = scalar(), .step_size = scalar(), .deviation_correction = scalar()};

  Formula formula;
  const Value count = formula.read(step_count) + formula.integer(1);
  const Value steps = compute(Function::to_real, count);
  const Value current_rate = formula.read(rate);
  formula.assign(call, {{step_count, count},
                        {factors.decay, 1 - options.weight_decay * current_rate},
                        {factors.step_size, current_rate / bias_correction(options.beta1, steps)},
                        {factors.deviation_correction,
                         compute(Function::sqrt, bias_correction(options.beta2, steps))}});
  return factors;
}

}  // namespace

AdamW::AdamW(std::vector<Tensor> parameters, const AdamWOptions& options, SourceLine where)
    : options_(options), parameters_(std::move(parameters)) {
  const Call call = ops::begin_construction(kName, parameters_, where);
  require_beta(call, "beta1", options.beta1);
  require_beta(call, "beta2", options.beta2);
  ops::require_not_negative(call, "epsilon", options.epsilon);
  ops::require_not_negative(call, "weight_decay", options.weight_decay);
  rate_ = ops::make_scalar(call, "rate", DType::float32);
  set_rate(options.rate, where);
  step_count_ = ops::make_scalar(call, "step_count", DType::int64);
  means_ = ops::make_state(parameters_, "mean", where);
  variances_ = ops::make_state(parameters_, "variance", where);
}

void AdamW::step(const std::vector<Tensor>& gradients, SourceLine where) {
  ops::check_gradients(kName, parameters_, gradients, where);
  const Factors factors = count_step(options_, rate_, step_count_, where);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    Formula formula;
    const Value gradient = formula.read(gradients[i]);
    const auto average = [&](const Tensor& state, double beta, Value sample) {
      const Value kept = beta * formula.read(state);
      return kept + (1 - beta) * sample;
    };
    const Value mean = average(means_[i], options_.beta1, gradient);
    const Value variance = average(variances_[i], options_.beta2, gradient * gradient);
    const Value deviation =
        compute(Function::sqrt, variance) / formula.read(factors.deviation_correction);
    const Value change = formula.read(factors.step_size) * (mean / (deviation + options_.epsilon));
    const Value decayed = formula.read(parameters_[i]) * formula.read(factors.decay);

    const Scope scope(runtime::name_of(parameters_[i]), Phase::update);
    formula.assign(
        Call(kName, rate_.device(), where),
        {{means_[i], mean}, {variances_[i], variance}, {parameters_[i], decayed - change}});
  }
}

void AdamW::set_rate(double rate, SourceLine where) {
  ops::upload_rate(kName, rate_, rate, where);
}

}  // namespace reprise
