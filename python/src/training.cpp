// Modules, layers, optimizers, checkpoints, and reading losses back.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "bindings.h"
#include "reprise/checkpoint.h"
#include "reprise/layers.h"
#include "reprise/module.h"
#include "reprise/optimizers.h"
#include "reprise/random.h"
#include "reprise/readback.h"

namespace reprise::python {
namespace {

struct PythonOptimizer {
  Optimizer optimizer;
  /// Its schedule.
  Holdings holdings;
};

// Python's class for the optimizer `Rule`.
template <class Rule>
struct OptimizerOf : PythonOptimizer {};

struct PythonReadback {
  Device device;
  Readback readback;
};

}  // namespace
}  // namespace reprise::python

REPRISE_DESTROY_WITHOUT_GIL(reprise::Module)
REPRISE_DESTROY_WITHOUT_GIL(reprise::Linear)
REPRISE_DESTROY_WITHOUT_GIL(reprise::Conv1d)
REPRISE_DESTROY_WITHOUT_GIL(reprise::Conv2d)
REPRISE_DESTROY_WITHOUT_GIL(reprise::ConvTranspose1d)
REPRISE_DESTROY_WITHOUT_GIL(reprise::ConvTranspose2d)
REPRISE_DESTROY_WITHOUT_GIL(reprise::Embedding)
REPRISE_DESTROY_WITHOUT_GIL(reprise::LayerNorm)
REPRISE_DESTROY_WITHOUT_GIL(reprise::RmsNorm)
REPRISE_DESTROY_WITHOUT_GIL(reprise::GroupNorm)
REPRISE_DESTROY_WITHOUT_GIL(reprise::BatchNorm)
REPRISE_DESTROY_WITHOUT_GIL(reprise::ParameterGroup)
REPRISE_DESTROY_WITHOUT_GIL(reprise::python::OptimizerOf<reprise::Sgd>)
REPRISE_DESTROY_WITHOUT_GIL(reprise::python::OptimizerOf<reprise::AdamW>)
REPRISE_DESTROY_WITHOUT_GIL(reprise::python::PythonReadback)

