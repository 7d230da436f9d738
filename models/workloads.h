#pragma once

// The benchmark's training tasks. bench/peers/workloads.py defines the same ones for PyTorch.

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "reprise/module.h"
#include "reprise/optimizers.h"

namespace models {

struct Workload {
  /// In training mode, from a batch to logits [rows, classes] or, with no classes, to images like
  /// it.
  std::function<reprise::Tensor(const reprise::Tensor&)> model;
  reprise::Optimizer optimizer;
  reprise::Shape input_shape;
  std::int64_t classes = 0;
  /// The inputs are int64 ids below `classes`, with a label for each. Otherwise they are floats,
  /// with a label for each example.
  bool is_text = false;
  /// What `Autocast` it is meant to run under on a GPU.
  reprise::DType precision = reprise::DType::float32;
};

/// Each makes its model's tensors in the module.
[[nodiscard]] const std::map<std::string, Workload (*)(const reprise::Module&)>& workloads();

}  // namespace models
