#pragma once

// Reprise logs through glog and never sets it up: that is the host's choice. It uses no CHECK and
// no LOG(FATAL), which abort.

#include <glog/logging.h>  // IWYU pragma: export

namespace reprise {

/// Levels for VLOG, which `GLOG_v` or the host's `FLAGS_v` switches on.
inline constexpr int kLogPlans = 1;
inline constexpr int kLogAlgorithms = 2;
inline constexpr int kLogAllocations = 3;

}  // namespace reprise
