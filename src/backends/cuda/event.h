#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "backends/backend.h"
#include "backends/cuda/owned.h"

namespace reprise::cuda {

class CudaEvent final : public backend::Event {
 public:
  CudaEvent(DeviceId device, backend::EventUse use);

  [[nodiscard]] cudaEvent_t native() const { return event_.get(); }
  /// `stream` belongs to this event's GPU.
  void record_on(cudaStream_t stream);

  [[nodiscard]] DeviceId device() const override { return device_; }
  void record(backend::Stream& stream) override;
  [[nodiscard]] bool done() const override;
  void wait() const override;
  [[nodiscard]] Microseconds since(const backend::Event& start) const override;

 private:
  DeviceId device_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

/// The answer of `cudaEventQuery` or `cudaStreamQuery`. Throws `BackendError` for a failure.
[[nodiscard]] bool is_ready(cudaError_t status, std::string_view call);

}  // namespace reprise::cuda
