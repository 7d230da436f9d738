#pragma once

// The only public header that needs the CUDA Toolkit. Each function throws `InvalidArgument` for a
// stream or context of the CPU.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <curand.h>

#include "reprise/context.h"
#include "reprise/device.h"
#include "reprise/stream.h"
#include "reprise/visibility.h"

namespace reprise {
namespace REPRISE_API cuda {

/// For `DeviceOptions::compute_stream`. The legacy default stream may be lent too.
[[nodiscard]] inline LentStream lend(cudaStream_t stream) noexcept {
  return {stream};
}

// A closure's stream, and library handles bound to it. They are valid during that call only. Leave
// their stream and workspace as they are.

[[nodiscard]] cudaStream_t stream(const Context& context);
[[nodiscard]] cublasHandle_t cublas(const Context& context);
[[nodiscard]] cublasLtHandle_t cublas_lt(const Context& context);
[[nodiscard]] cudnnHandle_t cudnn(const Context& context);

/// A Philox generator that `Device::seed` starts again, with a sequence of its own for each stream.
/// Its position is host state, which a replay would freeze, so a capturable closure is refused it
/// with `InvalidState`.
[[nodiscard]] curandGenerator_t curand(const Context& context);

/// The CUDA stream behind `stream`, for work of the host's own.
[[nodiscard]] cudaStream_t stream(const Stream& stream);

}  // namespace cuda
}  // namespace reprise
