// An optimizer whose rule is the user's, in ordinary ops.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "ops/formula/copy.h"
#include "ops/optimizer/optimizer.h"
#include "reprise/autocast.h"

namespace reprise {
namespace ops {
namespace {

// Each state is read twice and written once by its parameter's node, beside six other operands.
constexpr std::size_t kMostStates = (kMaxOperands - 6) / 3;

void check_rule(const Call& call, const CustomRule& rule) {
  if (!rule.update) call.reject("the rule has no update function");
  if (rule.state.size() > kMostStates) {
    call.reject(
        fmt::format("a rule has at most {} states, not {}", kMostStates, rule.state.size()));
  }
  std::set<std::string_view> names;
  for (const std::string& name : rule.state) {
    // A checkpoint's names are joined with these.
    if (name.empty() || name.find_first_of(".[@") != std::string::npos) {
      call.reject(fmt::format(
          "the name of a state is not empty and has no '.', '[' or '@', unlike {}", quote(name)));
    }
    if (!names.insert(name).second) {
      call.reject(fmt::format("two states are called {}", quote(name)));
    }
  }
}

void check_result(const Call& call, const UpdateResult& result, const Shape& shape,
                  const std::vector<std::string>& state) {
  const auto check = [&](std::string_view what, const Tensor& tensor) {
    if (!tensor.defined()) call.reject(fmt::format("the rule returned no {}", what));
    if (tensor.device() != call.device()) {
      call.reject(fmt::format("the rule's {} is on another device", what));
    }
    if (tensor.shape() != shape || !is_floating(tensor.dtype())) {
      call.reject(fmt::format("the rule's {} is {}, not floating{}", what,
                              to_string(tensor.layout()), to_string(shape)));
    }
  };
  check("parameter", result.parameter);
  for (const std::string& name : state) {
    const auto found = result.state.find(name);
    check("state " + quote(name), found == result.state.end() ? Tensor() : found->second);
  }
  for (const auto& [name, tensor] : result.state) {
    if (std::ranges::count(state, name) > 0) continue;
    call.reject(fmt::format("the rule returned the state {}, which it does not list", quote(name)));
  }
}

class CustomState final : public OptimizerState {
 public:
  CustomState(const std::vector<ParameterGroup>& groups, const CustomRule& rule,
              const StepOptions& step_options, SourceLine where)
      : OptimizerState(
            {.name = "custom_optimizer",
             .rate = rule.rate,
             .weight_decay = rule.weight_decay,
             .needs_step_count = true,
             .is_elementwise = rule.elementwise,
             .may_throw = true,
             .rule = fmt::format("the states {}, elementwise {}", rule.state, rule.elementwise)},
            groups, step_options, where),
        rule_(rule) {
    check_rule(call(where), rule);
    for (const std::string& name : rule.state) {
      states_.push_back(ledger().add_for_each_parameter(fmt::format("{}.{}", kCustomRole, name)));
    }
  }

 private:
  struct Pending {
    const Turn* turn;
    std::size_t parameter;
    UpdateResult result;
  };

  void update(std::span<const Turn> turns) const override {
    // The rule may throw, so eager work changes nothing until it has run for every parameter.
    std::vector<Pending> pending;
    for (const Turn& turn : turns) {
      for (const std::size_t i : turn.group.parameters) {
        Pending next{.turn = &turn, .parameter = i, .result = apply_rule(turn, i)};
        if (runtime::is_recording()) {
          store(next);
        } else {
          pending.push_back(std::move(next));
        }
      }
    }
    for (const Pending& next : pending) store(next);
    Formula formula;
    (void)share(turns.back(), read_step_count(formula), {});
  }

  // The rule gets copies, so that what it writes in place cannot outlast a skipped update.
  [[nodiscard]] UpdateResult apply_rule(const Turn& turn, std::size_t parameter) const {
    const Scope outer(runtime::name_of(parameters()[parameter]), Phase::update);
    const Call own = call(turn.where);
    const Shape& shape = turn.weights.before[parameter].shape();
    const auto make = [&](const Shape& its_shape, const auto& value_in) {
      Formula formula;
      Tensor tensor = own.allocate(Layout::dense(its_shape));
      formula.assign(own, {{tensor, value_in(formula)}});
      return tensor;
    };
    Update given{
        .parameter = make(shape, [&](Formula& f) { return read_weight(turn, f, parameter).exact; }),
        .gradient = make(shape, [&](Formula& f) { return turn.gradient(f, parameter); }),
        .rate = make({}, [&](Formula& f) { return turn.rate(f); }),
        .step = make({}, [&](Formula& f) { return read_step_count(f) + f.integer(1); }),
        .weight_decay = turn.group.weight_decay};
    for (std::size_t i = 0; i < states_.size(); ++i) {
      given.state.emplace(rule_.state[i], copy(own, states_[i][parameter], DType::float32));
    }
    const Autocast no_policy(DType::float32);
    UpdateResult result = rule_.update(given);
    check_result(own, result, shape, rule_.state);
    return result;
  }

  void store(const Pending& pending) const {
    const auto& [turn, parameter, result] = pending;
    Formula formula;
    std::vector<Change> changes;
    changes.reserve(states_.size());
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const Tensor& state = states_[i][parameter];
      changes.push_back(
          {state, formula.read(state), formula.read(result.state.at(rule_.state[i]))});
    }
    const Weight weight = read_weight(*turn, formula, parameter);
    commit(*turn, parameter, std::move(changes), weight, formula.read(result.parameter));
  }

  CustomRule rule_;
  std::vector<std::vector<Tensor>> states_;  // For each of the rule's, for each parameter.
};

}  // namespace
}  // namespace ops

CustomOptimizer::CustomOptimizer(std::vector<Tensor> parameters, const CustomRule& rule,
                                 const StepOptions& step_options, SourceLine where)
    : CustomOptimizer({ParameterGroup{.parameters = std::move(parameters)}}, rule, step_options,
                      where) {}

CustomOptimizer::CustomOptimizer(const std::vector<ParameterGroup>& groups, const CustomRule& rule,
                                 const StepOptions& step_options, SourceLine where)
    : Optimizer(std::make_shared<ops::CustomState>(groups, rule, step_options, where)) {}

}  // namespace reprise
