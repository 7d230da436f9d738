#include "device/recording_mark.h"

#include <fmt/format.h>

#include <utility>

#include "reprise/error.h"

namespace reprise {
namespace {

int& mark_count() {
  thread_local int count = 0;
  return count;
}

int& capture_count() {
  thread_local int count = 0;
  return count;
}

}  // namespace

RecordingMark::RecordingMark() {
  ++mark_count();
}

RecordingMark::~RecordingMark() {
  --mark_count();
}

RecordingMark::Lifted::Lifted() : marks_(std::exchange(mark_count(), 0)) {}

RecordingMark::Lifted::~Lifted() {
  mark_count() = marks_;
}

void RecordingMark::refuse(std::string_view action) {
  if (mark_count() == 0) return;
  throw InvalidState(fmt::format(
      "{} cannot be recorded: it would happen once, now, and in no replay; do it outside the "
      "program's body",
      action));
}

CaptureMark::CaptureMark() {
  ++capture_count();
}

CaptureMark::~CaptureMark() {
  --capture_count();
}

void CaptureMark::refuse(std::string_view action) {
  if (capture_count() == 0) return;
  throw InvalidState(fmt::format(
      "{} cannot be captured, like any wait or allocation: remove the call, take memory from "
      "ExecOptions::scratch_bytes, or do not mark the closure capturable",
      action));
}

}  // namespace reprise
