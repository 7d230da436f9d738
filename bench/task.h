#pragma once

#include <string>

#include "reprise/reprise.h"

namespace bench {

/// A workload's training step, with random inputs that are already on the device.
struct Task {
  reprise::Program step;
  reprise::Tensor inputs;
  reprise::Tensor labels;
};

/// Without `mixed_precision`, every workload runs in float32.
[[nodiscard]] Task make_task(const std::string& workload, const reprise::Device& device,
                             bool mixed_precision);

}  // namespace bench
