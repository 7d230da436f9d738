#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <curand.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "backends/backend.h"
#include "backends/cuda/idle_handles.h"
#include "backends/cuda/owned.h"
#include "backends/seed.h"

namespace reprise::cuda {

class CudaTimeline;

struct StreamSettings {
  DeviceId device;
  /// Sets this stream's cuRAND sequence apart from those of its device's other streams.
  std::uint64_t number = 0;
  /// A stream of the host to use, instead of a new one.
  std::optional<cudaStream_t> lent;
  std::shared_ptr<const Seed> seed;
  bool tf32 = false;
};

class CudaStream final : public backend::Stream {
 public:
  explicit CudaStream(StreamSettings settings);
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  CudaStream(CudaStream&&) = delete;
  CudaStream& operator=(CudaStream&&) = delete;

  [[nodiscard]] cudaStream_t native() const { return native_; }

  // Handles bound to this stream, each taken at its first use, which may be during a capture. Hold
  // `launch_mutex` and keep the GPU current while using one.

  /// The handle uses `workspace`, which is aligned to 256 bytes, until the next call.
  [[nodiscard]] cublasHandle_t cublas(std::span<std::byte> workspace);
  [[nodiscard]] cublasLtHandle_t cublas_lt();
  [[nodiscard]] cudnnHandle_t cudnn();
  /// A Philox generator, started again if the device was seeded since the last call.
  [[nodiscard]] curandGenerator_t curand();

  [[nodiscard]] DeviceId device() const override { return settings_.device; }
  [[nodiscard]] std::unique_ptr<backend::Event> make_event(backend::EventUse use) const override;
  [[nodiscard]] std::shared_ptr<memory::Timeline> timeline() override;
  void wait() override;
  void wait_for(const backend::Event& event) override;
  void wait_for(backend::Stream& other) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void clear(void* to, std::size_t bytes) override;

 private:
  StreamSettings settings_;
  Owned<cudaStream_t, cudaStreamDestroy> owned_;
  cudaStream_t native_ = nullptr;
  std::shared_ptr<CudaTimeline> timeline_;

  std::mutex handles_mutex_;
  IdleHandles<cublasHandle_t>::Loan cublas_;
  IdleHandles<cublasLtHandle_t>::Loan cublas_lt_;
  IdleHandles<cudnnHandle_t>::Loan cudnn_;
  IdleHandles<curandGenerator_t>::Loan curand_;
  std::uint64_t curand_setting_ = 0;  ///< The `Seed::Setting::number` that `curand_` follows.
};

/// Throws `InvalidArgument` for a stream of the CPU.
[[nodiscard]] CudaStream& as_cuda(backend::Stream& stream);

}  // namespace reprise::cuda
