#include "reprise/device_id.h"

#include "backends/cpu/properties.h"
#include "backends/cuda/current_device.h"
#include "backends/cuda/location.h"
#include "base/build.h"
#include "device/inventory.h"

namespace reprise {

std::string to_string(DeviceId id) {
  return id.kind == DeviceKind::cpu ? "cpu" : "cuda:" + std::to_string(id.index);
}

const std::vector<DeviceProperties>& list_devices() {
  static const auto* const listed = [] {
    auto* const devices = new std::vector(gpu_inventory().gpus);
    devices->insert(devices->begin(), cpu::properties());
    return devices;
  }();
  return *listed;
}

DeviceId device_of(const void* pointer) {
  if constexpr (kCudaBuilt) {
    return cuda::locate(pointer).device;
  } else {
    return {};
  }
}

DeviceScope::DeviceScope(DeviceId id) {
  if (id.kind == DeviceKind::cpu) return;
  (void)visible_gpu(gpu_inventory(), id.index);
  if constexpr (kCudaBuilt) {
    if (const int previous = cuda::exchange_device(id.index); previous != id.index) {
      previous_ = previous;
    }
  }
}

DeviceScope::~DeviceScope() {
  if constexpr (kCudaBuilt) {
    if (previous_ >= 0) cuda::restore_device(previous_);
  }
}

}  // namespace reprise
