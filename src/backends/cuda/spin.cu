#include <cstdint>

#include "backends/cuda/check.h"
#include "backends/cuda/clock.h"
#include "backends/cuda/native.h"
#include "backends/cuda/spin.h"

namespace reprise::cuda {
namespace {

__device__ std::uint64_t now_ns() {
  std::uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin_kernel(std::uint64_t duration_ns) {
  const std::uint64_t start = now_ns();
  while (now_ns() - start < duration_ns) {
  }
}

}  // namespace

extern "C" __global__ void reprise_note_time(std::uint64_t* place) {
  *place = now_ns();
}

void note_time(backend::Stream& stream, std::uint64_t* place) {
  const DeviceScope scope(stream.device());
  const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = 1, .stream = native(stream)};
  check(cudaLaunchKernelEx(&config, reprise_note_time, place), "launching a timing mark");
}

void spin(backend::Stream& stream, std::chrono::nanoseconds duration) {
  spin(native(stream), duration);
}

void spin(cudaStream_t stream, std::chrono::nanoseconds duration) {
  const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = 1, .stream = stream};
  check(cudaLaunchKernelEx(&config, spin_kernel, static_cast<std::uint64_t>(duration.count())),
        "launching the calibration kernel");
}

}  // namespace reprise::cuda
