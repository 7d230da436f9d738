#include "collective/cuda/nccl_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>

#include "base/symbols.h"
#include "collective/cuda/nccl_rules.h"
#include "reprise/error.h"

namespace reprise::collective {
namespace {

void* load() {
  constexpr const char* kName = "libnccl.so.2";
  // The settings of the host's own NCCL stay the host's. It may have read them already, too.
  if (void* const loaded = dlopen(kName, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  void* const library = Symbols<CommunicationError>::load("NCCL", kName).library;
  // See `may_capture`. NCCL has no other switch for it.
  (void)setenv(kGraphRegisterVariable, "0", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  return library;
}

}  // namespace

Nccl& nccl() {
  static Nccl calls = [] {
    const Symbols<CommunicationError> symbols{.owner = "NCCL", .library = load()};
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
