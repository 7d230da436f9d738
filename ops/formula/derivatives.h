#pragma once

#include <memory>

#include "ops/codegen/elementwise.h"

namespace reprise::ops {

/// The gradient rule of an elementwise `op` without sums, from its instructions. It serves the
/// formulas that are themselves gradients. Each instruction becomes a node, so that no order of
/// derivative outgrows one, and a plan fuses them again.
[[nodiscard]] GradientRule derived_rule(std::shared_ptr<const Elementwise> op);

}  // namespace reprise::ops
