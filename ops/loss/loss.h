#pragma once

#include <string_view>

#include "ops/base/op_of.h"
#include "ops/index_check/index_guard.h"
#include "reprise/ops/losses.h"

namespace reprise::ops {

/// From logits and labels to the dense loss. A second output, if there is one, is float32 [rows, 2]
/// and takes the `Normalizer` of each row, or zeros if its label is no class.
struct CrossEntropy {
  static constexpr std::string_view kKind = "cross_entropy";

  CrossEntropyOptions options;
  IndexSite site{};

  [[nodiscard]] static bool takes(const Device& device, const Signature& signature);

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const CrossEntropy& other) const { return options == other.options; }
};

/// From logits, labels, the gradient of the loss and perhaps the normalizers, which it otherwise
/// computes again, to the gradient of the logits, by rows. A row with a bad label gets NaN.
/// Without normalizers, a second output may take the loss itself.
struct CrossEntropyGradient {
  static constexpr std::string_view kKind = "cross_entropy_gradient";

  CrossEntropyOptions options;
  IndexSite site{};

  [[nodiscard]] static bool may_overwrite(std::size_t input, std::size_t output) {
    return input == 0 && output == 0;
  }
  [[nodiscard]] static bool takes(const Device& device, const Signature& signature);

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const CrossEntropyGradient& other) const { return options == other.options; }
};

/// From logits and labels to the share of right predictions.
struct Accuracy {
  static constexpr std::string_view kKind = "accuracy";

  IndexSite site{};

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Accuracy& /*other*/) const { return true; }
};

}  // namespace reprise::ops
