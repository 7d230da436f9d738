#pragma once

#include <optional>

#include "ops/convolution/convolution.h"

namespace reprise::ops {

/// A kernel for any pass of a convolution that is not empty, as one matmul with a matrix of the
/// image's patches. That reads the filter where it lies, while oneDNN reorders it at each call. So
/// there is one only where the filter is much larger than the patches.
[[nodiscard]] std::optional<Kernel> unfolded_convolution(const Device& device,
                                                         const ConvolutionProblem& problem);

}  // namespace reprise::ops
