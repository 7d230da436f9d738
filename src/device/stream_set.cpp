#include "device/stream_set.h"

#include <fmt/format.h>

#include <utility>

#include "reprise/error.h"

namespace reprise {
namespace {

// A stream's random sequence follows from its number, so no number depends on an option.
constexpr std::size_t kCopyStream = backend::Backend::kComputeStream + 1;
constexpr std::size_t kCommunicationStream = kCopyStream + 1;
constexpr std::size_t kFirstAlternate = kCommunicationStream + 1;
constexpr std::size_t kFirstFurther = kFirstAlternate + StreamSet::kMaxAlternates;

}  // namespace

StreamSet::StreamSet(backend::Backend& backend, int alternate_count,
                     std::weak_ptr<ErrorFlag> error_flag)
    : backend_(&backend),
      error_flag_(std::move(error_flag)),
      alternate_count_(alternate_count),
      standing_(kFirstFurther) {
  if (alternate_count < 0 || alternate_count > kMaxAlternates) {
    throw InvalidArgument(fmt::format("Device::open: alternate_streams is {}, not from 0 to {}",
                                      alternate_count, kMaxAlternates));
  }
}

const Stream& StreamSet::compute() {
  return standing(backend::Backend::kComputeStream);
}

const Stream& StreamSet::copy() {
  return standing(kCopyStream);
}

const Stream& StreamSet::communication() {
  return standing(kCommunicationStream);
}

const Stream& StreamSet::alternate(int index) {
  if (index < 0 || index >= alternate_count_) {
    throw InvalidArgument(
        fmt::format("Device::alternate_stream: no index {}, as the device was opened with {} "
                    "alternate streams",
                    index, alternate_count_));
  }
  return standing(kFirstAlternate + index);
}

Stream StreamSet::make() {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<backend::Stream> stream = backend_->make_stream(kFirstFurther + further_count_++);
  std::erase_if(further_, [](const auto& other) { return other.expired(); });
  further_.push_back(stream);
  return Stream(std::move(stream));
}

void StreamSet::wait() {
  // The lock is not held while waiting, so that other threads can go on using the device.
  for (const std::optional<Stream>& slot : standing_) {
    std::unique_lock lock(mutex_);
    if (!slot) continue;
    lock.unlock();
    slot->impl()->wait();
  }
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<backend::Stream>> further = further_;
  lock.unlock();
  for (const auto& weak : further) {
    if (const auto stream = weak.lock()) stream->wait();
  }
}

const Stream& StreamSet::standing(std::size_t number) {
  const std::scoped_lock lock(mutex_);
  std::optional<Stream>& slot = standing_[number];
  if (slot) return *slot;
  slot.emplace(backend_->make_stream(number));
  if (number == backend::Backend::kComputeStream) slot->impl()->set_error_flag(error_flag_);
  return *slot;
}

}  // namespace reprise
