#pragma once

#include <memory>
#include <vector>

#include "device/backend.h"
#include "graph/plan.h"
#include "reprise/profile.h"
#include "runtime/sample.h"

namespace reprise::runtime {

/// The events of one plan's timed replays in one view. They are made once, and hold one step at a
/// time.
class StepTimer {
 public:
  StepTimer(std::shared_ptr<const graph::Plan> plan, View view, const backend::Stream& stream);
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
  /// Null on a GPU.
  [[nodiscard]] backend::Event* node_begin(graph::NodeId node) const {
    return begins_.empty() ? nullptr : begins_[node].get();
  }
  [[nodiscard]] backend::Event* node_end(graph::NodeId node) const { return ends_[node].get(); }
  /// Recorded after the whole step.
  [[nodiscard]] backend::Event& finish() const { return *finish_; }

  /// The nodes and the length of the step, which has finished.
  [[nodiscard]] Sample read() const;

 private:
  std::shared_ptr<const graph::Plan> plan_;
  View view_;
  std::vector<std::unique_ptr<backend::Event>> segment_starts_;
  std::vector<std::unique_ptr<backend::Event>> begins_;
  std::vector<std::unique_ptr<backend::Event>> ends_;
  std::unique_ptr<backend::Event> finish_;
};

}  // namespace reprise::runtime
