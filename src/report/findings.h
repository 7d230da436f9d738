#pragma once

#include <cstddef>
#include <string>

#include "report/timeline.h"
#include "reprise/profile.h"

namespace reprise::report {

/// The sections under a table's rows, each after a blank line: the distance from the hardware, slow
/// paths, what decides the step, memory, and the notes. What was not measured is left out.
[[nodiscard]] std::string findings(const Profile& profile, const Timeline& timeline, View view,
                                   std::size_t width);

}  // namespace reprise::report
