#pragma once

// cuDNN's frontend, whose calls of cuDNN throw `BackendError` when that fails. The frontend itself
// drops the status of some, and goes on with descriptors that were never made.

#include <cudnn.h>

#include <string_view>

#include "backends/cuda/library_check.h"

namespace reprise::ops::cudnn {

/// Passes on success, and a refusal of the problem or of an engine.
inline cudnnStatus_t unless_failed(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR ||
      status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    cuda::check(status, call);
  }
  return status;
}

}  // namespace reprise::ops::cudnn

// NOLINTBEGIN(readability-identifier-naming, cppcoreguidelines-macro-usage): they stand in for
// calls.
#define REPRISE_CUDNN(call, ...) ::reprise::ops::cudnn::unless_failed((call)(__VA_ARGS__), #call)
#define cudnnBackendCreateDescriptor(...) REPRISE_CUDNN(cudnnBackendCreateDescriptor, __VA_ARGS__)
#define cudnnBackendSetAttribute(...) REPRISE_CUDNN(cudnnBackendSetAttribute, __VA_ARGS__)
#define cudnnBackendGetAttribute(...) REPRISE_CUDNN(cudnnBackendGetAttribute, __VA_ARGS__)
#define cudnnBackendFinalize(...) REPRISE_CUDNN(cudnnBackendFinalize, __VA_ARGS__)
// NOLINTEND(readability-identifier-naming, cppcoreguidelines-macro-usage)

#include <cudnn_frontend.h>

#undef cudnnBackendCreateDescriptor
#undef cudnnBackendSetAttribute
#undef cudnnBackendGetAttribute
#undef cudnnBackendFinalize
#undef REPRISE_CUDNN
