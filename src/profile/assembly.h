#pragma once

#include <cstddef>

#include "execute/sampler.h"
#include "profile/blend.h"
#include "reprise/profile.h"

namespace reprise::profile {

/// What a report's notes count.
struct StepCounts {
  std::size_t passed_over = 0;
  std::size_t traces_rejected = 0;
};

/// Any number of tracks, summed up. Adding one neither waits for the device nor runs anything on
/// it.
struct TrackSum {
  Blend blend;
  StepCounts counts;

  void add(const Device& device, const runtime::Track& track);
};

/// The profile of one of the tracks of `sampler`. The first for a device measures its ceilings.
[[nodiscard]] Profile assemble(runtime::Sampler& sampler, const runtime::Track& track);

/// Likewise for at least one of its tracks, weighted by their calls.
[[nodiscard]] Profile assemble(runtime::Sampler& sampler, const TrackSum& tracks);

}  // namespace reprise::profile
