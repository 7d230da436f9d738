#include "reprise/profiler.h"

#include <algorithm>
#include <functional>
#include <mutex>

#include "execute/program_state.h"
#include "execute/sampler.h"
#include "execute/stage_state.h"
#include "profile/assembly.h"
#include "reprise/error.h"
#include "reprise/stages.h"

namespace reprise {

/// The sum of the tracks that a sampler no longer keeps.
class runtime::DroppedPlans {
 public:
  [[nodiscard]] static std::shared_ptr<DroppedPlans> of(runtime::Sampler& sampler) {
    auto dropped = std::make_shared<DroppedPlans>();
    sampler.on_drop([dropped](const Device& device, const runtime::Track& track) {
      const std::scoped_lock lock(dropped->mutex_);
      dropped->sum_.add(device, track);
    });
    return dropped;
  }

  [[nodiscard]] profile::TrackSum sum() {
    const std::scoped_lock lock(mutex_);
    return sum_;
  }

 private:
  std::mutex mutex_;
  profile::TrackSum sum_;
};

namespace {

ProfilerOptions checked(const ProfilerOptions& options) {
  if (options.every == 0 || options.max_samples == 0) {
    throw InvalidArgument("ProfilerOptions::every and max_samples must each be at least 1");
  }
  return options;
}

}  // namespace

Profiler::Profiler(const Program& program, const ProfilerOptions& options)
    : sampler_(program.impl().attach_sampler(checked(options))),
      dropped_(runtime::DroppedPlans::of(*sampler_)) {}

Profiler::Profiler(const Stage& stage, const ProfilerOptions& options)
    : sampler_(stage.impl().attach_sampler(checked(options))),
      dropped_(runtime::DroppedPlans::of(*sampler_)) {}

Profiler::~Profiler() = default;
Profiler::Profiler(Profiler&&) noexcept = default;
Profiler& Profiler::operator=(Profiler&&) noexcept = default;

void Profiler::set_enabled(bool enabled) {
  sampler().set_enabled(enabled);
}

Profile Profiler::report() const {
  runtime::Sampler& source = sampler();
  // In this order, a plan that another thread drops meanwhile is not counted twice.
  profile::TrackSum all = dropped_->sum();
  const std::vector<runtime::Track> tracks = source.tracks();
  if (all.blend.empty() && tracks.empty()) {
    throw InvalidState(
        "no step has been timed: run more steps than ProfilerOptions::warm_up while the profiler "
        "is enabled");
  }
  if (all.blend.empty() && tracks.size() == 1) return profile::assemble(source, tracks.front());
  for (const runtime::Track& track : tracks) all.add(source.device(), track);
  return profile::assemble(source, all);
}

std::vector<Profile> Profiler::reports() const {
  std::vector<Profile> profiles;
  for (const runtime::Track& track : sampler().tracks()) {
    const auto place =
        std::ranges::upper_bound(profiles, track.steps_timed, std::greater{}, &Profile::steps);
    profiles.insert(place, profile::assemble(sampler(), track));
  }
  return profiles;
}

runtime::Sampler& Profiler::sampler() const {
  if (!sampler_) throw InvalidState("this Profiler was moved from");
  return *sampler_;
}

}  // namespace reprise
