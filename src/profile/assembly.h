#pragma once

#include "execute/sampler.h"
#include "reprise/profile.h"

namespace reprise::profile {

/// The profile of one of the tracks of `sampler`. The first for a device measures its ceilings.
[[nodiscard]] Profile assemble(runtime::Sampler& sampler, const runtime::Track& track);

}  // namespace reprise::profile
