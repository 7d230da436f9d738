#include "backends/cuda/current_device.h"

#include "backends/cuda/check.h"
#include "backends/cuda/driver.h"
#include "backends/forks.h"

namespace reprise::cuda {
namespace {

bool lacks_context(int index) {
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  return driver().device(&device, index) == CUDA_SUCCESS &&
         driver().primary_context_state(device, &flags, &active) == CUDA_SUCCESS && active == 0;
}

}  // namespace

int exchange_device(int index) {
  claim_for_process(DeviceKind::cuda);
  int previous = 0;
  check(cudaGetDevice(&previous), "cudaGetDevice");
  // A thread that has not used CUDA yet reports GPU 0 but has no context. The runtime would bind
  // one on demand, but a closure's or a library's calls of the driver would fail.
  CUcontext context = nullptr;
  if (driver().get_context(&context) != CUDA_SUCCESS || context == nullptr || previous != index) {
    check(cudaSetDevice(index), "cudaSetDevice");
  }
  return previous;
}

void restore_device(int index) noexcept {
  // A thread that never chose a GPU reports GPU 0, where cudaSetDevice would make a context of some
  // hundred megabytes. Unbinding the thread instead is enough if it then reports the same again.
  if (int current = -1; lacks_context(index) && driver().set_context(nullptr) == CUDA_SUCCESS &&
                        succeeded(cudaGetDevice(&current)) && current == index) {
    return;
  }
  warn_on_failure(cudaSetDevice(index), "cudaSetDevice");
}

void wait_for_whole_gpu() {
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

}  // namespace reprise::cuda
