#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/backend.h"

namespace reprise::runtime {

/// The compute stream's time from the end of one step to the start of the next, a timed one.
class StepGap {
 public:
  explicit StepGap(const backend::Stream& stream);

  // Both need the timed step to have started on the device.

  [[nodiscard]] Microseconds length(const backend::Event& step_start) const;
  [[nodiscard]] Microseconds input_wait() const;

 private:
  friend class OpenGaps;

  std::unique_ptr<backend::Event> start_;
  std::vector<std::unique_ptr<backend::Event>> wait_marks_;  // A beginning, its end, and so on.
  std::size_t mark_count_ = 0;
};

/// The gaps of one device whose timed step is yet to come. Any thread may call any member, and
/// `stream` is always the compute stream.
class OpenGaps {
 public:
  void open(StepGap& gap, backend::Stream& stream);
  void close(StepGap& gap);

  /// These go around whatever makes the stream wait for its input. With no gap open they only read
  /// a flag.
  void begin_input_wait(backend::Stream& stream) { mark(stream, true); }
  void end_input_wait(backend::Stream& stream) { mark(stream, false); }

 private:
  void mark(backend::Stream& stream, bool begins);

  std::atomic<bool> any_ = false;
  std::mutex mutex_;
  std::vector<StepGap*> gaps_;
};

}  // namespace reprise::runtime
