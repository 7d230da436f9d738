#include "backends/cuda/driver.h"

#include <fmt/format.h>

#include "backends/cuda/check.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

// Each function has the signature of its type in `Driver` at this version.
constexpr unsigned kVersion = 12000;

template <class Function>
void look_up(Function& function, const char* name) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault),
        "cudaGetDriverEntryPointByVersion");
  if (!address) throw BackendError(fmt::format("the CUDA driver has no {}", name));
  function = reinterpret_cast<Function>(address);
}

}  // namespace

const Driver& driver() {
  static const Driver calls = [] {
    Driver found;
    look_up(found.pointer_attributes, "cuPointerGetAttributes");
    look_up(found.get_context, "cuCtxGetCurrent");
    look_up(found.set_context, "cuCtxSetCurrent");
    look_up(found.context_id, "cuCtxGetId");
    look_up(found.device, "cuDeviceGet");
    look_up(found.primary_context_state, "cuDevicePrimaryCtxGetState");
    look_up(found.encode_tensor_map, "cuTensorMapEncodeTiled");
    return found;
  }();
  return calls;
}

std::string explain_failed_start(cudaError_t status) {
  int version = 0;
  if (succeeded(cudaDriverGetVersion(&version)) && version == 0) {
    return "no NVIDIA driver is installed";
  }
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}.{}, and this build needs {}.0",
                       version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaErrorInitializationError) {
    return "CUDA cannot start, as happens in a fork of a process that has started it "
           "(cudaErrorInitializationError)";
  }
  return fmt::format("{} ({})", cudaGetErrorString(status), cudaGetErrorName(status));
}

}  // namespace reprise::cuda
