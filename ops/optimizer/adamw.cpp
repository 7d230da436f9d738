#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "ops/optimizer/checks.h"
#include "ops/optimizer/optimizer.h"

namespace reprise {
namespace ops {
namespace {

void require_beta(const Call& call, std::string_view option, double value) {
  if (std::isnan(value) || value < 0 || value >= 1) {
    call.reject(fmt::format("{} must be at least 0 and below 1, not {}", option, value));
  }
}

// 1 - beta^steps. Taking the power in float32 would leave only four digits of 1 - 0.999.
Value bias_correction(double beta, Value steps) {
  return -compute(Function::expm1, std::log(beta) * steps);
}

Value moving_average(double beta, Value average, Value sample) {
  const Value kept = beta * average;
  return kept + (1 - beta) * sample;
}

class AdamWState final : public OptimizerState {
 public:
  AdamWState(const std::vector<ParameterGroup>& groups, const AdamWOptions& options,
             const StepOptions& step_options, SourceLine where)
      : OptimizerState({.name = "adamw",
                        .rate = options.rate,
                        .weight_decay = options.weight_decay,
                        .needs_step_count = true,
                        .rule = fmt::format("betas {} and {}, epsilon {}", options.beta1,
                                            options.beta2, options.epsilon)},
                       groups, step_options, where),
        options_(options) {
    const Call own = call(where);
    require_beta(own, "beta1", options.beta1);
    require_beta(own, "beta2", options.beta2);
    require_not_negative(own, "epsilon", options.epsilon);
    means_ = ledger().add_for_each_parameter("mean");
    variances_ = ledger().add_for_each_parameter("variance");
  }

 private:
  struct Factors {
    Tensor decay;
    Tensor step_size;
    Tensor deviation_correction;
  };

  [[nodiscard]] Factors factors_of(const Turn& turn) const {
    Formula formula;
    const Value count = read_step_count(formula);
    const Value steps = compute(Function::to_real, count + formula.integer(1));
    const Value rate = turn.rate(formula);
    const std::vector<Tensor> stored =
        share(turn, count,
              {1 - turn.group.weight_decay * rate, rate / bias_correction(options_.beta1, steps),
               compute(Function::sqrt, bias_correction(options_.beta2, steps))});
    return {.decay = stored[0], .step_size = stored[1], .deviation_correction = stored[2]};
  }

  void update(std::span<const Turn> turns) const override {
    for (const Turn& turn : turns) update_group(turn);
  }

  void update_group(const Turn& turn) const {
    const Factors factors = factors_of(turn);
    for (const std::size_t i : turn.group.parameters) {
      Formula formula;
      const Value gradient = turn.gradient(formula, i);
      const Value old_mean = formula.read(means_[i]);
      const Value old_variance = formula.read(variances_[i]);
      const Weight weight = read_weight(turn, formula, i);
      const Value mean = moving_average(options_.beta1, old_mean, gradient);
      const Value variance = moving_average(options_.beta2, old_variance, gradient * gradient);
      const Value deviation =
          compute(Function::sqrt, variance) / formula.read(factors.deviation_correction);
      const Value change =
          formula.read(factors.step_size) * (mean / (deviation + options_.epsilon));
      commit(turn, i, {{means_[i], old_mean, mean}, {variances_[i], old_variance, variance}},
             weight, weight.exact * formula.read(factors.decay) - change);
    }
  }

  AdamWOptions options_;
  std::vector<Tensor> means_;
  std::vector<Tensor> variances_;
};

}  // namespace
}  // namespace ops

AdamW::AdamW(std::vector<Tensor> parameters, const AdamWOptions& options,
             const StepOptions& step_options, SourceLine where)
    : AdamW({ParameterGroup{.parameters = std::move(parameters)}}, options, step_options, where) {}

AdamW::AdamW(const std::vector<ParameterGroup>& groups, const AdamWOptions& options,
             const StepOptions& step_options, SourceLine where)
    : Optimizer(std::make_shared<ops::AdamWState>(groups, options, step_options, where)) {}

}  // namespace reprise
