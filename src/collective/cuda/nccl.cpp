#include "collective/nccl.h"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <cstring>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "collective/cuda/nccl_library.h"
#include "collective/cuda/watchdog.h"
#include "cuda/check.h"
#include "cuda/native.h"
#include "device/alarm.h"
#include "device/device_state.h"
#include "memory/teardown.h"
#include "reprise/error.h"

namespace reprise::collective {
namespace {

using Seconds = std::chrono::duration<double>;

ncclDataType_t type_of(DType dtype) {
  if (dtype == DType::float32) return ncclFloat32;
  if (dtype == DType::bfloat16) return ncclBfloat16;
  if (dtype == DType::float16) return ncclFloat16;
  if (dtype == DType::int32) return ncclInt32;
  return dtype == DType::int64 ? ncclInt64 : ncclUint8;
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

enum class Ownership : std::uint8_t { own, lent };

class NcclCarrier final : public Carrier {
 public:
  NcclCarrier(Device device, ncclComm_t ranks, Ownership ownership,
              std::chrono::milliseconds timeout)
      : device_(std::move(device)), ranks_(ranks), ownership_(ownership), timeout_(timeout) {
    check(nccl().rank(ranks_, &rank_), "ncclCommUserRank");
    check(nccl().size(ranks_, &size_), "ncclCommCount");
    watchdog_.emplace(device_, timeout, [this](bool is_stuck) { return inspect(is_stuck); });
  }

  // Programs hold the carrier, so their graphs are gone by now. NCCL would wait for them.
  ~NcclCarrier() override {
    memory::without_throwing("ending NCCL", [this] {
      device_.impl().streams().wait();
      watchdog_.reset();
      const DeviceScope scope(device_.id());
      if (ownership_ == Ownership::own && ranks_ != nullptr) (void)nccl().destroy(ranks_);
    });
  }

  NcclCarrier(const NcclCarrier&) = delete;
  NcclCarrier& operator=(const NcclCarrier&) = delete;
  NcclCarrier(NcclCarrier&&) = delete;
  NcclCarrier& operator=(NcclCarrier&&) = delete;

  [[nodiscard]] std::string_view name() const override { return "NCCL"; }
  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] bool capturable() const override { return true; }

  [[nodiscard]] runtime::Kernel prepare(const Pattern& pattern, const Counts& counts) override {
    return {.launch = [this, pattern, counts](const runtime::Launch& launch) {
      carry(pattern, counts, launch);
    }};
  }

 private:
  void carry(const Pattern& pattern, const Counts& counts, const runtime::Launch& launch) {
    const std::scoped_lock lock(mutex_);
    device_.impl().alarm().check();
    cudaStream_t stream = cuda::native(launch.stream);
    watchdog_->mark(launch.stream);
    ncclResult_t status = nccl().group_start();
    for (std::size_t i = 0; i < counts.size() && status == ncclSuccess; ++i) {
      status = enqueue(pattern, launch.inputs[i], launch.outputs[i], counts[i], ranks_, stream);
    }
    const ncclResult_t end_status = nccl().group_end();
    watchdog_->mark(launch.stream);
    check(status == ncclSuccess ? end_status : status, "NCCL's collective");
  }

  // Aborting lets the stuck kernel end with wrong values, so the alarm is raised first.
  bool inspect(bool is_stuck) noexcept {
    std::unique_lock lock(mutex_, std::try_to_lock);
    ncclResult_t status = ncclSuccess;
    if (lock.owns_lock()) (void)nccl().async_error(ranks_, &status);
    if (!is_stuck && (status == ncclSuccess || status == ncclInProgress)) return true;
    memory::without_throwing("giving up a collective", [&] {
      device_.impl().alarm().abandon(
          is_stuck ? fmt::format("rank {} gave up a collective at the time limit of {} s: another "
                                 "rank is dead or stuck",
                                 rank_, Seconds(timeout_).count())
                   : fmt::format("a collective of rank {} failed: {}. {}", rank_,
                                 nccl().error_string(status), nccl().last_error(ranks_)));
      if (!lock.owns_lock()) lock.lock();
      ncclComm_t ranks = std::exchange(ranks_, nullptr);
      lock.unlock();
      const DeviceScope scope(device_.id());
      (void)nccl().abort(ranks);
    });
    return false;
  }

  Device device_;
  std::mutex mutex_;  // A communicator serves one thread at a time.
  ncclComm_t ranks_;  // Null once it is aborted.
  Ownership ownership_;
  std::chrono::milliseconds timeout_;
  int rank_ = 0;
  int size_ = 1;
  std::optional<Watchdog> watchdog_;
};

ncclUniqueId share_id(Wire& wire) {
  ncclUniqueId id{};
  if (wire.rank() == 0) check(nccl().unique_id(&id), "ncclGetUniqueId");
  const std::span<std::byte> buffer = wire.buffer(sizeof id);
  std::memcpy(buffer.data(), &id, sizeof id);
  wire.exchange(Channel::meetings, {.kind = Kind::broadcast}, sizeof id);
  std::memcpy(&id, buffer.data(), sizeof id);
  return id;
}

}  // namespace

std::string identify_for_nccl(DeviceId gpu) {
  (void)nccl();
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, gpu.index), "cudaGetDeviceProperties");
  return {std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes)};
}

std::unique_ptr<Carrier> make_nccl_carrier(const Device& device, Wire& wire,
                                           std::chrono::milliseconds timeout) {
  // Joining has no time limit of its own, so it gets a thread that can be left behind.
  std::packaged_task join(
      [id = share_id(wire), gpu = device.id(), rank = wire.rank(), size = wire.size()] {
        const DeviceScope scope(gpu);
        ncclComm_t ranks = nullptr;
        check(nccl().join(&ranks, size, id, rank), "ncclCommInitRank");
        return ranks;
      });
  std::future<ncclComm_t> joined = join.get_future();
  std::thread(std::move(join)).detach();
  if (joined.wait_for(timeout) != std::future_status::ready) {
    throw CommunicationError(fmt::format(
        "NCCL did not connect the ranks within the time limit of {} s: NCCL_DEBUG=INFO shows why",
        Seconds(timeout).count()));
  }
  return std::make_unique<NcclCarrier>(device, joined.get(), Ownership::own, timeout);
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
