#pragma once

#include "device/device_state.h"
#include "graph/ir/target.h"

namespace reprise::runtime {

/// What steps on `device` are planned for. A plan-only device stands for an H100.
[[nodiscard]] inline const graph::Target& target_of(const Device& device) {
  if (device.impl().plan_only()) return graph::kH100;
  if (device.id().kind == DeviceKind::cpu) return graph::kCpu;
  return device.properties().compute_major < 9 ? graph::kA100 : graph::kH100;
}

}  // namespace reprise::runtime
