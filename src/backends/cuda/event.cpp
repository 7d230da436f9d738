#include "backends/cuda/event.h"

#include <chrono>

#include "backends/cuda/check.h"
#include "backends/cuda/native.h"
#include "backends/cuda/relaxed_capture.h"
#include "reprise/error.h"

namespace reprise::cuda {

CudaEvent::CudaEvent(DeviceId device, backend::EventUse use) : device_(device) {
  const DeviceScope scope(device_);
  const bool timed = use == backend::EventUse::timing;
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
        "cudaEventCreateWithFlags");
  event_.reset(event);
}

void CudaEvent::record_on(cudaStream_t stream) {
  const DeviceScope scope(device_);
  check(cudaEventRecord(native(), stream), "cudaEventRecord");
}

void CudaEvent::record(backend::Stream& stream) {
  record_on(cuda::native(stream));
}

bool CudaEvent::done() const {
  const DeviceScope scope(device_);
  const RelaxedCapture relaxed;
  return is_ready(cudaEventQuery(native()), "cudaEventQuery");
}

void CudaEvent::wait() const {
  const DeviceScope scope(device_);
  const RelaxedCapture relaxed;
  check(cudaEventSynchronize(native()), "cudaEventSynchronize");
}

Microseconds CudaEvent::since(const backend::Event& start) const {
  const DeviceScope scope(device_);
  const RelaxedCapture relaxed;
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, cuda::native(start), native()), "cudaEventElapsedTime");
  return std::chrono::duration<double, std::milli>(milliseconds);
}

bool is_ready(cudaError_t status, std::string_view call) {
  if (!succeeded(status) && status == cudaErrorNotReady) return false;
  check(status, call);
  return true;
}

cudaEvent_t native(const backend::Event& event) {
  const auto* const own = dynamic_cast<const CudaEvent*>(&event);
  if (!own) throw InvalidArgument("this event belongs to the CPU, so it has no CUDA event");
  return own->native();
}

}  // namespace reprise::cuda
