#include <fmt/format.h>

#include <utility>

#include "ops/optimizer/checks.h"
#include "ops/optimizer/optimizer.h"

namespace reprise {
namespace ops {
namespace {

class SgdState final : public OptimizerState {
 public:
  SgdState(const std::vector<ParameterGroup>& groups, const SgdOptions& options,
           const StepOptions& step_options, SourceLine where)
      : OptimizerState({.name = "sgd",
                        .rate = options.rate,
                        .weight_decay = options.weight_decay,
                        .needs_step_count = options.dampening != 0,
                        .rule = fmt::format("momentum {}, dampening {}, nesterov {}",
                                            options.momentum, options.dampening, options.nesterov)},
                       groups, step_options, where),
        options_(options) {
    const Call own = call(where);
    require_not_negative(own, "momentum", options.momentum);
    require_not_negative(own, "dampening", options.dampening);
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
      own.reject("nesterov needs momentum, and no dampening");
    }
    if (options.momentum != 0) velocities_ = ledger().add_for_each_parameter("velocity");
  }

 private:
  struct Factors {
    Tensor rate;
    Tensor intake;  ///< The share of a gradient that joins the velocity.
  };

  [[nodiscard]] Factors factors_of(const Turn& turn) const {
    if (!counts_steps()) return {.rate = turn.group.rate};
    Formula formula;
    const Value count = read_step_count(formula);
    // The first gradient is not dampened.
    const Value intake = compute(Function::select, compute(Function::to_real, count),
                                 formula.real(1 - options_.dampening), formula.real(1));
    const std::vector<Tensor> stored = share(turn, count, {turn.rate(formula), intake});
    return {.rate = stored[0], .intake = stored[1]};
  }

  void update(std::span<const Turn> turns) const override {
    for (const Turn& turn : turns) update_group(turn);
  }

  void update_group(const Turn& turn) const {
    const Factors factors = factors_of(turn);
    const double weight_decay = turn.group.weight_decay;
    for (const std::size_t i : turn.group.parameters) {
      Formula formula;
      std::vector<Change> changes;
      const Weight weight = read_weight(turn, formula, i);
      Value direction = turn.gradient(formula, i);
      if (weight_decay != 0) direction = direction + weight_decay * weight.exact;
      if (options_.momentum != 0) {
        if (options_.dampening != 0) direction = formula.read(factors.intake) * direction;
        const Value before = formula.read(velocities_[i]);
        const Value velocity = options_.momentum * before + direction;
        changes.push_back({velocities_[i], before, velocity});
        direction = options_.nesterov ? direction + options_.momentum * velocity : velocity;
      }
      commit(turn, i, std::move(changes), weight,
             weight.exact - formula.read(factors.rate) * direction);
    }
  }

  SgdOptions options_;
  std::vector<Tensor> velocities_;
};

}  // namespace
}  // namespace ops

Sgd::Sgd(std::vector<Tensor> parameters, const SgdOptions& options, const StepOptions& step_options,
         SourceLine where)
    : Sgd({ParameterGroup{.parameters = std::move(parameters)}}, options, step_options, where) {}

Sgd::Sgd(const std::vector<ParameterGroup>& groups, const SgdOptions& options,
         const StepOptions& step_options, SourceLine where)
    : Optimizer(std::make_shared<ops::SgdState>(groups, options, step_options, where)) {}

}  // namespace reprise
