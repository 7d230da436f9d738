#pragma once

#include <atomic>
#include <cstdint>

#include "device/device_state.h"

namespace reprise::runtime {

/// How many plans have been begun on a device, by which tuning tells a plan from earlier ones.
struct PlanCount {
  std::atomic<std::uint64_t> begun = 0;

  [[nodiscard]] static PlanCount& of(const Device& device) {
    return device.impl().attachments().get<PlanCount>();
  }
};

}  // namespace reprise::runtime
