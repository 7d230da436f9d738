#pragma once

#include <cuda_runtime_api.h>

#include <chrono>

namespace reprise::cuda {

/// Enqueues a kernel of one thread that runs for `duration` by the GPU's own clock.
void spin(cudaStream_t stream, std::chrono::nanoseconds duration);

}  // namespace reprise::cuda
