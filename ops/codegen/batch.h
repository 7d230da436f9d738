#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/codegen/elementwise.h"

namespace reprise::ops {

/// One elementwise op on several sets of operands, of any sizes, in one launch on a GPU. The inputs
/// of all members come in turn, and so do their outputs.
struct ElementwiseBatch {
  static constexpr std::string_view kKind = "elementwise";

  /// Of one expression, and each `suits` a batch.
  std::vector<Elementwise> members;

  /// For each operand, whether it is a single number. There is no result unless all others are
  /// aligned and dense in one order.
  [[nodiscard]] static std::optional<std::vector<bool>> suits(const Elementwise& op,
                                                              const Signature& signature);

  /// The arguments of a kernel have 4 KiB.
  [[nodiscard]] static std::size_t most_members(const Expression& expression);

  [[nodiscard]] Signature signature_of(std::size_t member, const Signature& all) const;

  [[nodiscard]] std::string detail() const;
  [[nodiscard]] std::vector<float> constants() const { return members.front().constants(); }
  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  [[nodiscard]] std::vector<std::string> sources(const Device& device,
                                                 const Signature& signature) const;

  bool operator==(const ElementwiseBatch&) const = default;
};

}  // namespace reprise::ops
