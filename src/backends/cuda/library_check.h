#pragma once

#include <cublas_v2.h>
#include <cudnn.h>
#include <curand.h>

#include <string_view>

#include "backends/cuda/check.h"  // IWYU pragma: export

namespace reprise::cuda {

// Unless `status` is success, each throws `BackendError` with `call` and the library's message.

void check(cublasStatus_t status, std::string_view call);
void check(curandStatus_t status, std::string_view call);
void check(cudnnStatus_t status, std::string_view call);

}  // namespace reprise::cuda
