#pragma once

#include <span>
#include <string_view>

#include "ops/base/op_of.h"

namespace reprise::ops {

/// The 2-norm of the elements of all its float32 inputs, each of which fills its extent. Squares
/// are added in float64, where none overflows, and in a fixed order.
struct JointNorm {
  static constexpr std::string_view kKind = "joint_norm";

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] static Kernel cpu(const Device& device, const Signature& signature);
  [[nodiscard]] static Kernel cuda(const Device& device, const Signature& signature);

  bool operator==(const JointNorm&) const = default;
};

/// `JointNorm` of floating tensors with any strides, as a scalar.
[[nodiscard]] Tensor joint_norm(const Call& call, std::span<const Tensor> tensors);

}  // namespace reprise::ops
