#include "reprise/profiler.h"

#include <algorithm>
#include <functional>

#include "execute/program_state.h"
#include "execute/sampler.h"
#include "execute/stage_state.h"
#include "profile/assembly.h"
#include "reprise/error.h"
#include "reprise/stages.h"

namespace reprise {
namespace {

ProfilerOptions checked(const ProfilerOptions& options) {
  if (options.every == 0 || options.max_samples == 0) {
    throw InvalidArgument("ProfilerOptions::every and max_samples must each be at least 1");
  }
  return options;
}

}  // namespace

Profiler::Profiler(const Program& program, const ProfilerOptions& options)
    : sampler_(program.impl().attach_sampler(checked(options))) {}

Profiler::Profiler(const Stage& stage, const ProfilerOptions& options)
    : sampler_(stage.impl().attach_sampler(checked(options))) {}

Profiler::~Profiler() = default;
Profiler::Profiler(Profiler&&) noexcept = default;
Profiler& Profiler::operator=(Profiler&&) noexcept = default;

void Profiler::set_enabled(bool enabled) {
  sampler().set_enabled(enabled);
}

Profile Profiler::report() const {
  const std::vector<runtime::Track> tracks = sampler().tracks();
  if (tracks.empty()) {
    throw InvalidState(
        "no step has been timed: run more steps than ProfilerOptions::warm_up while the profiler "
        "is enabled");
  }
  return profile::assemble(sampler(),
                           *std::ranges::max_element(tracks, {}, &runtime::Track::steps_timed));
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
