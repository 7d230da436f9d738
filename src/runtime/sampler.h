#pragma once

#include <array>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "reprise/profiler.h"
#include "runtime/prepared_step.h"
#include "runtime/step_timer.h"

namespace reprise::runtime {

/// Some of the timed steps of one plan in one view, each as `StepTimer::read` gives it.
struct Samples {
  std::size_t count = 0;  ///< Of all timed steps, kept or not.
  std::vector<std::vector<float>> kept;
};

/// What was timed of one plan.
struct Track {
  std::shared_ptr<const graph::Plan> plan;
  std::string inputs;
  std::size_t steps_seen = 0;
  std::size_t steps_timed = 0;
  std::size_t next_due = 0;
  std::array<Samples, 2> views;
};

/// Decides which steps of a program are timed, and keeps their readings in bounded memory. Any
/// thread may call any member.
class Sampler {
 public:
  Sampler(Device device, const ProfilerOptions& options);

  [[nodiscard]] const Device& device() const { return device_; }

  void set_enabled(bool enabled);

  /// Counts a step that is about to run, and returns the view to time it in, if it is to be timed.
  [[nodiscard]] std::optional<View> next_view(const PreparedStep& step);

  /// Notes that the step from the last `next_view` was launched, and is timed by `timer`.
  void launched(std::shared_ptr<StepTimer> timer, View view);

  /// Waits for a timed step that is still running, and returns every plan that has readings.
  [[nodiscard]] std::vector<Track> tracks();

 private:
  Track& select_track(const PreparedStep& step);
  void collect();
  void keep_sample(Samples& samples);

  Device device_;
  ProfilerOptions options_;
  std::mutex mutex_;
  bool enabled_ = true;
  std::list<Track> tracks_;  // The most recently run first.
  std::shared_ptr<StepTimer> unread_timer_;
  Track* unread_track_ = nullptr;
  View unread_view_ = View::alone;
  std::vector<float> readings_;
  std::mt19937_64 random_;
};

}  // namespace reprise::runtime
