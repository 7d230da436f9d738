#pragma once

#include <string_view>

#include "ops/kernel/op_of.h"

namespace reprise::ops {

/// From logits and labels to the mean loss. A second output, if there is one, is float32 [rows, 2]
/// and takes each row's `Normalizer`.
struct CrossEntropy {
  static constexpr std::string_view kKind = "cross_entropy";

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] static Kernel cpu(const Device& device, const Signature& signature);
  [[nodiscard]] static Kernel cuda(const Device& device, const Signature& signature);
};

/// From logits, labels, the gradient of the loss and perhaps the normalizers, which it otherwise
/// computes again, to the dense gradient of the logits. A row with a bad label gets NaN.
struct CrossEntropyGradient {
  static constexpr std::string_view kKind = "cross_entropy_gradient";

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] static Kernel cpu(const Device& device, const Signature& signature);
  [[nodiscard]] static Kernel cuda(const Device& device, const Signature& signature);
};

/// From logits and labels to the share of right predictions.
struct Accuracy {
  static constexpr std::string_view kKind = "accuracy";

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] static Kernel cpu(const Device& device, const Signature& signature);
  [[nodiscard]] static Kernel cuda(const Device& device, const Signature& signature);
};

}  // namespace reprise::ops
