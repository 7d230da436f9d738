#pragma once

#include "backends/gpu_inventory.h"

namespace reprise::cuda {

/// Asks the driver once, and makes no context.
[[nodiscard]] const GpuInventory& inventory();

}  // namespace reprise::cuda
