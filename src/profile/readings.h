#pragma once

#include "execute/sampler.h"
#include "reprise/profile.h"

namespace reprise::profile {

/// Fills all the times of `profile`, which has the nodes of the track's plan already. `mark_cost`
/// is taken off each node's readings alone.
void add_readings(const runtime::Track& track, Microseconds mark_cost, Profile& profile);

}  // namespace reprise::profile
