#include "collective/nccl_carrier.h"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <fstream>
#include <mutex>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>

#include "backends/cuda/check.h"
#include "backends/cuda/native.h"
#include "base/element.h"
#include "base/host_name.h"
#include "base/log.h"
#include "collective/cuda/keys.h"
#include "collective/cuda/nccl_library.h"
#include "collective/cuda/nccl_rules.h"
#include "collective/cuda/watchdog.h"
#include "collective/time_limit.h"
#include "debug/checks.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "memory/teardown.h"
#include "reprise/error.h"

namespace reprise::collective {
namespace {

ncclDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::float32:
      return ncclFloat32;
    case DType::bfloat16:
      return ncclBfloat16;
    case DType::float16:
      return ncclFloat16;
    case DType::int32:
      return ncclInt32;
    case DType::int64:
      return ncclInt64;
    case DType::uint8:
    case DType::boolean:
      return ncclUint8;
  }
  refuse_dtype(dtype);
}

ncclRedOp_t operation_of(Combination combination) {
  if (combination == Combination::sum) return ncclSum;
  return combination == Combination::max ? ncclMax : ncclMin;
}

ncclResult_t enqueue(const Pattern& pattern, const void* from, void* to, std::size_t count,
                     ncclComm_t ranks, cudaStream_t stream) {
  const ncclDataType_t type = type_of(pattern.dtype);
  const ncclRedOp_t operation = operation_of(pattern.combination);
  switch (pattern.kind) {
    case Kind::all_reduce:
      return nccl().all_reduce(from, to, count, type, operation, ranks, stream);
    case Kind::broadcast:
      return nccl().broadcast(from, to, count, type, pattern.root, ranks, stream);
    case Kind::all_gather:
      return nccl().all_gather(from, to, count, type, ranks, stream);
    case Kind::reduce_scatter:
      break;
  }
  return nccl().reduce_scatter(from, to, count, type, operation, ranks, stream);
}

bool compares_floats(const Pattern& pattern) {
  return is_floating(pattern.dtype) && pattern.combination != Combination::sum;
}

bool has_failed(ncclResult_t status) {
  return status != ncclSuccess && status != ncclInProgress;
}

// The outcome of a call that returned `status`, or `ncclInProgress` if it has none in time.
ncclResult_t outcome(ncclResult_t status, ncclComm_t ranks, std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (status == ncclInProgress && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
    if (const ncclResult_t asked = nccl().async_error(ranks, &status); asked != ncclSuccess) {
      return asked;
    }
  }
  return status;
}

// It ends the kernels at once, but returns only when their graphs are gone and, perhaps, when the
// other ranks have aborted too. So nobody waits for it.
void start_abort(ncclComm_t ranks, DeviceId gpu) {
  std::thread([ranks, gpu] {
    memory::without_throwing("aborting NCCL", [&] {
      const DeviceScope scope(gpu);
      (void)nccl().abort(ranks);
    });
  }).detach();
}

enum class Ownership : std::uint8_t { own, lent };

class NcclCarrier final : public Carrier {
 public:
  NcclCarrier(Device device, ncclComm_t ranks, Ownership ownership,
              std::chrono::milliseconds timeout)
      : device_(std::move(device)), ranks_(ranks), ownership_(ownership), timeout_(timeout) {
    check(nccl().rank(ranks_, &rank_), "ncclCommUserRank");
    check(nccl().size(ranks_, &size_), "ncclCommCount");
    // NOLINTNEXTLINE(*-prefer-member-initializer): the size is known only here.
    capturable_ = may_capture(size_, std::getenv(kGraphRegisterVariable));
    LOG_IF(WARNING, !capturable_) << "collectives will run between the graphs of a step, with no "
                                  << "overlap: start the process with " << kGraphRegisterVariable
                                  << "=0 to have them captured";
    watchdog_.emplace(device_, timeout, [this](bool is_stuck) { return inspect(is_stuck); });
  }

