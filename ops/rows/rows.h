#pragma once

// Ops that work on each row of their operands: the elements along one axis, with any strides.

#include <cstdint>
#include <string_view>

#include "ops/base/op_of.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {

/// Element `i` of row `r` of an operand is at `starts.offset(r) + i * stride`.
struct RowLayout {
  IndexMap starts;
  std::int64_t length = 0;
  std::int64_t stride = 1;

  [[nodiscard]] static RowLayout of(const Layout& layout, int axis);

  /// Whether every row of an aligned operand is a whole number of aligned runs of `width`.
  [[nodiscard]] bool divides_into_packs(int width) const;
  /// Whether neighbouring rows lie closer than the elements of one, as a matrix's columns do.
  [[nodiscard]] bool interleaved() const;
};

/// The output has the dtype of the input, or is float32.
struct Softmax {
  static constexpr std::string_view kKind = "softmax";

  int axis = 0;
  bool logarithm = false;

  /// As an elementwise op, where that is as fast, so that it fuses.
  [[nodiscard]] std::vector<Tensor> expand(const Call& call, std::span<const Tensor> inputs,
                                           std::span<const Layout> outputs) const;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Softmax&) const = default;
};

/// From the output of a `Softmax` and its gradient to the gradient of the input.
struct SoftmaxGradient {
  static constexpr std::string_view kKind = "softmax_gradient";

  int axis = 0;
  bool logarithm = false;

  /// As an elementwise op, where that is as fast, so that it fuses.
  [[nodiscard]] std::vector<Tensor> expand(const Call& call, std::span<const Tensor> inputs,
                                           std::span<const Layout> outputs) const;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const SoftmaxGradient&) const = default;
};

/// Running sums of a floating input into any floating dtype, or of an int64 into an int64.
struct CumulativeSum {
  static constexpr std::string_view kKind = "cumsum";

  int axis = 0;
  bool from_the_end = false;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const CumulativeSum&) const = default;
};

/// From rows of fewer than 2^31 elements to the values and the int64 indices of the largest. The
/// two outputs have the same strides.
struct SelectLargest {
  static constexpr std::string_view kKind = "top_k";

  int axis = 0;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const SelectLargest&) const = default;
};

/// From the gradient of the values of a `SelectLargest` and its indices to that of its input.
struct SelectLargestGradient {
  static constexpr std::string_view kKind = "top_k_gradient";

  int axis = 0;

  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const SelectLargestGradient&) const = default;
};

/// Calls `function` with values of the element types of the input and the output of a `Softmax`.
template <class Function>
Kernel with_softmax_types(DType input, DType output, const Function& function) {
  return with_floating_type(input, [&](auto element) {
    return input == output ? function(element, element) : function(element, float{});
  });
}

}  // namespace reprise::ops
