#include "timing/step_timer.h"

#include <algorithm>
#include <utility>

#include "memory/teardown.h"

namespace reprise::runtime {

StepTimer::StepTimer(std::shared_ptr<const graph::Plan> plan, View view, const Device& device)
    : plan_(std::move(plan)), view_(view) {
  const backend::Stream& stream = *device.compute_stream().impl();
  const bool on_cpu = device.id().kind == DeviceKind::cpu;
  const auto add_to = [&](auto& events) {
    events.push_back(stream.make_event(backend::EventUse::timing));
  };
  for (const graph::Slot& slot : plan_->slots) {
    if (slot.segment == segment_starts_.size()) add_to(segment_starts_);
    if (on_cpu) add_to(begins_);
    if (on_cpu || view == View::as_run) add_to(ends_);
  }
  if (ends_.size() < plan_->slots.size()) {
    stopwatch_.emplace(device, plan_->slots.size() + segment_starts_.size());
  }
  finish_ = stream.make_event(backend::EventUse::ordering);
}

StepTimer::~StepTimer() {
  memory::without_throwing("waiting for a timed step", [this] { finish_->wait(); });
}

void StepTimer::attach(graph::NodeId node, backend::Task& task) const {
  if (!stopwatch_) {
    task.begin = begins_.empty() ? nullptr : begins_[node].get();
    task.end = ends_[node].get();
    return;
  }
  task.enqueue = [this, node, enqueue = std::move(task.enqueue)](backend::Stream& stream) {
    const std::size_t before = node + plan_->slots[node].segment;
    if (starts_segment(node)) stopwatch_->mark(stream, before);
    enqueue(stream);
    stopwatch_->mark(stream, before + 1);
  };
}

void StepTimer::conclude(backend::Stream& stream) const {
  if (stopwatch_) stopwatch_->fetch(stream);
  finish_->record(stream);
}

bool StepTimer::starts_segment(graph::NodeId node) const {
  return node == 0 || plan_->slots[node].segment != plan_->slots[node - 1].segment;
}

Microseconds StepTimer::start_of_segment(graph::NodeId first) const {
  const std::size_t segment = plan_->slots[first].segment;
  return stopwatch_ ? stopwatch_->time(first + segment)
                    : segment_starts_[segment]->since(*segment_starts_.front());
}

Microseconds StepTimer::end_of(graph::NodeId node) const {
  return stopwatch_ ? stopwatch_->time(node + plan_->slots[node].segment + 1)
                    : ends_[node]->since(*segment_starts_.front());
}

Sample StepTimer::read() const {
  const std::size_t count = plan_->slots.size();
  Sample sample;
  sample.nodes.reserve(count);
  std::vector<Microseconds> end_times;
  end_times.reserve(count);
  Microseconds segment_start{};
  Microseconds last_end{};
  for (graph::NodeId node = 0; node < count; ++node) {
    const graph::Slot& slot = plan_->slots[node];
    if (starts_segment(node)) segment_start = start_of_segment(node);
    // Without an event of its own, a node is taken to begin when the last thing it waits for ends.
    Microseconds begin = segment_start;
    if (!begins_.empty()) {
      begin = begins_[node]->since(*segment_starts_.front());
    } else if (view_ == View::alone) {
      begin = std::max(begin, last_end);
    } else {
      for (const graph::NodeId earlier : slot.predecessors) {
        begin = std::max(begin, end_times[earlier]);
      }
    }
    const Microseconds end = end_times.emplace_back(std::max(begin, end_of(node)));
    last_end = std::max(last_end, end);
    sample.nodes.push_back({.start = static_cast<float>(begin.count()),
                            .length = static_cast<float>((end - begin).count())});
  }
  sample.length = static_cast<float>(last_end.count());
  return sample;
}

}  // namespace reprise::runtime
