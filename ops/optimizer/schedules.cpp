#include <fmt/format.h>

#include <limits>
#include <numbers>

#include "ops/base/operands.h"
#include "ops/formula/formula.h"
#include "reprise/error.h"
#include "reprise/optimizers.h"

namespace reprise {
namespace {

using ops::Function;
using ops::Value;

/// The call that makes a schedule. It has no device, and so cannot be an `ops::Call`.
struct Maker {
  std::string_view name;
  SourceLine where;

  template <class Number>
  void require(bool holds, std::string_view rule, Number value) const {
    if (holds) return;
    throw InvalidArgument(
        fmt::format("{}: {}, not {}", describe(name, scoped_label(name, where)), rule, value));
  }

  void require_factor(std::string_view option, double value) const {
    require(value >= 0 && value <= std::numeric_limits<float>::max(),
            fmt::format("{} must be finite and not negative", option), value);
  }

  /// One node: the warm-up, and then `decay` of the steps since its end.
  [[nodiscard]] Schedule after_warmup(std::int64_t warmup_steps,
                                      const std::function<Value(Value)>& decay) const {
    require(warmup_steps >= 0, "warmup_steps must not be negative", warmup_steps);
    return [*this, warmup = static_cast<double>(warmup_steps), decay](const Tensor& step) {
      const ops::Call call(name, {step}, where);
      ops::require_floating(call, step);
      ops::Formula formula;
      const Value steps = formula.read(step);
      const Value since = steps + -warmup;
      const Value ended = compute(Function::less_equal, formula.real(0), since);
      return formula.evaluate(call,
                              compute(Function::select, ended, decay(since), (steps + 1) / warmup),
                              Layout::dense(step.shape()));
    };
  }

  /// `remaining` falls from 1 to 0 as its argument goes from 0 to 1.
  [[nodiscard]] Schedule decaying(const DecayOptions& options, Value (*remaining)(Value)) const {
    require(options.total_steps > options.warmup_steps, "total_steps must exceed warmup_steps",
            options.total_steps);
    require_factor("final_factor", options.final_factor);
    const double length =
        static_cast<double>(options.total_steps) - static_cast<double>(options.warmup_steps);
    return after_warmup(options.warmup_steps, [=, last = options.final_factor](Value since) {
      const Value progress = compute(Function::minimum, since / length, since.formula->real(1));
      return (1 - last) * remaining(progress) + last;
    });
  }
};

}  // namespace

Schedule constant_schedule(std::int64_t warmup_steps, SourceLine where) {
  return Maker{.name = "constant_schedule", .where = where}.after_warmup(
      warmup_steps, [](Value since) { return since.formula->real(1); });
}

Schedule linear_schedule(const DecayOptions& options, SourceLine where) {
  return Maker{.name = "linear_schedule", .where = where}.decaying(
      options, [](Value progress) { return 1 - progress; });
}

Schedule cosine_schedule(const DecayOptions& options, SourceLine where) {
  return Maker{.name = "cosine_schedule", .where = where}.decaying(options, [](Value progress) {
    // (1 + cos(pi * progress)) / 2, in a form that keeps its digits near the end.
    const Value root = compute(Function::sin, std::numbers::pi / 2 * (1 - progress));
    return root * root;
  });
}

Schedule step_schedule(const StepDecayOptions& options, SourceLine where) {
  const Maker maker{.name = "step_schedule", .where = where};
  maker.require(options.period >= 1, "period must be at least 1", options.period);
  maker.require_factor("factor", options.factor);
  return maker.after_warmup(options.warmup_steps, [options](Value since) {
    const Value periods = compute(Function::floor, since / static_cast<double>(options.period));
    return compute(Function::pow, since.formula->real(options.factor), periods);
  });
}

}  // namespace reprise
