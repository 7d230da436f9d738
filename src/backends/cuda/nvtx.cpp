#include "backends/cuda/nvtx.h"

#include <nvtx3/nvToolsExt.h>

namespace reprise::cuda {
namespace {

nvtxDomainHandle_t domain() {
  static auto* const handle = nvtxDomainCreateA("Reprise");
  return handle;
}

}  // namespace

void push_range(const char* name) noexcept {
  const nvtxEventAttributes_t attributes{.version = NVTX_VERSION,
                                         .size = sizeof(nvtxEventAttributes_t),
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message = {.ascii = name}};
  (void)nvtxDomainRangePushEx(domain(), &attributes);
}

void pop_range() noexcept {
  (void)nvtxDomainRangePop(domain());
}

}  // namespace reprise::cuda
