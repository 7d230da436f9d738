#pragma once

#include <cupti.h>

#include <string_view>

namespace reprise::cuda {

/// CUPTI's functions. Its library is not linked, so programs start on a machine that has none.
struct Cupti {
  decltype(&cuptiGetResultString) result_string = nullptr;
  decltype(&cuptiSubscribe_v2) subscribe = nullptr;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  decltype(&cuptiEnableDomain) enable_domain = nullptr;
  decltype(&cuptiActivityRegisterCallbacks) register_buffers = nullptr;
  decltype(&cuptiActivityEnable) enable = nullptr;
  decltype(&cuptiActivityDisable) disable = nullptr;
  decltype(&cuptiActivityFlushAll) flush = nullptr;
  decltype(&cuptiActivityGetNextRecord) next_record = nullptr;
  decltype(&cuptiGetGraphNodeId) graph_node_id = nullptr;
};

/// Loads the library at the first call, for good. Throws `BackendError` if it cannot.
[[nodiscard]] const Cupti& cupti();

/// Unless `status` is success, throws `BackendError` with `call` and CUPTI's message.
void check(CUptiResult status, std::string_view call);

}  // namespace reprise::cuda
