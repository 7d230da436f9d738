#pragma once

#include "device/device_state.h"

namespace reprise::ops {

/// Whether steps on `device` take the form that suits a GPU, as those of a plan-only device do too.
[[nodiscard]] inline bool plans_for_gpu(const Device& device) {
  return device.id().kind == DeviceKind::cuda || device.impl().plan_only();
}

}  // namespace reprise::ops
