#pragma once

#include <string>
#include <string_view>

#include "ops/convolution/convolution.h"
#include "ops/libraries/tuned_ranges.h"

namespace reprise::ops {

/// cuDNN's kernel for a `problem` that is not empty. Throws `BackendError` if it has none.
[[nodiscard]] Kernel from_cudnn(const Device& device, const ConvolutionProblem& problem,
                                const Signature& signature);

/// All that the speeds of its candidates depend on, beside the GPU.
[[nodiscard]] std::string cudnn_key(const Device& device, const ConvolutionProblem& problem);

/// For tuning, where only the batch, the height and the width may vary.
[[nodiscard]] SizedJob job_of(std::string_view contest, const ConvolutionProblem& problem);

}  // namespace reprise::ops
