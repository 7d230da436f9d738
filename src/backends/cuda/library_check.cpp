#include "backends/cuda/library_check.h"

#include <fmt/format.h>

#include <array>

#include "backends/cuda/lost_context.h"
#include "backends/cuda/math_libraries.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

// cuRAND has no function for this.
std::string_view describe(curandStatus_t status) {
  switch (status) {
    case CURAND_STATUS_VERSION_MISMATCH:
      return "its header and library differ in version";
    case CURAND_STATUS_NOT_INITIALIZED:
      return "the generator was never made";
    case CURAND_STATUS_ALLOCATION_FAILED:
      return "out of memory";
    case CURAND_STATUS_TYPE_ERROR:
      return "wrong type of generator";
    case CURAND_STATUS_OUT_OF_RANGE:
      return "an argument is out of range";
    case CURAND_STATUS_LENGTH_NOT_MULTIPLE:
      return "the count is not a multiple of the dimension";
    case CURAND_STATUS_LAUNCH_FAILURE:
      return "a kernel did not launch";
    case CURAND_STATUS_PREEXISTING_FAILURE:
      return "an earlier CUDA call had failed";
    case CURAND_STATUS_INITIALIZATION_FAILED:
      return "CUDA did not start";
    case CURAND_STATUS_DOUBLE_PRECISION_REQUIRED:
    case CURAND_STATUS_ARCH_MISMATCH:
      return "the GPU lacks a feature";
    default:
      return "internal error";
  }
}

}  // namespace

void check(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  (void)cudaGetLastError();
  check_not_lost(call);
  // The status may be either library's. cuBLAS loads cuBLASLt, but not the other way round.
  throw BackendError(fmt::format("{} failed: {} ({})", call,
                                 cublas_lt_library().status_string(status),
                                 cublas_lt_library().status_name(status)));
}

void check(curandStatus_t status, std::string_view call) {
  if (status == CURAND_STATUS_SUCCESS) return;
  (void)cudaGetLastError();
  check_not_lost(call);
  throw BackendError(fmt::format("{} failed: {} (cuRAND status {})", call, describe(status),
                                 static_cast<int>(status)));
}

void check(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  (void)cudaGetLastError();
  check_not_lost(call);
  std::array<char, 512> detail{};
  cudnn_library().last_error(detail.data(), detail.size() - 1);
  throw BackendError(fmt::format("{} failed: {}{}{}", call, cudnn_library().error_string(status),
                                 detail.front() == '\0' ? "" : ": ", detail.data()));
}

}  // namespace reprise::cuda
