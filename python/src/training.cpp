// Modules, layers, checkpoints, and reading losses back.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "bindings.h"
#include "reprise/checkpoint.h"
#include "reprise/layers.h"
#include "reprise/module.h"
#include "reprise/random.h"
#include "reprise/readback.h"

namespace reprise::python {
namespace {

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
REPRISE_DESTROY_WITHOUT_GIL(reprise::python::PythonReadback)

namespace reprise::python {
namespace {

void bind_modules(nb::module_& module) {
  module.def(
      "parameter",
      [](const Device& device, std::string_view name, const Shape& shape, DType dtype) {
        return parameter(device, name, shape, dtype, Call());
      },
      "device"_a, "name"_a, "shape"_a, "dtype"_a = DType::float32,
      "A floating tensor of zeros that is tracked for gradients.");
  nb::class_<Module>(module, "Module",
                     "A place in a model's tree of named tensors, where layers register theirs.")
      .def(nb::init<Device, DType>(), "device"_a, "dtype"_a = DType::float32, WithoutGil(),
           "The root of a new tree.")
      .def_prop_ro("dtype", &Module::dtype, "That of the parameters that it and its children make.")
      .def("with_dtype", &Module::with_dtype, "dtype"_a,
           "The same place, for making parameters of another dtype.")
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
          R"(Writes a safetensors file. A failure leaves the old file whole.

With an optimizer's sharded state every rank must call this, and rank 0 writes.)")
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
  bind_optimizers(module);
  bind_checkpoints(module);
  bind_readback(module);
}

}  // namespace reprise::python
