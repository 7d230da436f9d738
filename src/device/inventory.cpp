#include "device/inventory.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <system_error>
#include <utility>

#include "backends/cpu/properties.h"
#include "backends/cuda/inventory.h"
#include "base/build.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise {

const GpuInventory& gpu_inventory() {
  if constexpr (kCudaBuilt) {
    return cuda::inventory();
  } else {
    // Never destroyed, since a device may be a static object of the host.
    static const auto* const none =
        new GpuInventory{.absence = "this build of Reprise has no CUDA backend"};
    return *none;
  }
}

std::optional<DeviceId> parse_device_name(std::string_view name) {
  if (name == "auto") return std::nullopt;
  if (name == "cpu") return DeviceId{};
  DeviceId gpu{.kind = DeviceKind::cuda};
  if (name == "cuda") return gpu;
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    const std::string_view digits = name.substr(kPrefix.size());
    const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), gpu.index);
    if (result.ec == std::errc() && gpu.index >= 0 && to_string(gpu) == name) return gpu;
  }
  throw InvalidArgument(fmt::format(
      R"(Device::open: {} names no device; use "auto", "cpu", "cuda" or "cuda:N")", quote(name)));
}

const DeviceProperties& visible_gpu(const GpuInventory& inventory, int index) {
  const std::size_t count = inventory.gpus.size();
  if (index >= 0 && std::cmp_less(index, count)) return inventory.gpus[index];
  const std::string cause =
      count == 0 ? inventory.absence
                 : fmt::format("this process sees {} GPU{}", count, count == 1 ? "" : "s");
  throw DeviceUnavailable(fmt::format("cuda:{} is not available: {}", index, cause));
}

const DeviceProperties& supported_gpu(const GpuInventory& inventory, int index) {
  const DeviceProperties& gpu = visible_gpu(inventory, index);
  if (gpu.supported) return gpu;
  throw DeviceUnavailable(fmt::format(
      "cuda:{} ({}) is not supported: its compute capability is {}.{}, and Reprise needs 8.0 or "
      "later",
      index, gpu.name, gpu.compute_major, gpu.compute_minor));
}

const DeviceProperties& best_device(const GpuInventory& inventory) {
  const auto gpu = std::ranges::find_if(inventory.gpus, &DeviceProperties::supported);
  return gpu != inventory.gpus.end() ? *gpu : cpu::properties();
}

}  // namespace reprise
