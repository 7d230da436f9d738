#pragma once

// The parts of the module. A part comes after those whose classes it extends or uses as defaults.

#include "casters.h"
#include "reprise/device.h"

namespace reprise::python {

using nb::literals::operator""_a;

nb::class_<Tensor> bind_tensor(nb::module_& module);
nb::class_<Device> bind_device(nb::module_& module);
void bind_dlpack(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_ops(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_program(nb::module_& module, nb::class_<Device>& device);
void bind_stages(nb::module_& module);
void bind_profile(nb::module_& module);
void bind_optimizers(nb::module_& module);
void bind_collectives(nb::module_& module);
void bind_input_queue(nb::module_& module);
void bind_training(nb::module_& module);

/// Calls a function of `reprise._host`. Needs the GIL.
template <class... Arguments>
nb::object call_host(const char* function, const Arguments&... arguments) {
  return invoke(nb::getattr(nb::module_::import_("reprise._host"), function),
                nb::make_tuple(arguments...));
}

/// A dense tensor with the `values` of nested lists or a host array. Needs the GIL.
[[nodiscard]] Tensor tensor_of(const Device& device, nb::handle values, std::optional<DType> dtype,
                               std::string_view tag);

}  // namespace reprise::python
