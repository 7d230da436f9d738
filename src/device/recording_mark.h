#pragma once

#include <string_view>

namespace reprise {

/// Marks this thread as recording a step while it lives, so that work which cannot be recorded is
/// refused instead of running once and missing from every replay.
class RecordingMark {
 public:
  RecordingMark();
  ~RecordingMark();
  RecordingMark(const RecordingMark&) = delete;
  RecordingMark& operator=(const RecordingMark&) = delete;
  RecordingMark(RecordingMark&&) = delete;
  RecordingMark& operator=(RecordingMark&&) = delete;

  /// Lifts the mark while it lives, for set-up that Reprise itself means to happen only once.
  class Lifted {
   public:
    Lifted();
    ~Lifted();
    Lifted(const Lifted&) = delete;
    Lifted& operator=(const Lifted&) = delete;
    Lifted(Lifted&&) = delete;
    Lifted& operator=(Lifted&&) = delete;

   private:
    int marks_;
  };

  /// Throws `InvalidState` if this thread is marked. `action` is like "Device::copy".
  static void refuse(std::string_view action);
};

/// Marks this thread as inside a capturable closure, where waits and allocations are refused too. A
/// replay would leave out the wait, and go on using memory that has been released.
class CaptureMark {
 public:
  CaptureMark();
  ~CaptureMark();
  CaptureMark(const CaptureMark&) = delete;
  CaptureMark& operator=(const CaptureMark&) = delete;
  CaptureMark(CaptureMark&&) = delete;
  CaptureMark& operator=(CaptureMark&&) = delete;

  /// Throws `InvalidState` if this thread is marked. `action` is like "Device::wait".
  static void refuse(std::string_view action);

 private:
  RecordingMark recording_;
};

}  // namespace reprise
