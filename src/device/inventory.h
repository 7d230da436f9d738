#pragma once

#include <optional>
#include <string_view>

#include "backends/gpu_inventory.h"

namespace reprise {

/// Asked once, and kept until the process ends.
[[nodiscard]] const GpuInventory& gpu_inventory();

/// The hardware that `Device::open` is asked for, or nothing for "auto". Throws `InvalidArgument`.
[[nodiscard]] std::optional<DeviceId> parse_device_name(std::string_view name);

/// Throws `DeviceUnavailable`, with the cause, if there is no such GPU.
[[nodiscard]] const DeviceProperties& visible_gpu(const GpuInventory& inventory, int index);

/// As `visible_gpu`, and it also refuses a GPU that is too old.
[[nodiscard]] const DeviceProperties& supported_gpu(const GpuInventory& inventory, int index);

/// What "auto" opens: the first supported GPU, or else the CPU.
[[nodiscard]] const DeviceProperties& best_device(const GpuInventory& inventory);

}  // namespace reprise
