#include "backends/cuda/timeline.h"

#include "backends/cuda/check.h"
#include "backends/cuda/relaxed_capture.h"
#include "memory/teardown.h"

namespace reprise::cuda {

CudaTimeline::CudaTimeline(DeviceId device, cudaStream_t stream)
    : device_(device), stream_(stream), handover_(device, backend::EventUse::ordering) {
  while (events_.size() < kEventCount) events_.emplace_back(device, backend::EventUse::ordering);
}

void CudaTimeline::close() noexcept {
  const std::scoped_lock lock(mutex_);
  memory::without_throwing("marking the end of a stream", [&] { advance(); });
  stream_.reset();
}

memory::Timeline::Point CudaTimeline::mark() {
  const std::scoped_lock lock(mutex_);
  return stream_ ? advance() : latest_;
}

bool CudaTimeline::passed(Point point) {
  const std::scoped_lock lock(mutex_);
  return poll(point);
}

bool CudaTimeline::idle() {
  const std::scoped_lock lock(mutex_);
  if (!stream_) return poll(latest_);
  const DeviceScope scope(device_);
  const RelaxedCapture relaxed;
  return is_ready(cudaStreamQuery(*stream_), "cudaStreamQuery");
}

void CudaTimeline::wait(Point point) {
  // Without the lock the event may be recorded again meanwhile, which only makes this wait longer.
  if (!passed(point)) event_of(point).wait();
}

void CudaTimeline::follow(memory::Timeline& other) {
  auto& leader = dynamic_cast<CudaTimeline&>(other);
  if (&leader == this) return;
  const std::scoped_lock lock(mutex_, leader.mutex_);
  if (leader.stream_) leader.handover_.record_on(*leader.stream_);
  const CudaEvent& event = leader.stream_ ? leader.handover_ : leader.event_of(leader.latest_);
  const DeviceScope scope(device_);
  check(cudaStreamWaitEvent(stream_.value(), event.native()), "cudaStreamWaitEvent");
}

bool CudaTimeline::poll(Point point) {
  if (point > passed_ && event_of(point).done()) passed_ = point;
  return point <= passed_;
}

memory::Timeline::Point CudaTimeline::advance() {
  const bool has_spare = latest_ - passed_ < kEventCount || poll(passed_ + 1);
  const Point point = has_spare ? latest_ + 1 : latest_;
  event_of(point).record_on(*stream_);
  latest_ = point;
  return point;
}

}  // namespace reprise::cuda
