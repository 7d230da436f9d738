#include "device/alarm.h"

#include <fmt/format.h>

#include <utility>

#include "device/backend.h"
#include "device/forks.h"
#include "reprise/error.h"

namespace reprise {

void Alarm::abandon(std::string message) {
  const std::scoped_lock lock(mutex_);
  if (!is_abandoned_) why_abandoned_ = std::move(message);
  is_abandoned_ = true;
}

IndexFault& Alarm::index_fault(const Device& device) {
  if (IndexFault* const fault = fault_) return *fault;
  const std::scoped_lock lock(fault_mutex_);
  if (fault_ != nullptr) return *fault_;
  compute_ = device.compute_stream().impl();
  if (device.id().kind == DeviceKind::cpu) {
    fault_ = &fault_on_cpu_;
  } else {
    // Under unified addressing, pinned memory has the same address on the GPU.
    fault_on_gpu_ = device.reserve(sizeof(IndexFault), {.space = Space::pinned, .tag = "alarm"});
    fault_ = std::construct_at(static_cast<IndexFault*>(fault_on_gpu_.data()));
  }
  return *fault_;
}

bool Alarm::is_raised() const {
  return is_abandoned_ || has_index_fault();
}

void Alarm::check() {
  if (is_abandoned_) throw CommunicationError(why_abandoned_);
  if (!has_index_fault()) return;
  const std::scoped_lock lock(fault_mutex_);
  if (!has_index_fault()) return;  // Another thread has thrown it.
  if (const std::shared_ptr<backend::Stream> compute = compute_.lock()) compute->wait();
  IndexFault& fault = *fault_;
  const std::string message =
      fmt::format("{} {} is outside [0, {})", fault.site.data(), fault.index, fault.limit);
  std::atomic_ref(fault.state).store(IndexFault::kClear);
  throw IndexOutOfRange(message);
}

bool Alarm::has_index_fault() const {
  IndexFault* const fault = fault_;
  if (fault == nullptr) return false;
  // A forked child need not have its parent's pinned pages.
  if (fault != &fault_on_cpu_ && is_claimed_by_parent(DeviceKind::cuda)) return false;
  return std::atomic_ref(fault->state).load() == IndexFault::kWritten;
}

}  // namespace reprise
