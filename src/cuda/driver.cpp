#include "cuda/driver.h"

#include <fmt/format.h>

#include "cuda/check.h"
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
    look_up(found.device, "cuDeviceGet");
    look_up(found.primary_context_state, "cuDevicePrimaryCtxGetState");
    return found;
  }();
  return calls;
}

}  // namespace reprise::cuda
