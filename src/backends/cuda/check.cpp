#include "backends/cuda/check.h"

#include <fmt/format.h>

#include "backends/cuda/lost_context.h"
#include "backends/cuda/relaxed_capture.h"
#include "base/log.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

// Those after which, by driver_types.h, "the process must be terminated and relaunched".
bool ends_context(cudaError_t status) {
  switch (status) {
    case cudaErrorAssert:
    case cudaErrorContained:
    case cudaErrorExternalDevice:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorMpsClientTerminated:
    case cudaErrorTensorMemoryLeak:
      return true;
    default:
      return false;
  }
}

}  // namespace

void check_not_lost(cudaError_t status, std::string_view call) {
  if (succeeded(status) || !ends_context(status)) return;
  throw DeviceLost(fmt::format(
      "the CUDA context is lost, as a kernel faulted before {} returned: {} ({}). Restart the "
      "process; with REPRISE_CHECKS=faults, the error names the node",
      call, cudaGetErrorString(status), cudaGetErrorName(status)));
}

void check_not_lost(std::string_view call) {
  const RelaxedCapture relaxed;
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  // Any call that needs the context would do. This one uses no stream, and does not wait.
  check_not_lost(cudaMemGetInfo(&free_bytes, &total_bytes), call);
}

void check(cudaError_t status, std::string_view call) {
  if (succeeded(status)) return;
  check_not_lost(status, call);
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
  if (succeeded(status) || status == cudaErrorCudartUnloading || ends_context(status)) return;
  LOG(WARNING) << call << " failed: " << cudaGetErrorString(status);
}

}  // namespace reprise::cuda
