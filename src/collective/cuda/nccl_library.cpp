#include "collective/cuda/nccl_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/symbols.h"
#include "reprise/error.h"

namespace reprise::collective {

const Nccl& nccl() {
  static const Nccl calls = [] {
    void* const library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library) throw CommunicationError(fmt::format("NCCL cannot be loaded ({})", dlerror()));
    const Symbols<CommunicationError> symbols{.owner = "NCCL", .library = library};
    Nccl found;
    symbols.look_up(found.error_string, "ncclGetErrorString");
    symbols.look_up(found.last_error, "ncclGetLastError");
    symbols.look_up(found.unique_id, "ncclGetUniqueId");
    symbols.look_up(found.join, "ncclCommInitRankConfig");
    symbols.look_up(found.finalize, "ncclCommFinalize");
    symbols.look_up(found.destroy, "ncclCommDestroy");
    symbols.look_up(found.abort, "ncclCommAbort");
    symbols.look_up(found.async_error, "ncclCommGetAsyncError");
    symbols.look_up(found.rank, "ncclCommUserRank");
    symbols.look_up(found.size, "ncclCommCount");
    symbols.look_up(found.gpu, "ncclCommCuDevice");
    symbols.look_up(found.group_start, "ncclGroupStart");
    symbols.look_up(found.group_end, "ncclGroupEnd");
    symbols.look_up(found.all_reduce, "ncclAllReduce");
    symbols.look_up(found.broadcast, "ncclBroadcast");
    symbols.look_up(found.all_gather, "ncclAllGather");
    symbols.look_up(found.reduce_scatter, "ncclReduceScatter");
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
