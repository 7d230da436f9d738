#include "backends/cuda/nvml.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <cstdint>

#include "base/symbols.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

// These follow nvml.h, which not every installation of the toolkit has.
using Status = int;
using Gpu = void*;
constexpr Status kSuccess = 0;
constexpr int kProcessorClock = 1;  // NVML_CLOCK_SM
constexpr int kMemoryClock = 2;     // NVML_CLOCK_MEM

struct Throttle {
  std::uint64_t bits = 0;
  std::string_view cause;
};

// Bit 0 only says that the GPU is idle.
constexpr std::array kThrottles{
    Throttle{0x002, "a setting of its clocks"},
    Throttle{0x004, "its power limit"},
    Throttle{0x008, "a slowdown of the hardware"},
    Throttle{0x010, "another GPU of its sync boost group"},
    Throttle{0x020 | 0x040, "its temperature"},
    Throttle{0x080, "the power supply's brake"},
    Throttle{0x100, "the display's clock"},
    Throttle{0x200, "its board's limit"},
    Throttle{0x400, "its reliability policy"},
};

struct Nvml {
  Status (*find)(const char* pci_bus_id, Gpu*) = nullptr;
  Status (*clock)(Gpu, int kind, unsigned* mhz) = nullptr;
  Status (*most_clock)(Gpu, int kind, unsigned* mhz) = nullptr;
  Status (*throttles)(Gpu, std::uint64_t* bits) = nullptr;
};

std::optional<Nvml> load() try {
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return std::nullopt;
  const Symbols<BackendError> symbols{.owner = "NVML", .library = library};
  Status (*start)() = nullptr;
  Nvml found;
  symbols.look_up(start, "nvmlInit_v2");
  symbols.look_up(found.find, "nvmlDeviceGetHandleByPciBusId_v2");
  symbols.look_up(found.clock, "nvmlDeviceGetClockInfo");
  symbols.look_up(found.most_clock, "nvmlDeviceGetMaxClockInfo");
  symbols.look_up(found.throttles, "nvmlDeviceGetCurrentClocksEventReasons");
  return start() == kSuccess ? std::optional(found) : std::nullopt;
} catch (const BackendError&) {
  return std::nullopt;
}

}  // namespace

backend::ClockReader clock_reader(int gpu) {
  static const std::optional<Nvml> loaded = load();
  if (!loaded) return {};
  // NVML numbers the GPUs in its own way, and ignores CUDA_VISIBLE_DEVICES.
  std::array<char, 32> bus_id{};
  if (cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size() - 1, gpu) != cudaSuccess) {
    (void)cudaGetLastError();
    return {};
  }
  Gpu handle = nullptr;
  unsigned most_mhz = 0;
  if (loaded->find(bus_id.data(), &handle) != kSuccess ||
      loaded->most_clock(handle, kProcessorClock, &most_mhz) != kSuccess) {
    return {};
  }
  return [nvml = *loaded, handle, most_mhz]() -> std::optional<backend::ClockReading> {
    backend::ClockReading reading{.most_processor_mhz = most_mhz};
    std::uint64_t bits = 0;
    if (nvml.clock(handle, kProcessorClock, &reading.processor_mhz) != kSuccess ||
        nvml.clock(handle, kMemoryClock, &reading.memory_mhz) != kSuccess) {
      return std::nullopt;
    }
    if (nvml.throttles(handle, &bits) != kSuccess) return reading;
    for (const Throttle& throttle : kThrottles) {
      if ((bits & throttle.bits) != 0) reading.throttled_by.push_back(throttle.cause);
    }
    return reading;
  };
}

}  // namespace reprise::cuda
