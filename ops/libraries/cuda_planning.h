#pragma once

#include <mutex>

#include "backends/cuda/backend.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/cuda/stream.h"
#include "device/device_state.h"

namespace reprise::ops {

/// The library handles with which a device's kernels are chosen. They are this thread's while it
/// lives.
///
/// Those of the compute stream would not do. A thread that plans holds its program, and one that
/// holds the compute stream may be waiting for that program.
class PlanningHandles {
 public:
  explicit PlanningHandles(const Device& device)
      : stream_(&cuda::as_cuda(cuda::planning_stream(device.impl().backend()))),
        lock_(stream_->launch_mutex()) {}

  [[nodiscard]] cublasLtHandle_t cublas_lt() const { return stream_->cublas_lt(); }
  [[nodiscard]] cudnnHandle_t cudnn() const { return stream_->cudnn(); }

 private:
  cuda::CudaStream* stream_;
  std::scoped_lock<std::recursive_mutex> lock_;
  cuda::RelaxedCapture may_load_kernels_;
};

}  // namespace reprise::ops
