#include "reprise/stream.h"

#include <fmt/format.h>

#include <utility>

#include "backends/backend.h"
#include "device/error_flag.h"
#include "device/recording_mark.h"
#include "reprise/error.h"

namespace reprise {

Stream::Stream(std::shared_ptr<backend::Stream> impl) noexcept : impl_(std::move(impl)) {}
Stream::~Stream() = default;
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;

void Stream::wait() const {
  CaptureMark::refuse("Stream::wait");
  impl()->wait();
  if (const std::shared_ptr<ErrorFlag> error_flag = impl_->error_flag()) error_flag->check();
}

void Stream::wait_for(const Event& event) const {
  impl()->wait_for(event.impl());
}

void Stream::wait_for(const Stream& other) const {
  impl()->wait_for(*other.impl());
}

Event Stream::record() const {
  std::unique_ptr<backend::Event> event = impl()->make_event(backend::EventUse::timing);
  event->record(*impl_);
  event->set_error_flag(impl_->error_flag());
  return Event(std::move(event));
}

const std::shared_ptr<backend::Stream>& Stream::impl() const {
  if (!impl_) throw InvalidState("this Stream was moved from");
  return impl_;
}

Event::Event(std::unique_ptr<backend::Event> impl) noexcept : impl_(std::move(impl)) {}
Event::~Event() = default;
Event::Event(Event&&) noexcept = default;
Event& Event::operator=(Event&&) noexcept = default;

bool Event::done() const {
  return impl().done();
}

void Event::wait() const {
  CaptureMark::refuse("Event::wait");
  impl().wait();
  if (const std::shared_ptr<ErrorFlag> error_flag = impl_->error_flag()) error_flag->check();
}

Microseconds Event::since(const Event& start) const {
  if (impl().device() != start.impl().device()) {
    throw InvalidArgument(
        fmt::format("Event::since: the events are of different devices, {} and {}",
                    to_string(impl().device()), to_string(start.impl().device())));
  }
  start.wait();
  wait();
  return impl().since(start.impl());
}

backend::Event& Event::impl() const {
  if (!impl_) throw InvalidState("this Event was moved from");
  return *impl_;
}

void wait_for_streams(std::span<const Stream* const> waiting,
                      std::span<const Stream* const> awaited) {
  for (const auto streams : {waiting, awaited}) {
    for (const Stream* stream : streams) {
      if (!stream) throw InvalidArgument("wait_for_streams: a stream is null");
      (void)stream->impl();
    }
  }
  for (const Stream* stream : waiting) {
    for (const Stream* other : awaited) stream->wait_for(*other);
  }
}

}  // namespace reprise
