#pragma once

#include <cuda_runtime_api.h>

#include "backends/backend.h"

namespace reprise::cuda {

// The CUDA objects behind a backend's, without the math libraries' headers. Each throws
// `InvalidArgument` for an object of the CPU.

[[nodiscard]] cudaStream_t native(backend::Stream& stream);
[[nodiscard]] cudaEvent_t native(const backend::Event& event);

}  // namespace reprise::cuda
