#pragma once

#include <string>

#include "ops/convolution/convolution.h"

namespace reprise::ops {

/// cuDNN's kernel for a `problem` that is not empty. Throws `BackendError` if it has none.
[[nodiscard]] Kernel from_cudnn(const Device& device, const ConvolutionProblem& problem,
                                const Signature& signature);

/// All that the speeds of its candidates depend on, beside the GPU.
[[nodiscard]] std::string cudnn_key(const Device& device, const ConvolutionProblem& problem);

}  // namespace reprise::ops