namespace reprise::python {
namespace {

void bind_modules(nb::module_& module) {
  module.def(
      "parameter",
      [](const Device& device, std::string_view name, const Shape& shape) {
        return parameter(device, name, shape, Call());
      },
      "device"_a, "name"_a, "shape"_a, "A float32 tensor of zeros that is tracked for gradients.");
  nb::class_<Module>(module, "Module",
                     "A place in a model's tree of named tensors, where layers register theirs.")
      .def(nb::init<Device>(), "device"_a, WithoutGil(), "The root of a new tree.")
      .def_prop_ro("device", [](const Module& self) { return self.device(); })
      .def("child", &Module::child, "name"_a, "The place `name` below this one.")
      .def(
          "parameter",
          [](const Module& self, std::string_view name, const Shape& shape) {
            return self.parameter(name, shape, Call());
          },
          "name"_a, "shape"_a, "Registers a new `reprise.parameter`.")
      .def(
          "buffer",
          [](const Module& self, std::string_view name, const Shape& shape) {
            return self.buffer(name, shape, Call());
          },
          "name"_a, "shape"_a, "Registers a new float32 tensor that is saved but not trained.")
      .def("tie", &Module::tie, "name"_a, "tensor"_a, WithoutGil(),
           "Registers a tensor of this tree under a second name. It is still trained once.")
      .def("set_frozen", &Module::set_frozen, "frozen"_a, WithoutGil(),
           "Leaves the parameters below this place out of `parameters`, or puts them back.")
      .def("parameters", &Module::parameters, WithoutGil(),
           "The parameters below this place that are not frozen, each once.")
      .def("tensors", &Module::tensors, WithoutGil(),
           "All tensors below this place, named from it: what a checkpoint saves and loads.");
}

using Parent = std::variant<Module, Device>;

// Binds a layer. Its `Options` have members of the types `Fields`, which `arguments` name.
template <class Kind, class... Fields, class... Arguments>
nb::class_<Kind, Layer> def_layer(nb::module_& module, const char* name, const char* doc,
                                  const Arguments&... arguments) {
  nb::class_<Kind, Layer> layer(module, name, doc);
  layer.def(
      "__init__",
      [](Kind* self, const Parent& parent, const std::string& own_name, Fields... fields) {
        const Call call;
        new (self) Kind(std::visit([](const auto& place) { return Module(place); }, parent),
                        own_name, {fields...}, call);
      },
      "parent"_a, "name"_a, arguments...);
  if constexpr (std::is_invocable_v<Kind, Tensor>) {
    layer.def("__call__", [](const Kind& self, const Tensor& x) { return self(x, Call()); }, "x"_a);
  }
  return layer;
}

template <class Kind, class Size>
void def_conv(nb::module_& module, const char* name) {
  const Conv1d::Options defaults;
  def_layer<Kind, std::int64_t, std::int64_t, Size, Size, Size, Size, std::int64_t, Size, bool>(
      module, name, "A convolution of [batch, channels, ...].", "inputs"_a, "outputs"_a, "kernel"_a,
      nb::kw_only(), "stride"_a = defaults.stride, "padding"_a = defaults.padding,
      "dilation"_a = defaults.dilation, "groups"_a = defaults.groups,
      "output_padding"_a = defaults.output_padding, "bias"_a = defaults.bias);
}

void bind_layers(nb::module_& module) {
  using std::int64_t;
  nb::class_<Layer>(module, "Layer", R"(A layer with PyTorch's tensor names and first values.

It registers its tensors below `parent` under `name`, which is also the scope of its ops.)")
      .def_prop_ro("weight", [](const Layer& self) { return self.weight(); })
      .def_prop_ro("bias", [](const Layer& self) { return or_none(self.bias()); })
      .def("parameters", &Layer::parameters, "The weight, then the bias if there is one.");
  def_layer<Linear, int64_t, int64_t, bool>(module, "Linear", "Over the last axis.", "inputs"_a,
                                            "outputs"_a, nb::kw_only(),
                                            "bias"_a = Linear::Options().bias);
  def_conv<Conv1d, int64_t>(module, "Conv1d");
  def_conv<Conv2d, Size2d>(module, "Conv2d");
  def_conv<ConvTranspose1d, int64_t>(module, "ConvTranspose1d");
  def_conv<ConvTranspose2d, Size2d>(module, "ConvTranspose2d");
  def_layer<Embedding, int64_t, int64_t>(module, "Embedding", "A row for each index.", "count"_a,
                                         "width"_a);
  def_layer<LayerNorm, int64_t, double, bool>(
      module, "LayerNorm", "Over the last axis.", "channels"_a, nb::kw_only(),
      "epsilon"_a = LayerNorm::Options().epsilon, "bias"_a = LayerNorm::Options().bias);
  def_layer<RmsNorm, int64_t, std::optional<double>>(module, "RmsNorm", "Over the last axis.",
                                                     "channels"_a, nb::kw_only(),
                                                     "epsilon"_a = nb::none());
  def_layer<GroupNorm, int64_t, int64_t, double>(module, "GroupNorm", "For [batch, channels, ...].",
                                                 "groups"_a, "channels"_a, nb::kw_only(),
                                                 "epsilon"_a = GroupNorm::Options().epsilon);
  nb::enum_<Mode>(module, "Mode",
                  "An argument and not a state, which a recorded step would freeze.")
      .value("training", Mode::training)
      .value("evaluation", Mode::evaluation);
  def_layer<BatchNorm, int64_t, double, double>(
      module, "BatchNorm", "Over all axes but the second.", "channels"_a, nb::kw_only(),
      "epsilon"_a = BatchNorm::Options().epsilon, "momentum"_a = BatchNorm::Options().momentum)
      .def(
          "__call__",
          [](const BatchNorm& self, const Tensor& x, Mode mode) { return self(x, mode, Call()); },
          "x"_a, "mode"_a);
}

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

// Binds an optimizer. Its `Options` have members of the types `Fields`, which `arguments` name.
template <class Rule, class Options, class... Fields, class... Arguments>
void def_optimizer(nb::module_& module, const char* name, const Arguments&... arguments) {
  nb::class_<OptimizerOf<Rule>, PythonOptimizer>(module, name, collectable<OptimizerOf<Rule>>(),
                                                 "With PyTorch's update rule and defaults.")
      .def(
          "__init__",
          [](OptimizerOf<Rule>* self, const Parameters& parameters, Fields... fields,
             const std::optional<PythonSchedule>& schedule, std::optional<double> clip_norm,
             int accumulation_steps, std::optional<LossScaling> loss_scaling) {
            const Holdings holdings;
            const StepOptions step_options{
                .schedule = schedule ? from_python(holdings.share(*schedule)) : nullptr,
                .clip_norm = clip_norm,
                .accumulation_steps = accumulation_steps,
                .loss_scaling = loss_scaling};
            const Call call;
            const auto make = [&](const auto& given) -> Optimizer {
              return Rule(given, Options{fields...}, step_options, call);
            };
            new (self) OptimizerOf<Rule>{{std::visit(make, parameters), holdings}};
          },
          "parameters"_a, nb::kw_only(), arguments..., "schedule"_a = nb::none(),
          "clip_norm"_a = nb::none(), "accumulation_steps"_a = StepOptions().accumulation_steps,
          "loss_scaling"_a = nb::none());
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

void bind_optimizers(nb::module_& module) {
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
  def_optimizer<Sgd, SgdOptions, double, double, double, double, bool>(
      module, "Sgd", "rate"_a = sgd.rate, "momentum"_a = sgd.momentum,
      "weight_decay"_a = sgd.weight_decay, "dampening"_a = sgd.dampening,
      "nesterov"_a = sgd.nesterov);
  const AdamWOptions adam;
  def_optimizer<AdamW, AdamWOptions, double, double, double, double, double>(
      module, "AdamW", "rate"_a = adam.rate, "beta1"_a = adam.beta1, "beta2"_a = adam.beta2,
      "epsilon"_a = adam.epsilon, "weight_decay"_a = adam.weight_decay);
}

void wait_for_devices_of(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) wait_interruptibly(tensor.device());
}

void bind_checkpoints(nb::module_& module) {
  module
      .def(
          "save_checkpoint",
          [](const std::filesystem::path& path, const NamedTensors& tensors,
             const std::optional<CheckpointMetadata>& metadata) {
            const Call call;
            wait_for_devices_of(tensors);
            save_checkpoint(path, tensors, {metadata.value_or(CheckpointMetadata())}, call);
          },
          "path"_a, "tensors"_a, nb::kw_only(), "metadata"_a = nb::none(),
          "Writes a safetensors file. A failure leaves the old file whole.")
      .def(
          "load_checkpoint",
          [](const std::filesystem::path& path, const NamedTensors& tensors,
             std::optional<bool> allow_extra, bool allow_overflow) {
            const Call call;
            wait_for_devices_of(tensors);
            return load_checkpoint(path, tensors,
                                   {.allow_extra = allow_extra, .allow_overflow = allow_overflow},
                                   call);
          },
          "path"_a, "tensors"_a, nb::kw_only(), "allow_extra"_a = nb::none(),
          "allow_overflow"_a = LoadOptions().allow_overflow,
          R"(Fills `tensors` in place, once all are found to fit, and returns the file's metadata.

Unless `allow_extra` says otherwise, it is an error to leave out a model's tensor from a file that
Reprise wrote. Without `allow_overflow`, it is one to make a finite value infinite.)")
      .def(
          "read_checkpoint",
          [](const std::filesystem::path& path, const Device& device) {
            return read_checkpoint(path, device, Call());
          },
          "path"_a, "device"_a, "All tensors of a safetensors file, as new ones on `device`.")
      .def("random_state", &random_state, "device"_a, WithoutGil(),
           "The live state of the device's random sequence, for a checkpoint.");
}

void bind_readback(nb::module_& module) {
  nb::class_<PythonReadback>(
      module, "Readback", "Brings numbers, such as losses, to the host while the device works on.")
      .def(
          "__init__",
          [](PythonReadback* self, const Device& device) {
            new (self) PythonReadback{device, Readback(device)};
          },
          "device"_a, WithoutGil())
      .def(
          "add",
          [](PythonReadback& self, const Tensor& scalar) { self.readback.add(scalar, Call()); },
          "scalar"_a, "Enqueues a copy of a tensor of one element.")
      .def(
          "take_arrived", [](PythonReadback& self) { return self.readback.take_arrived(); },
          WithoutGil(), "The values that have reached the host by now. Never blocks.")
      .def(
          "take_all",
          [](PythonReadback& self) {
            wait_interruptibly(self.device);
            return self.readback.take_all();
          },
          WithoutGil(), "Waits for all values that were added, and returns those not yet taken.");
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_modules(module);
  bind_layers(module);
  bind_schedules(module);
  bind_optimizers(module);
  bind_checkpoints(module);
  bind_readback(module);
}

}  // namespace reprise::python
