#include "record/eager.h"

#include <mutex>
#include <utility>
#include <vector>

#include "debug/checks.h"
#include "device/device_state.h"
#include "tensor/storage.h"

namespace reprise::runtime {
namespace {

// The whole allocations that the operands are parts of.
std::vector<NamedMemory> surroundings_of(std::span<const Tensor> inputs,
                                         std::span<const Tensor> outputs) {
  std::vector<NamedMemory> regions;
  for (const std::span<const Tensor> tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) {
      const Storage& storage = *TensorAccess::storage(tensor);
      regions.push_back({.name = describe("tensor", storage.label()),
                         .bytes = {storage.data(), storage.size_bytes()}});
    }
  }
  return regions;
}

}  // namespace

void run_now(const Device& device, const Op& op, const Label& label, std::span<const Tensor> inputs,
             std::span<const Tensor> outputs, const Stream* stream) {
  const Stream& target = device.impl().stream_or_compute(stream, "ExecOptions::stream");
  Signature signature;
  const auto resolve = [&](std::span<const Tensor> tensors, std::vector<Layout>& layouts) {
    std::vector<void*> addresses;
    for (const Tensor& tensor : tensors) {
      addresses.push_back(TensorAccess::address(tensor));
      layouts.push_back(tensor.layout());
      if (misalignment_of(addresses.back()) != 0) signature.aligned = false;
      TensorAccess::storage(tensor)->use_on(target);
    }
    return addresses;
  };
  const std::vector<void*> input_addresses = resolve(inputs, signature.inputs);
  const std::vector<void*> output_addresses = resolve(outputs, signature.outputs);

  if (device.impl().plan_only()) return;
  const DeviceScope scope(device.id());
  Kernel kernel = op.prepare(device, signature);
  if (has_checks(device)) {
    Subject subject{.op = op, .label = label, .signature = std::move(signature)};
    if (op.opaque()) subject.surroundings = surroundings_of(inputs, outputs);
    kernel = with_checks(device, std::move(subject), std::move(kernel));
  }
  const std::scoped_lock lock(target.impl()->launch_mutex());
  const Reservation workspace =
      kernel.workspace_bytes == 0
          ? Reservation()
          : device.reserve(kernel.workspace_bytes, {.space = Space::temporary, .stream = &target});
  kernel.launch({.stream = *target.impl(),
                 .inputs = input_addresses,
                 .outputs = output_addresses,
                 .workspace = workspace.data()});
}

}  // namespace reprise::runtime
