#include "collective/cuda/nccl_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "reprise/error.h"

namespace reprise::collective {
namespace {

template <class Function>
void look_up(Function& function, void* library, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) throw CommunicationError(fmt::format("NCCL's library has no {}", name));
}

}  // namespace

const Nccl& nccl() {
  static const Nccl calls = [] {
    void* const library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library) throw CommunicationError(fmt::format("NCCL cannot be loaded ({})", dlerror()));
    Nccl found;
    look_up(found.error_string, library, "ncclGetErrorString");
    look_up(found.last_error, library, "ncclGetLastError");
    look_up(found.unique_id, library, "ncclGetUniqueId");
    look_up(found.join, library, "ncclCommInitRankConfig");
    look_up(found.finalize, library, "ncclCommFinalize");
    look_up(found.destroy, library, "ncclCommDestroy");
    look_up(found.abort, library, "ncclCommAbort");
    look_up(found.async_error, library, "ncclCommGetAsyncError");
    look_up(found.rank, library, "ncclCommUserRank");
    look_up(found.size, library, "ncclCommCount");
    look_up(found.gpu, library, "ncclCommCuDevice");
    look_up(found.group_start, library, "ncclGroupStart");
    look_up(found.group_end, library, "ncclGroupEnd");
    look_up(found.all_reduce, library, "ncclAllReduce");
    look_up(found.broadcast, library, "ncclBroadcast");
    look_up(found.all_gather, library, "ncclAllGather");
    look_up(found.reduce_scatter, library, "ncclReduceScatter");
    return found;
  }();
  return calls;
}

void check(ncclResult_t status, std::string_view call) {
  if (status == ncclSuccess) return;
  throw CommunicationError(fmt::format("{} failed: {}. {}", call, nccl().error_string(status),
                                       nccl().last_error(nullptr)));
}

}  // namespace reprise::collective
