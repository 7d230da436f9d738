#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backends/backend.h"
#include "graph/plan/plan.h"
#include "reprise/profile.h"
#include "timing/sample.h"
#include "timing/stopwatch.h"

namespace reprise::runtime {

/// The events or marks of one plan's timed replays in one view. They are made once, and hold one
/// step at a time.
class StepTimer {
 public:
  StepTimer(std::shared_ptr<const graph::Plan> plan, View view, const Device& device);
  /// Waits for a timed step that is still running, as its graph refers to the events.
  ~StepTimer();
  StepTimer(const StepTimer&) = delete;
  StepTimer& operator=(const StepTimer&) = delete;
  StepTimer(StepTimer&&) = delete;
  StepTimer& operator=(StepTimer&&) = delete;

  [[nodiscard]] View view() const { return view_; }
  [[nodiscard]] backend::Event* segment_start(std::size_t segment) const {
    return segment_starts_[segment].get();
  }
  /// Makes `task`, which is that of `node`, record its times.
  void attach(graph::NodeId node, backend::Task& task) const;
  /// Follows the whole step on its stream, and records `finish`.
  void conclude(backend::Stream& stream) const;
  [[nodiscard]] const backend::Event& finish() const { return *finish_; }

  /// The nodes and the length of the step, which has finished.
  [[nodiscard]] Sample read() const;

 private:
  [[nodiscard]] bool starts_segment(graph::NodeId node) const;
  [[nodiscard]] Microseconds start_of_segment(graph::NodeId first) const;
  [[nodiscard]] Microseconds end_of(graph::NodeId node) const;

  std::shared_ptr<const graph::Plan> plan_;
  View view_;
  std::vector<std::unique_ptr<backend::Event>> segment_starts_;
  std::vector<std::unique_ptr<backend::Event>> begins_;  // On the CPU.
  std::vector<std::unique_ptr<backend::Event>> ends_;    // Unless there is a stopwatch.
  // For a GPU's nodes alone. It has a mark before each segment and after each node.
  std::optional<Stopwatch> stopwatch_;
  std::unique_ptr<backend::Event> finish_;
};

}  // namespace reprise::runtime
