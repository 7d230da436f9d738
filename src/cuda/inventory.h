#pragma once

#include "device/inventory.h"

namespace reprise::cuda {

/// Asks the driver, and makes no context.
[[nodiscard]] GpuInventory take_inventory();

}  // namespace reprise::cuda
