#pragma once

#include "reprise/device_id.h"

namespace reprise::cpu {

/// Asked once, and kept until the process ends.
[[nodiscard]] const DeviceProperties& properties();

}  // namespace reprise::cpu
