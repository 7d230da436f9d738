#include "cuda/cupti_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <string>

#include "reprise/error.h"

namespace reprise::cuda {
namespace {

template <class Function>
void look_up(Function& function, void* library, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) throw BackendError(fmt::format("CUPTI's library has no {}", name));
}

}  // namespace

const Cupti& cupti() {
  static const Cupti calls = [] {
    // The layout of its records is that of the major version.
    const std::string file = fmt::format("libcupti.so.{}", CUDA_VERSION / 1000);
    void* const library = dlopen(file.c_str(), RTLD_NOW);
    if (!library) throw BackendError(fmt::format("CUPTI cannot be loaded ({})", dlerror()));
    Cupti found;
    look_up(found.result_string, library, "cuptiGetResultString");
    look_up(found.subscribe, library, "cuptiSubscribe_v2");
    look_up(found.unsubscribe, library, "cuptiUnsubscribe");
    look_up(found.enable_domain, library, "cuptiEnableDomain");
    look_up(found.register_buffers, library, "cuptiActivityRegisterCallbacks");
    look_up(found.enable, library, "cuptiActivityEnable");
    look_up(found.disable, library, "cuptiActivityDisable");
    look_up(found.flush, library, "cuptiActivityFlushAll");
    look_up(found.next_record, library, "cuptiActivityGetNextRecord");
    look_up(found.graph_node_id, library, "cuptiGetGraphNodeId");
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
