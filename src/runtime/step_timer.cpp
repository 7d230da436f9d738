#include "runtime/step_timer.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace reprise::runtime {

StepTimer::StepTimer(std::shared_ptr<const graph::Plan> plan, View view,
                     const backend::Stream& stream)
    : plan_(std::move(plan)), view_(view), finish_(stream.make_event(backend::EventUse::ordering)) {
  const auto add_to = [&](auto& events) {
    events.push_back(stream.make_event(backend::EventUse::timing));
  };
  for (const graph::Slot& slot : plan_->slots) {
    if (slot.segment == segment_starts_.size()) add_to(segment_starts_);
    if (stream.device().kind == DeviceKind::cpu) add_to(begins_);
    add_to(ends_);
  }
}

StepTimer::~StepTimer() {
  try {
    finish_->wait();
  } catch (const std::exception& error) {
    LOG(WARNING) << "while waiting for a timed step: " << error.what();
  }
}

Sample StepTimer::read() const {
  const auto time_of = [this](const backend::Event& event) {
    return event.since(*segment_starts_.front());
  };
  Sample sample;
  sample.nodes.reserve(ends_.size());
  std::vector<Microseconds> end_times;
  end_times.reserve(ends_.size());
  Microseconds segment_start{};
  Microseconds last_end{};
  for (graph::NodeId node = 0; node < ends_.size(); ++node) {
    const graph::Slot& slot = plan_->slots[node];
    if (node > 0 && slot.segment != plan_->slots[node - 1].segment) {
      segment_start = time_of(*segment_starts_[slot.segment]);
    }
    // Without an event of its own, a node is taken to begin when the last thing it waits for ends.
    Microseconds begin = segment_start;
    if (!begins_.empty()) {
      begin = time_of(*begins_[node]);
    } else if (view_ == View::alone) {
      begin = std::max(begin, last_end);
    } else {
      for (const graph::NodeId earlier : slot.predecessors) {
        begin = std::max(begin, end_times[earlier]);
      }
    }
    const Microseconds end = end_times.emplace_back(std::max(begin, time_of(*ends_[node])));
    last_end = std::max(last_end, end);
    sample.nodes.push_back({.start = static_cast<float>(begin.count()),
                            .length = static_cast<float>((end - begin).count())});
  }
  sample.length = static_cast<float>(last_end.count());
  return sample;
}

}  // namespace reprise::runtime
