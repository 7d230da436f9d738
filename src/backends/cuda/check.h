#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace reprise::cuda {

/// Unless `status` is success, throws `BackendError` with `call` and CUDA's message. It first
/// clears this thread's last error, which the host would otherwise find after a launch of its own.
/// `cuda/library_check.h` has the overloads for the math libraries.
void check(cudaError_t status, std::string_view call);

/// Whether `status` is success. A failure is cleared like that of `check`, and goes no further.
[[nodiscard]] bool succeeded(cudaError_t status) noexcept;

/// For destructors: logs a failure, unless it only says that the process is ending.
void warn_on_failure(cudaError_t status, std::string_view call) noexcept;

}  // namespace reprise::cuda
