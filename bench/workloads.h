#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "reprise/reprise.h"

namespace bench {

/// A training step, with random inputs that are already on the device.
struct Workload {
  reprise::Program step;
  reprise::Tensor inputs;
  reprise::Tensor labels;
};

/// Each workload by name. bench/peers/torch_train.py defines the same ones for PyTorch.
[[nodiscard]] const std::map<std::string, std::function<Workload(const reprise::Device&)>>&
workloads();

}  // namespace bench
