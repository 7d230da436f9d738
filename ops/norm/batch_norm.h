#pragma once

// Batch norm is a sum for each channel and then a pass over the elements, in either direction. `x`
// and the gradient of the result have their channels last and no gaps. The other operands are
// float32 [channels], and dense but for the running statistics.

#include <string_view>

#include "ops/norm/affine.h"

namespace reprise::ops::norm {

/// From `x` to its mean and biased variance. The running mean and variance, if there are any, come
/// after both the inputs and the outputs.
struct BatchStatistics {
  static constexpr std::string_view kKind = "batch_norm_statistics";

  float momentum = 0;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

/// From `x`, a mean, a variance and `affine` to the result.
struct BatchNorm {
  static constexpr std::string_view kKind = "batch_norm";

  float epsilon = 0;
  Affine affine;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

/// From `x`, the result's gradient, the mean and the variance to the gradients of weight and bias.
struct BatchNormSums {
  static constexpr std::string_view kKind = "batch_norm_sums";

  float epsilon = 0;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

/// From the inputs and outputs of `BatchNormSums` and `affine` to the gradient of `x`, where the
/// statistics are those of `x`.
struct BatchNormGradient {
  static constexpr std::string_view kKind = "batch_norm_gradient";

  float epsilon = 0;
  Affine affine;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

}  // namespace reprise::ops::norm
