#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>

#include "backends/cuda/event.h"
#include "memory/timeline.h"

namespace reprise::cuda {

/// Follows a CUDA stream with a fixed ring of events, so that no call makes one.
class CudaTimeline final : public memory::Timeline {
 public:
  CudaTimeline(DeviceId device, cudaStream_t stream);

  /// Marks the stream's end, and never uses the stream again.
  void close() noexcept;

  /// When all events are in flight, the latest point moves here instead of a new one being made.
  [[nodiscard]] Point mark() override;
  [[nodiscard]] bool passed(Point point) override;
  [[nodiscard]] bool idle() override;
  void wait(Point point) override;
  /// `other` may belong to any GPU, and both streams may be part of a capture.
  void follow(memory::Timeline& other) override;

 private:
  static constexpr std::size_t kEventCount = 32;

  [[nodiscard]] CudaEvent& event_of(Point point) { return events_[point % kEventCount]; }
  [[nodiscard]] bool poll(Point point);
  Point advance();

  DeviceId device_;
  std::mutex mutex_;
  std::optional<cudaStream_t> stream_;
  std::deque<CudaEvent> events_;
  /// What other streams wait on. It is not in the ring, since a captured event cannot be queried.
  CudaEvent handover_;
  Point latest_ = 0;
  Point passed_ = 0;
};

}  // namespace reprise::cuda