  // Programs hold the carrier, so their graphs are gone by now. Ending waits for the other ranks,
  // so an exception that is on its way does not, and leaves the communicator to the process's end.
  ~NcclCarrier() override {
    memory::without_throwing("ending NCCL", [this] {
      device_.impl().streams().wait();
      watchdog_.reset();
      if (ownership_ == Ownership::lent || !ranks_ || std::uncaught_exceptions() > 0) return;
      const DeviceScope scope(device_.id());
      check(outcome(nccl().finalize(ranks_), ranks_, timeout_), "ncclCommFinalize");
      check(nccl().destroy(ranks_), "ncclCommDestroy");
    });
  }

  NcclCarrier(const NcclCarrier&) = delete;
  NcclCarrier& operator=(const NcclCarrier&) = delete;
  NcclCarrier(NcclCarrier&&) = delete;
  NcclCarrier& operator=(NcclCarrier&&) = delete;

  [[nodiscard]] std::string_view name() const override { return "NCCL"; }
  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] bool capturable() const override { return capturable_; }

  // NCCL wants a call to be captured by all ranks or by none.
  [[nodiscard]] std::string_view manner_in_steps() const override {
    if (capturable_ && !runtime::has_checks(device_)) return "NCCL in a CUDA graph\n";
    return "NCCL outside CUDA graphs: give all ranks the same checks and NCCL_GRAPH_REGISTER\n";
  }

  [[nodiscard]] runtime::Kernel prepare(const Pattern& pattern, const Counts& counts) override {
    if (compares_floats(pattern)) return prepare_with_keys(pattern, counts);
    return {.launch = [this, pattern, counts](const runtime::Launch& launch) {
      carry(pattern, counts, launch);
    }};
  }

 private:
  // The keys of all tensors travel as one piece, in place in the workspace.
  [[nodiscard]] runtime::Kernel prepare_with_keys(const Pattern& pattern, const Counts& counts) {
    const std::size_t total = std::reduce(counts.begin(), counts.end());
    const bool scatters = pattern.kind == Kind::reduce_scatter;
    const std::size_t parts = scatters ? size_ : 1;
    const std::size_t own_part = scatters ? rank_ : 0;
    const auto run = [this, pattern, counts, total, parts, own_part,
                      piece = Counts{total}](const runtime::Launch& launch) {
      const std::span keys(static_cast<std::int32_t*>(launch.workspace), parts * total);
      const std::span results = keys.subspan(own_part * total, total);
      for (std::size_t i = 0, start = 0; i < counts.size(); start += parts * counts[i++]) {
        write_keys(launch.stream, pattern, launch.inputs[i], &keys[start], parts * counts[i]);
      }
      const std::array<void*, 1> from{keys.data()};
      const std::array<void*, 1> to{results.data()};
      carry({.kind = pattern.kind, .dtype = DType::int32, .combination = Combination::max}, piece,
            {.stream = launch.stream, .inputs = from, .outputs = to});
      for (std::size_t i = 0, start = 0; i < counts.size(); start += counts[i++]) {
        read_keys(launch.stream, pattern, &results[start], launch.outputs[i], counts[i]);
      }
    };
    return {.launch = run, .workspace_bytes = parts * total * sizeof(std::int32_t)};
  }

  void carry(const Pattern& pattern, const Counts& counts, const runtime::Launch& launch) {
    const std::scoped_lock lock(mutex_);
    if (!ranks_) throw CommunicationError("the job has broken up: " + why_given_up_);
    cudaStream_t stream = cuda::native(launch.stream);
    watchdog_->mark(launch.stream);
    check(nccl().group_start(), "ncclGroupStart");
    ncclResult_t status = ncclSuccess;
    for (std::size_t i = 0; i < counts.size() && !has_failed(status); ++i) {
      status = enqueue(pattern, launch.inputs[i], launch.outputs[i], counts[i], ranks_, stream);
    }
    // NCCL connects ranks as it needs them, and enqueues only then.
    const ncclResult_t end_status = outcome(nccl().group_end(), ranks_, timeout_);
    if (has_failed(status) || end_status != ncclSuccess) {
      give_up(has_failed(status) ? status : end_status);
      throw CommunicationError(why_given_up_);
    }
    watchdog_->mark(launch.stream);
  }

  bool inspect(bool is_stuck) noexcept {
    const std::scoped_lock lock(mutex_);
    if (!ranks_) return false;
    ncclResult_t status = ncclSuccess;
    // Asking also ends the communicator's pending call, and the host does not take this lock. So a
    // lent one shows its failure at the next call, or by staying stuck.
    if (ownership_ == Ownership::own) (void)nccl().async_error(ranks_, &status);
    if (!is_stuck && !has_failed(status)) return true;
    memory::without_throwing("giving up a collective",
                             [&] { give_up(has_failed(status) ? status : ncclInProgress); });
    return false;
  }

  // Aborting lets a stuck kernel end with wrong values, so the error flag is raised first.
  void give_up(ncclResult_t cause) {
    why_given_up_ =
        cause == ncclInProgress
            ? fmt::format("rank {} gave up a collective at {}: another rank is dead or stuck",
                          rank_, describe_limit(timeout_))
            : fmt::format("a collective of rank {} failed: {}. {}", rank_,
                          nccl().error_string(cause), nccl().last_error(ranks_));
    device_.impl().error_flag().abandon(why_given_up_);
    start_abort(std::exchange(ranks_, nullptr), device_.id());
  }

  Device device_;
  std::mutex mutex_;  // A communicator serves one thread at a time.
  ncclComm_t ranks_;  // Null once it is aborted.
  std::string why_given_up_;
  Ownership ownership_;
  std::chrono::milliseconds timeout_;
  int rank_ = 0;
  int size_ = 1;
  bool capturable_ = false;
  std::optional<Watchdog> watchdog_;
};

