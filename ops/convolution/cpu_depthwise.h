#pragma once

#include <optional>

#include "ops/convolution/convolution.h"

namespace reprise::ops {

/// A kernel for any pass of a convolution that is not empty and filters each channel by itself. It
/// adds in float32, in an order that does not depend on the threads. There is none for another
/// problem, or for fewer channels than fill a vector.
[[nodiscard]] std::optional<Kernel> depthwise_convolution(const ConvolutionProblem& problem);

}  // namespace reprise::ops
