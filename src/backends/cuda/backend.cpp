#include "backends/cuda/backend.h"

#include <fmt/format.h>

#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "backends/cuda/check.h"
#include "backends/cuda/copier.h"
#include "backends/cuda/driver.h"
#include "backends/cuda/event.h"
#include "backends/cuda/lost_context.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/cuda/replayer.h"
#include "backends/cuda/stream.h"
#include "backends/forks.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

constexpr std::uint64_t kCaptureStream = std::numeric_limits<std::uint64_t>::max() - 1;
constexpr std::uint64_t kPlanningStream = std::numeric_limits<std::uint64_t>::max() - 3;

void start(DeviceId gpu) {
  claim_for_process(DeviceKind::cuda);
  const RelaxedCapture relaxed;
  if (const cudaError_t status = cudaInitDevice(gpu.index, 0, 0); !succeeded(status)) {
    check_not_lost(status, "cudaInitDevice");
    throw DeviceUnavailable(
        fmt::format("{} is not available: {}", to_string(gpu), explain_failed_start(status)));
  }
}

cudaStream_t checked_stream(LentStream lent, DeviceId gpu) {
  auto* const stream = static_cast<cudaStream_t>(lent.handle);
  if (stream == cudaStreamPerThread) {
    throw InvalidArgument(
        "Device::open: cudaStreamPerThread cannot be lent, as it is another stream in each thread");
  }
  const DeviceScope scope(gpu);
  int owner = gpu.index;
  if (stream && stream != cudaStreamLegacy) {
    check(cudaStreamGetDevice(stream, &owner), "cudaStreamGetDevice");
  }
  if (owner != gpu.index) {
    throw InvalidArgument(fmt::format("Device::open: compute_stream belongs to cuda:{}, not to {}",
                                      owner, to_string(gpu)));
  }
  return stream;
}

// Every thread's own default stream is ordered with the legacy one, which thus stands for them all.
cudaStream_t for_any_thread(LentStream lent) {
  auto* const stream = static_cast<cudaStream_t>(lent.handle);
  return stream == cudaStreamPerThread ? cudaStreamLegacy : stream;
}

class CudaBackend final : public backend::Backend {
 public:
  CudaBackend(StreamSettings compute, std::shared_ptr<memory::Heap> heap, std::size_t staging_bytes)
      : compute_(std::move(compute)), copier_(std::move(heap), staging_bytes) {}

  [[nodiscard]] std::shared_ptr<backend::Stream> make_stream(std::uint64_t number) override {
    StreamSettings settings = compute_;
    settings.number ^= number;
    if (number != kComputeStream) settings.lent.reset();
    return std::make_shared<CudaStream>(std::move(settings));
  }

  [[nodiscard]] std::unique_ptr<backend::Replayer> make_replayer() override {
    return cuda::make_replayer(make_stream(kCaptureStream));
  }

  void follow(backend::Stream& stream, LentStream leader) override {
    order(for_any_thread(leader), as_cuda(stream).native());
  }

  void lead(backend::Stream& stream, LentStream follower) override {
    order(as_cuda(stream).native(), for_any_thread(follower));
  }

  void copy(std::span<std::byte> to, std::span<const std::byte> from, backend::Stream& stream,
            const CopyOptions& options) override {
    copier_.copy(to, from, stream, options);
  }

  [[nodiscard]] backend::Stream& planning_stream() {
    const std::scoped_lock lock(planning_mutex_);
    if (!planning_stream_) planning_stream_ = make_stream(kPlanningStream);
    return *planning_stream_;
  }

 private:
  void order(cudaStream_t first, cudaStream_t second) const {
    if (first == second) return;
    const DeviceScope scope(compute_.device);
    CudaEvent event(compute_.device, backend::EventUse::ordering);
    event.record_on(first);
    check(cudaStreamWaitEvent(second, event.native()), "cudaStreamWaitEvent");
  }

  StreamSettings compute_;
  Copier copier_;
  std::mutex planning_mutex_;
  std::shared_ptr<backend::Stream> planning_stream_;
};

}  // namespace

std::unique_ptr<backend::Backend> make_backend(DeviceId gpu, const DeviceOptions& options,
                                               std::shared_ptr<const Seed> seed,
                                               std::shared_ptr<memory::Heap> heap) {
  start(gpu);
  StreamSettings compute{.device = gpu,
                         .number = std::uint64_t{options.random_sequence} << 32U,
                         .seed = std::move(seed),
                         .tf32 = options.tf32};
  if (options.compute_stream) compute.lent = checked_stream(*options.compute_stream, gpu);
  return std::make_unique<CudaBackend>(std::move(compute), std::move(heap), options.staging_bytes);
}

backend::Stream& planning_stream(backend::Backend& backend) {
  return dynamic_cast<CudaBackend&>(backend).planning_stream();
}

}  // namespace reprise::cuda
