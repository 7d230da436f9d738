#include "backends/cuda/cupti_library.h"

#include <fmt/format.h>

#include <string>

#include "base/symbols.h"
#include "reprise/error.h"

namespace reprise::cuda {

const Cupti& cupti() {
  static const Cupti calls = [] {
    // The layout of its records is that of the major version.
    const std::string file = fmt::format("libcupti.so.{}", CUDA_VERSION / 1000);
    const auto symbols = Symbols<BackendError>::load("CUPTI", file);
    Cupti found;
    symbols.look_up(found.result_string, "cuptiGetResultString");
    symbols.look_up(found.subscribe, "cuptiSubscribe_v2");
    symbols.look_up(found.unsubscribe, "cuptiUnsubscribe");
    symbols.look_up(found.enable_domain, "cuptiEnableDomain");
    symbols.look_up(found.register_buffers, "cuptiActivityRegisterCallbacks");
    symbols.look_up(found.enable, "cuptiActivityEnable");
    symbols.look_up(found.disable, "cuptiActivityDisable");
    symbols.look_up(found.flush, "cuptiActivityFlushAll");
    symbols.look_up(found.next_record, "cuptiActivityGetNextRecord");
    symbols.look_up(found.graph_node_id, "cuptiGetGraphNodeId");
    return found;
  }();
  return calls;
}

void check(CUptiResult status, std::string_view call) {
  if (status == CUPTI_SUCCESS) return;
  const char* message = "an unknown error";
  (void)cupti().result_string(status, &message);
  throw BackendError(fmt::format("{} failed: {}", call, message));
}

}  // namespace reprise::cuda
