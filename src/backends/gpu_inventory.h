#pragma once

#include <string>
#include <vector>

#include "reprise/device_id.h"

namespace reprise {

/// The GPUs that this process can see.
struct GpuInventory {
  std::vector<DeviceProperties> gpus;
  /// Why there is none, if so.
  std::string absence;
};

/// Whether Reprise's kernels run on a GPU of this major compute capability.
[[nodiscard]] constexpr bool supports_capability(int major) {
  return major >= 8;
}

}  // namespace reprise
