#pragma once

#include "reprise/profile.h"

namespace reprise::report {

/// Throws `InvalidArgument` unless every index and figure is in its range, so that no analysis can
/// read out of bounds or overflow. The message names the value by its keys in the profile file.
void validate(const Profile& profile);

}  // namespace reprise::report
