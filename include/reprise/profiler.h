#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "reprise/profile.h"
#include "reprise/program.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

class Stage;

namespace runtime {
class DroppedPlans;
}  // namespace runtime

struct ProfilerOptions {
  /// Times one step in this many. A step never waits for the profiler, so a host that is many timed
  /// steps ahead of the device gets fewer, spread over the run.
  std::size_t every = 1;
  /// The first steps of each plan that the profiler sees, which are not timed. Plans after the
  /// sixteenth have none, as few of so many would ever get past them.
  std::size_t warm_up = 3;
  /// The steps kept for each plan and view. Past this, statistics come from an even random sample.
  std::size_t max_samples = 512;
  /// Times all steps in this view. By default, timed steps alternate between both.
  std::optional<View> view;
  /// On a GPU, also asks CUPTI for the names and exact times of each node's kernels. If it cannot
  /// be loaded, or another tool holds it, `Profile::notes` says so and all else works.
  bool kernels = false;
};

/// Times every node of a program's real steps while it lives, without changing their results. A
/// program has one profiler at a time, and either may outlive the other. Any thread may use it.
class Profiler {
 public:
  explicit Profiler(const Program& program, const ProfilerOptions& options = {});
  explicit Profiler(const Stage& stage, const ProfilerOptions& options = {});
  ~Profiler();
  Profiler(Profiler&&) noexcept;
  Profiler& operator=(Profiler&&) noexcept;
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// Takes effect at the next step. While off, steps run exactly as without a profiler.
  void set_enabled(bool enabled);

  /// One profile of all plans that were timed, weighted by their calls, with nodes matched by name.
  /// Waits for a timed step that is still running, and throws `InvalidState` if none has been
  /// timed.
  [[nodiscard]] Profile report() const;

  /// A profile for each set of input shapes that was timed, most timed first. Of the plans that
  /// the program has dropped, only a few are still among them.
  [[nodiscard]] std::vector<Profile> reports() const;

 private:
  [[nodiscard]] REPRISE_INTERNAL runtime::Sampler& sampler() const;

  std::shared_ptr<runtime::Sampler> sampler_;
  std::shared_ptr<runtime::DroppedPlans> dropped_;
};

}  // namespace reprise
