#include "backends/cuda/inventory.h"

#include "backends/cuda/check.h"
#include "backends/cuda/driver.h"
#include "backends/forks.h"

namespace reprise::cuda {
namespace {

GpuInventory take_inventory() {
  claim_for_process(DeviceKind::cuda);  // Counting the GPUs starts the driver.
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); !succeeded(status)) {
    return {.absence = explain_failed_start(status)};
  }
  if (count == 0) return {.absence = explain_failed_start(cudaErrorNoDevice)};
  GpuInventory inventory;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu{};
    if (const cudaError_t status = cudaGetDeviceProperties(&gpu, index); !succeeded(status)) {
      return {.absence = explain_failed_start(status)};
    }
    inventory.gpus.push_back({.id = {.kind = DeviceKind::cuda, .index = index},
                              .name = gpu.name,
                              .memory_bytes = gpu.totalGlobalMem,
                              .processors = gpu.multiProcessorCount,
                              .compute_major = gpu.major,
                              .compute_minor = gpu.minor,
                              .max_threads_per_block = gpu.maxThreadsPerBlock,
                              .shared_memory_bytes_per_block = gpu.sharedMemPerBlock,
                              .supported = supports_capability(gpu.major)});
  }
  return inventory;
}

}  // namespace

const GpuInventory& inventory() {
  // Never destroyed, since a device may be a static object of the host.
  static const auto* const taken = new GpuInventory(take_inventory());
  return *taken;
}

}  // namespace reprise::cuda
