// Optimizers and their schedules.

#include "reprise/optimizers.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "bindings.h"

namespace reprise::python {
namespace {

struct PythonOptimizer {
  Optimizer optimizer;
  /// Its schedule and its rule.
  Holdings holdings;
};

// Python's class for the optimizer `Rule`.
template <class Rule>
struct OptimizerOf : PythonOptimizer {};

}  // namespace
}  // namespace reprise::python

REPRISE_DESTROY_WITHOUT_GIL(reprise::ParameterGroup)
REPRISE_DESTROY_WITHOUT_GIL(reprise::python::OptimizerOf<reprise::Sgd>)
REPRISE_DESTROY_WITHOUT_GIL(reprise::python::OptimizerOf<reprise::AdamW>)
REPRISE_DESTROY_WITHOUT_GIL(reprise::python::OptimizerOf<reprise::CustomOptimizer>)
REPRISE_DESTROY_WITHOUT_GIL(reprise::Update)

namespace reprise::python {
namespace {

using PythonSchedule = nb::typed<nb::callable, Tensor(Tensor)>;

PythonSchedule to_python(Schedule schedule) {
  return nb::borrow<nb::callable>(nb::cpp_function(
      [schedule = std::move(schedule)](const Tensor& step) { return schedule(step); }, "step"_a,
      WithoutGil()));
}

void bind_schedules(nb::module_& module) {
  module.def(
      "total_norm", [](const std::vector<Tensor>& tensors) { return total_norm(tensors, Call()); },
      "tensors"_a, "The 2-norm of all elements of floating tensors. It has no gradient.");
  module.def(
      "bad_index_flag", [](const Device& device) { return bad_index_flag(device, caller()); },
      "device"_a,
      "A float32 scalar that is not zero from an index out of range until its error is raised.");
  module.def(
      "constant_schedule",
      [](std::int64_t warmup_steps) {
        return to_python(constant_schedule(warmup_steps, caller()));
      },
      "warmup_steps"_a, "The factor (step + 1) / warmup_steps, until that is 1.");
  const auto def_decay = [&](const char* name, decltype(&linear_schedule) make) {
    module.def(
        name,
        [make](std::int64_t warmup_steps, std::int64_t total_steps, double final_factor) {
          return to_python(make({warmup_steps, total_steps, final_factor}, caller()));
        },
        nb::kw_only(), "warmup_steps"_a = DecayOptions().warmup_steps, "total_steps"_a,
        "final_factor"_a = DecayOptions().final_factor,
        "After the warm-up, a factor that falls to `final_factor` at `total_steps`.");
  };
  def_decay("linear_schedule", linear_schedule);
  def_decay("cosine_schedule", cosine_schedule);
  module.def(
      "step_schedule",
      [](std::int64_t warmup_steps, std::int64_t period, double factor) {
        return to_python(step_schedule({warmup_steps, period, factor}, caller()));
      },
      nb::kw_only(), "warmup_steps"_a = StepDecayOptions().warmup_steps, "period"_a,
      "factor"_a = StepDecayOptions().factor,
      "After the warm-up, every `period` steps multiply the rate by `factor`.");
}

Schedule from_python(SharedObject schedule) {
  return [schedule = std::move(schedule)](const Tensor& step) {
    const HeldGil gil;
    const nb::object factor = invoke(*schedule, nb::make_tuple(Tensor(step)));
    if (nb::isinstance<Tensor>(factor)) return Tensor(nb::cast<const Tensor&>(factor));
    throw nb::type_error("a schedule must return a tensor that it computes from the step with ops");
  };
}

using Parameters = std::variant<std::vector<Tensor>, std::vector<ParameterGroup>>;

// Binds an optimizer. `make_options` takes its holdings and values of the types `Fields`, which
// `arguments` name.
template <class Rule, class... Fields, class MakeOptions, class... Arguments>
void def_optimizer(nb::module_& module, const char* name, const char* doc, MakeOptions make_options,
                   const Arguments&... arguments) {
  nb::class_<OptimizerOf<Rule>, PythonOptimizer>(module, name, collectable<OptimizerOf<Rule>>(),
                                                 doc)
      .def(
          "__init__",
          [make_options](OptimizerOf<Rule>* self, const Parameters& parameters,
                         const Fields&... fields, const std::optional<PythonSchedule>& schedule,
                         std::optional<double> clip_norm, int accumulation_steps,
                         std::optional<LossScaling> loss_scaling,
                         const DataParallel* data_parallel) {
            const Holdings holdings;
            const auto options = make_options(holdings, fields...);
            StepOptions step_options{
                .schedule = schedule ? from_python(holdings.share(*schedule)) : nullptr,
                .clip_norm = clip_norm,
                .accumulation_steps = accumulation_steps,
                .loss_scaling = loss_scaling};
            if (data_parallel != nullptr) step_options.data_parallel = *data_parallel;
            const Call call;
            const auto make = [&](const auto& given) -> Optimizer {
              return Rule(given, options, step_options, call);
            };
            new (self) OptimizerOf<Rule>{{std::visit(make, parameters), holdings}};
          },
          "parameters"_a, nb::kw_only(), arguments..., "schedule"_a = nb::none(),
          "clip_norm"_a = nb::none(), "accumulation_steps"_a = StepOptions().accumulation_steps,
          "loss_scaling"_a = nb::none(), "data_parallel"_a.none() = nb::none());
}

// One of PyTorch's, whose `Options` have members of the types `Fields`.
template <class Rule, class Options, class... Fields, class... Arguments>
void def_known_optimizer(nb::module_& module, const char* name, const Arguments&... arguments) {
  def_optimizer<Rule, Fields...>(
      module, name, "With PyTorch's update rule and defaults.",
      [](const Holdings&, Fields... fields) { return Options{fields...}; }, arguments...);
}

using PythonResult = std::pair<Tensor, NamedTensors>;
using PythonRule = nb::typed<nb::callable, PythonResult(Update)>;

CustomRule make_rule(const Holdings& holdings, const PythonRule& rule,
                     const std::vector<std::string>& state, double rate, double weight_decay,
                     bool elementwise) {
  const auto update = [rule = holdings.share(rule)](const Update& given) {
    PythonResult result;
    const HeldGil gil;
    if (!nb::try_cast(invoke(*rule, nb::make_tuple(Update(given))), result)) {
      throw nb::type_error("a rule must return the new parameter, and a dictionary of its states");
    }
    return UpdateResult{std::move(result.first), std::move(result.second)};
  };
  return {update, state, rate, weight_decay, elementwise};
}

void bind_custom_optimizer(nb::module_& module) {
  nb::class_<Update>(module, "Update", "What a rule is given for one parameter: float32 copies.")
      .def_prop_ro("parameter", [](const Update& self) { return self.parameter; })
      .def_prop_ro(
          "gradient", [](const Update& self) { return self.gradient; },
          "Averaged, unscaled and clipped.")
      .def_prop_ro(
          "state", [](const Update& self) { return self.state; }, nb::rv_policy::move,
          "Each has the parameter's shape, and starts at zero.")
      .def_prop_ro(
          "rate", [](const Update& self) { return self.rate; },
          "The group's learning rate, times the schedule's factor.")
      .def_prop_ro(
          "step", [](const Update& self) { return self.step; }, "It is 1 in the first update.")
      .def_ro("weight_decay", &Update::weight_decay, "Applying it is up to the rule.");
  const CustomRule defaults;
  def_optimizer<CustomOptimizer, PythonRule, std::vector<std::string>, double, double, bool>(
      module, "CustomOptimizer", R"(An optimizer with an update rule of your own, written in ops.

`update` returns the new parameter, and a dictionary with a new value for each name in `state`.
If it is `elementwise`, sharding may give it any run of a parameter's elements, as one axis.)",
      make_rule, "update"_a, "state"_a = nb::tuple(), "rate"_a = defaults.rate,
      "weight_decay"_a = defaults.weight_decay, "elementwise"_a = defaults.elementwise);
}

void bind_optimizer_base(nb::module_& module) {
  nb::class_<PythonOptimizer>(module, "Optimizer",
                              "Its state lives on the device, so a recorded `step` stays right.")
      .def(
          "parameters", [](const PythonOptimizer& self) { return self.optimizer.parameters(); },
          "Those of all groups, in order.")
      .def(
          "scale_loss",
          [](const PythonOptimizer& self, const Tensor& loss) {
            return self.optimizer.scale_loss(loss, Call());
          },
          "loss"_a, "The loss to take the gradients of. Without loss scaling it is `loss` itself.")
      .def(
          "step",
          [](PythonOptimizer& self, const std::vector<Tensor>& gradients) {
            self.optimizer.step(gradients, Call());
          },
          "gradients"_a, "Updates the parameters in place, from one gradient for each.")
      .def(
          "set_rate",
          [](PythonOptimizer& self, double rate) { self.optimizer.set_rate(rate, Call()); },
          "rate"_a, "Sets the learning rate for all later steps. Groups keep their ratios to it.")
      .def(
          "set_group_rate",
          [](PythonOptimizer& self, std::size_t group, double rate) {
            self.optimizer.set_group_rate(group, rate, Call());
          },
          "group"_a, "rate"_a)
      .def(
          "gradient_norm",
          [](const PythonOptimizer& self) { return self.optimizer.gradient_norm(Call()); },
          "A copy of the latest update's gradient norm. It needs `clip_norm` or `loss_scaling`.")
      .def("loss_scale",
           [](const PythonOptimizer& self) { return self.optimizer.loss_scale(Call()); })
      .def(
          "state", [](const PythonOptimizer& self) { return self.optimizer.state(); }, WithoutGil(),
          "The live tensors of all that it remembers, for a checkpoint.");
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  bind_schedules(module);
  const LossScaling scaling;
  nb::class_<LossScaling>(module, "LossScaling", "Keeps float16 gradients in range.")
      .def(nb::init<double, double, double, int>(), nb::kw_only(),
           "initial_scale"_a = scaling.initial_scale, "growth_factor"_a = scaling.growth_factor,
           "backoff_factor"_a = scaling.backoff_factor,
           "growth_interval"_a = scaling.growth_interval);
  nb::class_<ParameterGroup>(module, "ParameterGroup", "Parameters with settings of their own.")
      .def(nb::init<std::vector<Tensor>, std::optional<double>, std::optional<double>>(),
           "parameters"_a, nb::kw_only(), "rate"_a = nb::none(), "weight_decay"_a = nb::none());
  bind_optimizer_base(module);
  const SgdOptions sgd;
  def_known_optimizer<Sgd, SgdOptions, double, double, double, double, bool>(
      module, "Sgd", "rate"_a = sgd.rate, "momentum"_a = sgd.momentum,
      "weight_decay"_a = sgd.weight_decay, "dampening"_a = sgd.dampening,
      "nesterov"_a = sgd.nesterov);
  const AdamWOptions adam;
  def_known_optimizer<AdamW, AdamWOptions, double, double, double, double, double>(
      module, "AdamW", "rate"_a = adam.rate, "beta1"_a = adam.beta1, "beta2"_a = adam.beta2,
      "epsilon"_a = adam.epsilon, "weight_decay"_a = adam.weight_decay);
  bind_custom_optimizer(module);
}

}  // namespace reprise::python
