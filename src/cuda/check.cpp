#include "cuda/check.h"

#include <fmt/format.h>

#include "base/log.h"
#include "reprise/error.h"

namespace reprise::cuda {

void check(cudaError_t status, std::string_view call) {
  if (succeeded(status)) return;
  throw BackendError(fmt::format("{} failed: {} ({})", call, cudaGetErrorString(status),
                                 cudaGetErrorName(status)));
}

bool succeeded(cudaError_t status) noexcept {
  if (status == cudaSuccess) return true;
  // Any other error is the host's own, and is left for it to find.
  if (cudaPeekAtLastError() == status) (void)cudaGetLastError();
  return false;
}

void warn_on_failure(cudaError_t status, std::string_view call) noexcept {
  if (succeeded(status) || status == cudaErrorCudartUnloading) return;
  LOG(WARNING) << call << " failed: " << cudaGetErrorString(status);
}

}  // namespace reprise::cuda
