#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// Every measured time in Reprise.
using Microseconds = std::chrono::duration<double, std::micro>;

/// A stream that the host owns, from `cuda::lend`.
struct LentStream {
  void* handle = nullptr;
};

class Event;

/// A queue of work that runs in order. On the CPU, work has run when the call that adds it returns.
/// So a CPU stream that is told to wait for a GPU's work blocks the host, unlike a GPU's.
/// Any thread may use a stream, and it may outlive its `Device`. Using one that was moved from
/// throws `InvalidState`.
class Stream {
 public:
  REPRISE_INTERNAL explicit Stream(std::shared_ptr<backend::Stream> impl) noexcept;
  ~Stream();
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// Blocks the host until all work added so far has run. A compute stream and its events then
  /// throw any `IndexOutOfRange` that the work has met.
  void wait() const;

  /// Makes later work wait for `event`, without blocking the host.
  void wait_for(const Event& event) const;

  /// Makes later work wait for all that `other` holds now, without blocking the host.
  void wait_for(const Stream& other) const;

  /// An event that completes once all work added so far has run.
  [[nodiscard]] Event record() const;

  [[nodiscard]] REPRISE_INTERNAL const std::shared_ptr<backend::Stream>& impl() const;

 private:
  std::shared_ptr<backend::Stream> impl_;
};

/// A point in a stream, from `Stream::record`. Any thread may use it, and it may outlive its
/// stream. Using one that was moved from throws `InvalidState`.
class Event {
 public:
  REPRISE_INTERNAL explicit Event(std::unique_ptr<backend::Event> impl) noexcept;
  ~Event();
  Event(Event&&) noexcept;
  Event& operator=(Event&&) noexcept;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  /// Whether the stream has passed this point. Never blocks.
  [[nodiscard]] bool done() const;

  /// Blocks the host until the stream has passed this point.
  void wait() const;

  /// The time from `start`, an event of the same device, to this event. Waits for both.
  [[nodiscard]] Microseconds since(const Event& start) const;

  [[nodiscard]] REPRISE_INTERNAL backend::Event& impl() const;

 private:
  std::unique_ptr<backend::Event> impl_;
};

/// Makes each of `waiting` wait for all that each of `awaited` holds now, without blocking the
/// host.
void wait_for_streams(std::span<const Stream* const> waiting,
                      std::span<const Stream* const> awaited);

}  // namespace reprise
