#include "device/error_flag.h"

#include <fmt/format.h>

#include <utility>

#include "backends/backend.h"
#include "backends/forks.h"
#include "reprise/error.h"

namespace reprise {

void ErrorFlag::abandon(std::string message) {
  const std::scoped_lock lock(mutex_);
  if (!is_abandoned_) why_abandoned_ = std::move(message);
  is_abandoned_ = true;
}

IndexFault& ErrorFlag::index_fault(const Device& device) {
  if (IndexFault* const fault = fault_) return *fault;
  const std::scoped_lock lock(fault_mutex_);
  if (fault_ != nullptr) return *fault_;
  const std::shared_ptr<backend::Stream>& compute = device.compute_stream().impl();
  compute_ = compute;
  if (device.id().kind == DeviceKind::cpu) {
    flag_ = &flag_on_cpu_;
    fault_ = &fault_on_cpu_;
    return fault_on_cpu_;
  }
  // Under unified addressing, pinned memory has the same address on the GPU.
  Reservation record = device.reserve(sizeof(IndexFault), {.space = Space::pinned, .tag = "alarm"});
  Reservation flag = device.reserve(sizeof(float), {.tag = "alarm"});
  compute->clear(flag.data(), sizeof(float));
  fault_on_gpu_ = std::move(record);
  flag_on_gpu_ = std::move(flag);
  flag_ = static_cast<float*>(flag_on_gpu_.data());
  fault_ = std::construct_at(static_cast<IndexFault*>(fault_on_gpu_.data()));
  return *fault_;
}

float* ErrorFlag::index_fault_flag(const Device& device) {
  (void)index_fault(device);
  return flag_;
}

bool ErrorFlag::is_raised() const {
  return is_abandoned_ || pending_index_fault() != 0;
}

std::uint64_t ErrorFlag::pending_index_fault() const {
  IndexFault* const fault = fault_;
  if (fault == nullptr) return 0;
  // A forked child need not have its parent's pinned pages.
  if (fault != &fault_on_cpu_ && is_claimed_by_parent(DeviceKind::cuda)) return 0;
  return std::atomic_ref(fault->state).load() == IndexFault::kWritten ? throws_ + 1 : 0;
}

std::uint64_t ErrorFlag::thrown_elsewhere() const {
  return latest_thrower_.load() == std::this_thread::get_id() ? 0 : throws_.load();
}

void ErrorFlag::check() {
  check_abandoned();
  throw_index_fault(0);
}

void ErrorFlag::check_before_step() {
  check_abandoned();
  throw_index_fault(1);
}

void ErrorFlag::check_abandoned() const {
  if (is_abandoned_) throw CommunicationError(why_abandoned_);
}

void ErrorFlag::count_steps(int change) {
  const std::scoped_lock lock(fault_mutex_);
  steps_under_way_ += change;
}

void ErrorFlag::throw_index_fault(int own_steps) {
  if (pending_index_fault() == 0) return;
  const std::scoped_lock lock(fault_mutex_);
  // Clearing the flag in the middle of a step would let the rest of its updates through.
  if (steps_under_way_ > own_steps) return;
  if (pending_index_fault() == 0) return;  // Another thread has thrown it.
  const std::shared_ptr<backend::Stream> compute = compute_.lock();
  if (compute) compute->wait();
  IndexFault& fault = *fault_;
  const std::string message =
      fault.limit == IndexFault::kNoLimit
          ? std::string(fault.site.data())
          : fmt::format("{} {} is outside [0, {})", fault.site.data(), fault.index, fault.limit);
  latest_thrower_ = std::this_thread::get_id();
  ++throws_;
  // In this order, another thread's kernel cannot leave the flag set with nothing to throw.
  std::atomic_ref(fault.state).store(IndexFault::kClear);
  if (flag_ == &flag_on_cpu_) {
    std::atomic_ref(flag_on_cpu_).store(0);
  } else if (compute) {
    compute->clear(flag_, sizeof(float));
    compute->wait();
  }
  throw IndexOutOfRange(message);
}

}  // namespace reprise
