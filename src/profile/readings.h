#pragma once

#include "reprise/profile.h"
#include "runtime/sampler.h"

namespace reprise::profile {

/// Fills all the times of `profile`, which has the nodes of the track's plan already.
void add_readings(const runtime::Track& track, Profile& profile);

}  // namespace reprise::profile
