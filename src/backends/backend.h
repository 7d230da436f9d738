#pragma once

// What the CPU and CUDA backends each implement. Every member makes its own GPU current for the
// length of the call, and may be called from any thread.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "memory/timeline.h"
#include "reprise/copy_options.h"
#include "reprise/device_id.h"
#include "reprise/stream.h"

namespace reprise {
class ErrorFlag;
}  // namespace reprise

namespace reprise::backend {

class Stream;

/// A point in a stream, which can be recorded again and again. One never recorded is done.
class Event {
 public:
  Event() = default;
  virtual ~Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  Event(Event&&) = delete;
  Event& operator=(Event&&) = delete;

  [[nodiscard]] virtual DeviceId device() const = 0;
  virtual void record(Stream& stream) = 0;
  [[nodiscard]] virtual bool done() const = 0;
  virtual void wait() const = 0;
  /// Both events are timed and done.
  [[nodiscard]] virtual Microseconds since(const Event& start) const = 0;

  /// Checked after the host's own waits. Set before another thread sees the event.
  [[nodiscard]] std::shared_ptr<ErrorFlag> error_flag() const { return error_flag_.lock(); }
  void set_error_flag(std::weak_ptr<ErrorFlag> error_flag) { error_flag_ = std::move(error_flag); }

 private:
  std::weak_ptr<ErrorFlag> error_flag_;
};

enum class EventUse : std::uint8_t { ordering, timing };

/// A queue of work, with the library handles that are bound to it.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream() = default;
  virtual ~Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  Stream(Stream&&) = delete;
  Stream& operator=(Stream&&) = delete;

  [[nodiscard]] virtual DeviceId device() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Event> make_event(EventUse use) const = 0;
  /// For requests of memory. It keeps this stream alive, and is null if the stream is synchronous.
  [[nodiscard]] virtual std::shared_ptr<memory::Timeline> timeline() = 0;
  virtual void wait() = 0;
  /// `event` may belong to any device.
  virtual void wait_for(const Event& event) = 0;
  /// Waits for all that `other`, a stream of any device, holds now. It allocates nothing after its
  /// first call.
  virtual void wait_for(Stream& other) = 0;
  /// Between two addresses of this device. Both can be captured.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void clear(void* to, std::size_t bytes) = 0;

  /// Held while an op or closure launches, since library handles serve one thread at a time.
  [[nodiscard]] std::recursive_mutex& launch_mutex() { return launch_mutex_; }

  /// As for an event. Only a compute stream has one, while its device lives.
  [[nodiscard]] std::shared_ptr<ErrorFlag> error_flag() const { return error_flag_.lock(); }
  void set_error_flag(std::weak_ptr<ErrorFlag> error_flag) { error_flag_ = std::move(error_flag); }

 private:
  std::recursive_mutex launch_mutex_;
  std::weak_ptr<ErrorFlag> error_flag_;
};

/// One node of a replay.
struct Task {
  /// Enqueues the work. It may be called once to capture, or at every launch.
  std::function<void(Stream&)> enqueue;
  /// The earlier tasks that it waits for, by index.
  std::vector<std::uint32_t> predecessors;
  /// Tasks of one lane are ordered by their predecessors.
  std::uint32_t lane = 0;
  /// If set, a timing event that every launch records when the work ends. No work waits for it.
  Event* end = nullptr;
  /// Likewise for when it begins. Only the CPU takes one: a GPU's work would have to wait for it.
  Event* begin = nullptr;
  /// Whether the work spreads over all cores of the CPU by itself.
  bool fills_cores = true;
  /// On a GPU, its blocks start before those of tasks that are not.
  bool is_urgent = false;
  /// Whether a tracer knows the graph nodes that it has added, which then stay as they are.
  bool is_traced = false;
};

/// Tasks made ready to run many times. It may be destroyed while a launch is still running.
class Replay {
 public:
  Replay() = default;
  virtual ~Replay() = default;
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  Replay(Replay&&) = delete;
  Replay& operator=(Replay&&) = delete;

  virtual void launch(Stream& stream) = 0;
};

/// Makes replays for one device.
class Replayer {
 public:
  Replayer() = default;
  virtual ~Replayer() = default;
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  Replayer(Replayer&&) = delete;
  Replayer& operator=(Replayer&&) = delete;

  /// Runs none of the work. If `start` is set, every launch records it before the first task.
  [[nodiscard]] virtual std::unique_ptr<Replay> build(std::vector<Task> tasks, Event* start) = 0;

  /// The part of a timed task's reading that is not its own work.
  [[nodiscard]] virtual Microseconds launch_gap() = 0;
};

/// The part of one opened device that depends on its hardware.
class Backend {
 public:
  /// The number of the stream that a host's lent stream stands in for.
  static constexpr std::uint64_t kComputeStream = 0;

  Backend() = default;
  virtual ~Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  Backend(Backend&&) = delete;
  Backend& operator=(Backend&&) = delete;

  /// `number` tells the device's streams apart, and is the same in every run of a program.
  [[nodiscard]] virtual std::shared_ptr<Stream> make_stream(std::uint64_t number) = 0;
  [[nodiscard]] virtual std::unique_ptr<Replayer> make_replayer() = 0;

  /// Makes `stream` wait for all that a stream of the host holds now, and the other way round.
  virtual void follow(Stream& stream, LentStream leader) = 0;
  virtual void lead(Stream& stream, LentStream follower) = 0;

  /// `Device::copy` on `stream`, for ranges of one size that are neither empty nor overlapping.
  virtual void copy(std::span<std::byte> to, std::span<const std::byte> from, Stream& stream,
                    const CopyOptions& options) = 0;
};

}  // namespace reprise::backend
