#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "backends/tracer.h"
#include "compile/prepared_step.h"
#include "reprise/profiler.h"
#include "timing/clock_watch.h"
#include "timing/probe.h"
#include "timing/sample.h"
#include "timing/step_gap.h"
#include "timing/stopwatch.h"

namespace reprise::runtime {

/// The timed steps of one plan in one view.
struct Samples {
  std::size_t count = 0;  ///< Of all timed steps, kept or not.
  std::vector<std::shared_ptr<const Sample>> kept;
};

/// What was timed of one plan.
struct Track {
  std::shared_ptr<const graph::Plan> plan;
  std::string inputs;
  std::size_t steps_seen = 0;  ///< Timed or not.
  /// If its first timed step was drawn at random, from how many.
  std::size_t drawn_from = 1;
  std::size_t steps_timed = 0;
  std::size_t steps_passed_over = 0;  ///< That were due while the host was too far ahead.
  std::size_t gaps_timed = 0;
  std::size_t traces_rejected = 0;  ///< See `attribute`.
  /// If the two views would be the same, every step is timed alone and serves for both.
  bool one_view = false;
  std::array<Samples, 2> views;

  [[nodiscard]] const Samples& in(View view) const {
    return views.at(static_cast<std::size_t>(one_view ? View::alone : view));
  }

  /// The calls that it stands for. A plan that was timed by luck also stands for the unlucky ones.
  [[nodiscard]] std::size_t weight() const { return std::max(steps_seen, drawn_from); }
};

/// Decides which steps of a program are timed, and keeps their readings in bounded memory. Any
/// thread may call any member, but one step ends before the next begins.
class Sampler {
 public:
  Sampler(Device device, const ProfilerOptions& options);
  ~Sampler();
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  Sampler(Sampler&&) = delete;
  Sampler& operator=(Sampler&&) = delete;

  [[nodiscard]] const Device& device() const { return device_; }

  void set_enabled(bool enabled);

  using Dropped = std::function<void(const Device&, const Track&)>;
  /// `dropped` gets each track with readings before it is forgotten. It must not call the sampler.
  void on_drop(Dropped dropped);

  /// Counts a step that is about to run, and returns its probe if it is to be timed. Its
  /// program has `plan_count` plans, and readings are kept for a few more.
  [[nodiscard]] Probe* begin_step(const PreparedStep& step, std::size_t plan_count);
  /// Notes that the step was launched. It is not called for one that failed.
  void end_step();

  /// Waits for timed steps that are still running, and returns every plan that has readings.
  [[nodiscard]] std::vector<Track> tracks();

  /// What readings alone hold beside the work: nothing on the CPU. The first call waits for the
  /// compute stream, and measures there.
  [[nodiscard]] Overheads overheads();

  /// Nothing if kernels were not asked for. Otherwise why they cannot be traced, or else empty.
  [[nodiscard]] std::optional<std::string> tracing_obstacle() const;

  /// See `ClockWatch::notes`.
  [[nodiscard]] std::vector<std::string> clock_notes();

 private:
  struct Slot {
    Probe probe;
    std::unique_ptr<StepGap> gap;      // Before its step, if that was timed.
    std::optional<std::size_t> place;  // Of its sample among those kept, if it is to be kept.
    bool unread = false;
  };

  struct Follower {
    Track track;
    std::size_t next_due = 0;
    std::array<std::size_t, 2> launched{};  // With a probe, in each view.
    std::size_t spacing = 1;                // More than `every` while the host is too far ahead.
    std::array<Slot, kMaxProbes> slots;

    [[nodiscard]] std::size_t steps_launched() const { return launched[0] + launched[1]; }
  };

  struct Unread {
    Follower* follower;
    Slot* slot;
  };

  Follower& select_follower(const PreparedStep& step, std::size_t plan_count);
  void drop_least_timed();
  Slot* claim_slot(Follower& follower);
  [[nodiscard]] View view_of(const Track& track, std::size_t number) const;
  Slot* free_slot(Follower& follower) const;
  std::optional<std::size_t> draw_place(std::size_t earlier);
  void schedule(Follower& follower);
  void open_gap();
  std::unique_ptr<StepGap> close_gap();
  void recycle(std::unique_ptr<StepGap> gap);
  void collect_all();
  void collect_finished();
  void collect(const Unread& step, std::span<const backend::Activity> activities);
  [[nodiscard]] backend::Stream& stream() const { return *device_.compute_stream().impl(); }

  Device device_;
  ProfilerOptions options_;
  OpenGaps* open_gaps_;
  std::unique_ptr<backend::Tracer> tracer_;
  std::string tracing_obstacle_;

  std::mutex mutex_;
  bool enabled_ = true;
  Dropped dropped_;
  ClockWatch clocks_;
  std::size_t plans_seen_ = 0;
  std::list<Follower> followers_;  // The most recently run first.
  Slot* launching_ = nullptr;      // Of the step between `begin_step` and `end_step`.
  bool trace_cut_ = false;         // Whether the tracer was emptied during that step's launch.
  std::vector<Unread> unread_;     // The oldest first.
  std::unique_ptr<StepGap> open_gap_;
  std::vector<std::unique_ptr<StepGap>> spare_gaps_;
  std::optional<Overheads> overheads_;
  std::mt19937_64 random_;
};

}  // namespace reprise::runtime
