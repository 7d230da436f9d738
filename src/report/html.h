#pragma once

#include <string>

#include "reprise/profile.h"

namespace reprise::report {

/// One interactive page that holds the profile, its analyses and all that it needs to show them.
[[nodiscard]] std::string to_html(const Profile& profile);

}  // namespace reprise::report
