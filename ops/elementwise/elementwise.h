#pragma once

#include <string_view>
#include <vector>

#include "ops/elementwise/expression.h"
#include "ops/kernel/op_of.h"
#include "ops/kernel/walk.h"

namespace reprise::ops {

/// The one op behind all elementwise work. `Formula` is the way to write one.
struct Elementwise {
  static constexpr std::string_view kKind = "elementwise";

  Expression expression;

  /// Copies between floating dtypes.
  [[nodiscard]] static Elementwise conversion(DType from, DType to);
  [[nodiscard]] static Elementwise relu(DType dtype);
  [[nodiscard]] bool is_relu() const;

  /// For each input, each output and then each position, how it follows the elements of the first
  /// output through its memory.
  [[nodiscard]] std::vector<Walk> walks(const Signature& signature) const;

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

}  // namespace reprise::ops
