#include "cuda/inventory.h"

#include <fmt/format.h>

#include "cuda/check.h"
#include "device/forks.h"

namespace reprise::cuda {
namespace {

std::string explain(cudaError_t status) {
  int version = 0;
  if (succeeded(cudaDriverGetVersion(&version)) && version == 0) {
    return "no NVIDIA driver is installed";
  }
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}.{}, and this build needs {}.0",
                       version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaErrorInitializationError) {
    return "CUDA cannot start, as happens in a fork of a process that has started it "
           "(cudaErrorInitializationError)";
  }
  return fmt::format("{} ({})", cudaGetErrorString(status), cudaGetErrorName(status));
}

}  // namespace

GpuInventory take_inventory() {
  claim_for_process(DeviceKind::cuda);  // Counting the GPUs starts the driver.
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); !succeeded(status)) {
    return {.absence = explain(status)};
  }
  if (count == 0) return {.absence = explain(cudaErrorNoDevice)};
  GpuInventory inventory;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu{};
    if (const cudaError_t status = cudaGetDeviceProperties(&gpu, index); !succeeded(status)) {
      return {.absence = explain(status)};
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

}  // namespace reprise::cuda
