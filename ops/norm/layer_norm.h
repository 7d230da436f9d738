#pragma once

// Layer norm, and RMS norm as layer norm about a mean of zero. All operands are dense, and `x` is
// a matrix with rows of `width` elements.

#include <cstdint>
#include <string_view>

#include "ops/norm/affine.h"

namespace reprise::ops::norm {

/// A normalized element is (x - mean) × scale.
struct RowStatistics {
  float mean = 0;
  float scale = 0;
};

/// From `x` and `affine` to the result and to float32 [rows, 2], which are `RowStatistics`.
struct LayerNorm {
  static constexpr std::string_view kKind = "layer_norm";

  std::int64_t width = 0;
  bool centered = true;
  float epsilon = 0;
  Affine affine;

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

/// From `x`, the result's gradient, the statistics and `affine` to the gradient of `x`. A second
/// output takes that of the weight, and a third that of the bias, from the same pass over memory.
struct LayerNormGradient {
  static constexpr std::string_view kKind = "layer_norm_gradient";

  std::int64_t width = 0;
  bool centered = true;
  Affine affine;

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

}  // namespace reprise::ops::norm
