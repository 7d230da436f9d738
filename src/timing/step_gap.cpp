#include "timing/step_gap.h"

namespace reprise::runtime {
namespace {

// A gap may hold a whole pass over other data. Its later waits are not counted.
constexpr std::size_t kMaxWaits = 32;

}  // namespace

StepGap::StepGap(const backend::Stream& stream)
    : start_(stream.make_event(backend::EventUse::timing)) {}

Microseconds StepGap::length(const backend::Event& step_start) const {
  return step_start.since(*start_);
}

Microseconds StepGap::input_wait() const {
  Microseconds total{};
  for (std::size_t end = 1; end < mark_count_; end += 2) {
    total += wait_marks_[end]->since(*wait_marks_[end - 1]);
  }
  return total;
}

void OpenGaps::open(StepGap& gap, backend::Stream& stream) {
  gap.mark_count_ = 0;
  gap.start_->record(stream);
  const std::scoped_lock lock(mutex_);
  gaps_.push_back(&gap);
  any_ = true;
}

void OpenGaps::close(StepGap& gap) {
  const std::scoped_lock lock(mutex_);
  std::erase(gaps_, &gap);
  any_ = !gaps_.empty();
}

void OpenGaps::mark(backend::Stream& stream, bool begins) {
  if (!any_) return;
  const std::scoped_lock lock(mutex_);
  for (StepGap* const gap : gaps_) {
    const bool waiting = gap->mark_count_ % 2 == 1;
    if (!begins && !waiting) continue;
    // A wait that ended with no batch has no end, and the next takes its place.
    if (begins && waiting) --gap->mark_count_;
    if (gap->mark_count_ == 2 * kMaxWaits) continue;
    if (gap->mark_count_ == gap->wait_marks_.size()) {
      gap->wait_marks_.push_back(stream.make_event(backend::EventUse::timing));
    }
    gap->wait_marks_[gap->mark_count_++]->record(stream);
  }
}

}  // namespace reprise::runtime
