#include "cuda_stream.h"

#if REPRISE_CUDA
#include "reprise/cuda.h"
#endif

namespace reprise::python {

std::uintptr_t stream_handle(const Device& device, [[maybe_unused]] const Stream& stream) {
  if (device.id().kind == DeviceKind::cpu) return 0;
#if REPRISE_CUDA
  return reinterpret_cast<std::uintptr_t>(cuda::stream(stream));
#else
  return 0;
#endif
}

}  // namespace reprise::python
