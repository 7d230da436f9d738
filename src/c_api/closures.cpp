#include <array>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "c_api/handles.h"
#include "c_api/streams.h"

namespace reprise::c_api {
namespace {

constexpr std::array kPhases{Phase::forward, Phase::backward, Phase::update};

struct ForeignClosure {
  void operator()(const Context& context) const {
    std::vector<const void*> read_addresses;
    std::vector<void*> write_addresses;
    read_addresses.reserve(reads.size());
    write_addresses.reserve(writes.size());
    for (const Tensor& tensor : reads) read_addresses.push_back(context.read<void>(tensor));
    for (const Tensor& tensor : writes) write_addresses.push_back(context.write<void>(tensor));
    const RepriseLaunch launch{.struct_size = sizeof(RepriseLaunch),
                               .reads = read_addresses.data(),
                               .read_count = reads.size(),
                               .writes = write_addresses.data(),
                               .write_count = writes.size(),
                               .scratch = context.scratch().data(),
                               .scratch_bytes = context.scratch().size(),
                               .stream = handle_of(context.stream(), kind)};
    const Callback callback;
    callback.check(function(user_data.get(), &launch), "its function");
  }

  decltype(RepriseClosure::function) function;
  std::shared_ptr<void> user_data;
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;
  DeviceKind kind;
};

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

RepriseStatus reprise_exec(const RepriseDevice* device, const RepriseClosure* closure) {
  return status_of("reprise_exec", [&] {
    const RepriseClosure given = read_struct<120>(required(closure, "closure"), "closure");
    const std::shared_ptr<void> user_data = own(given.user_data, given.release);
    const Device owner = *checked(device, "device");
    // C is given no cuBLAS handle, so it needs no workspace for one.
    ExecOptions options{.reads = tensors_of(given.reads, given.read_count, "reads"),
                        .writes = tensors_of(given.writes, given.write_count, "writes"),
                        .capturable = given.capturable != 0,
                        .scratch_bytes = given.scratch_bytes,
                        .blas_workspace_bytes = 0,
                        .flops = given.flops};
    if (given.arithmetic != nullptr) options.arithmetic = given.arithmetic;
    std::optional<Scope> phase;
    if (given.phase != REPRISE_PHASE_FORWARD) {
      phase.emplace("", meaning_of(given.phase, kPhases, "phase"));
    }
    owner.exec(required(given.name, "name"), options,
               ForeignClosure{.function = required(given.function, "function"),
                              .user_data = user_data,
                              .reads = options.reads,
                              .writes = options.writes,
                              .kind = owner.id().kind},
               {given.file, static_cast<std::uint32_t>(given.line)});
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace reprise::c_api
