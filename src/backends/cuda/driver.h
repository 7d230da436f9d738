#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <string>

namespace reprise::cuda {

/// Calls of the driver that the runtime has no twin for, or none that leaves contexts unmade. They
/// are looked up through the runtime, so the driver's library is not linked.
struct Driver {
  PFN_cuPointerGetAttributes_v7000 pointer_attributes = nullptr;
  PFN_cuCtxGetCurrent_v4000 get_context = nullptr;
  PFN_cuCtxSetCurrent_v4000 set_context = nullptr;
  PFN_cuCtxGetId_v12000 context_id = nullptr;
  PFN_cuDeviceGet_v2000 device = nullptr;
  PFN_cuDevicePrimaryCtxGetState_v7000 primary_context_state = nullptr;
  PFN_cuTensorMapEncodeTiled_v12000 encode_tensor_map = nullptr;
};

/// Throws `BackendError` on a machine with no driver.
[[nodiscard]] const Driver& driver();

/// The likely cause, if counting the GPUs or starting one gave `status`.
[[nodiscard]] std::string explain_failed_start(cudaError_t status);

}  // namespace reprise::cuda
