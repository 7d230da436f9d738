#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace reprise::cuda {

/// Throws `DeviceLost` if `status`, the result of `call`, says that a kernel has faulted.
void check_not_lost(cudaError_t status, std::string_view call);

/// Asks the current GPU. For the failure of a math library's `call`, whose status does not tell.
void check_not_lost(std::string_view call);

}  // namespace reprise::cuda
