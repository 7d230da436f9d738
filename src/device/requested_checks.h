#pragma once

#include "reprise/device.h"

namespace reprise {

/// `given`, and those that $REPRISE_CHECKS names. Throws `InvalidArgument` for any other word in
/// it.
[[nodiscard]] Checks requested_checks(Checks given);

}  // namespace reprise
