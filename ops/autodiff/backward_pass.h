#pragma once

#include <functional>
#include <span>
#include <vector>

#include "record/issue.h"
#include "reprise/gradients.h"
#include "tensor/gradient_note.h"

namespace reprise::ops {

struct FoundGradient {
  Tensor value;
  runtime::Scaling scaling;
};

/// Issues the ops that take the gradient of `result` back to each of `targets`. `seed` gives that
/// gradient, once nothing stands in the way. With `keep_history` these ops leave a history too, and
/// without they release the one that they pass.
[[nodiscard]] std::vector<FoundGradient> run_backward(const runtime::Call& call,
                                                      const Tensor& result,
                                                      const std::function<Tensor()>& seed,
                                                      std::span<const Tensor> targets,
                                                      const GradientOptions& options);

}  // namespace reprise::ops