ncclUniqueId share_id(Transport& transport) {
  ncclUniqueId id{};
  if (transport.rank() == 0) check(nccl().unique_id(&id), "ncclGetUniqueId");
  const std::span<std::byte> buffer = transport.buffer(sizeof id);
  std::memcpy(buffer.data(), &id, sizeof id);
  transport.exchange(Channel::meetings, {.kind = Kind::broadcast}, sizeof id);
  std::memcpy(&id, buffer.data(), sizeof id);
  return id;
}

// What NCCL tells machines apart by.
std::string this_machine() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  return host_name() + boot_id;
}

}  // namespace

std::string identify_for_nccl(DeviceId gpu) {
  (void)nccl();
  std::array<char, 32> bus_id{};
  cuda::check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size() - 1, gpu.index),
              "cudaDeviceGetPCIBusId");
  return place_of_gpu(std::getenv(kHostIdVariable), this_machine(), bus_id.data());
}

std::unique_ptr<Carrier> make_nccl_carrier(const Device& device, Transport& transport,
                                           std::chrono::milliseconds timeout) {
  const ncclUniqueId id = share_id(transport);
  const DeviceScope scope(device.id());
  // Only a communicator that does not block can be given up safely.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t ranks = nullptr;
  const ncclResult_t begun = nccl().join(&ranks, transport.size(), id, transport.rank(), &config);
  const ncclResult_t status = outcome(begun, ranks, timeout);
  if (status != ncclSuccess && ranks != nullptr) start_abort(ranks, device.id());
  if (status == ncclInProgress) {
    throw CommunicationError(
        fmt::format("NCCL did not connect the ranks within {}: NCCL_DEBUG=INFO shows why",
                    describe_limit(timeout)));
  }
  check(status, "ncclCommInitRankConfig");
  return std::make_unique<NcclCarrier>(device, ranks, Ownership::own, timeout);
}

std::unique_ptr<Carrier> borrow_nccl_carrier(const Device& device,
                                             const CommunicatorOptions& options) {
  const DeviceId gpu = seat_in_nccl(options.lent_nccl).hardware;
  if (gpu != device.id()) {
    throw InvalidArgument(fmt::format("lent_nccl is for {}, but the device is {}", to_string(gpu),
                                      to_string(device.id())));
  }
  return std::make_unique<NcclCarrier>(device, static_cast<ncclComm_t>(options.lent_nccl),
                                       Ownership::lent, options.timeout);
}

Seat seat_in_nccl(void* communicator) {
  auto* const ranks = static_cast<ncclComm_t>(communicator);
  Seat seat{.hardware = {.kind = DeviceKind::cuda}};
  check(nccl().rank(ranks, &seat.rank), "ncclCommUserRank");
  check(nccl().gpu(ranks, &seat.hardware.index), "ncclCommCuDevice");
  return seat;
}

}  // namespace reprise::collective
