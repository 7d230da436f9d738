#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/codegen/elementwise.h"
#include "ops/matmul/matmul.h"
#include "ops/norm/statistics.h"

namespace reprise::ops {

/// One or two matmuls of matrices and the op that reads their products, which are rounded as if
/// they were stored. The inputs are the matmuls' and then the epilogue's others. The outputs are
/// the epilogue's, and then a single product if it is kept. Only a pass makes one, for a GPU.
struct FusedMatmul {
  static constexpr std::string_view kKind = "fused_matmul";

  /// An elementwise one has the products' segments as its last inputs, and their columns as those
  /// of its space. Its column sums have no slabs. Of two products it needs only the sum.
  std::variant<Elementwise, norm::BatchStatistics> epilogue;
  /// The equal ranges of a product's columns that the epilogue reads side by side, as a gate does.
  int segments = 1;
  Layout segment;              ///< How it sees each.
  std::vector<bool> has_bias;  ///< For each matmul.
  bool keeps_product = false;

  [[nodiscard]] std::size_t matmul_inputs() const {
    return 2 * has_bias.size() + std::ranges::count(has_bias, true);
  }
  [[nodiscard]] bool reduces_rows() const {
    const auto* const op = std::get_if<Elementwise>(&epilogue);
    return op != nullptr && op->expression.reduces_rows();
  }
  [[nodiscard]] std::vector<Signature> of_matmuls(const Signature& signature) const;
  [[nodiscard]] Signature of_epilogue(const Signature& signature) const;
  [[nodiscard]] std::vector<MatmulProblem> problems(const Signature& signature) const;

  /// Whether a kernel of Reprise's own takes it, and is likely to beat the separate ops.
  [[nodiscard]] bool may_pay(const Device& device, const Signature& signature) const;

  /// The separate ops, one after the other.
  [[nodiscard]] Kernel unfused(const Device& device, const Signature& signature) const;
  /// Each kernel of Reprise's own that takes it.
  [[nodiscard]] std::vector<Kernel> own_kernels(const Device& device,
                                                const Signature& signature) const;

  [[nodiscard]] std::string detail() const;
  [[nodiscard]] bool may_overwrite(std::size_t input, std::size_t output) const;
  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] std::string_view arithmetic(const Device& device,
                                            const Signature& /*signature*/) const {
    return matmul_arithmetic(device, {.inputs = {segment}});
  }
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  [[nodiscard]] std::vector<std::string> sources(const Device& device,
                                                 const Signature& signature) const;

  bool operator==(const FusedMatmul&) const = default;
};

/// An epilogue as an op of its own, where only a sum needs its columns kept apart from the rows.
[[nodiscard]] Elementwise apart(Elementwise op);

/// Whether the frame of cuda_hopper.cuh takes these matmuls with so many segments on `device`.
[[nodiscard]] bool suits_hopper(const Device& device, std::span<const MatmulProblem> problems,
                                int segments);

/// Likewise that of cuda_small.cuh.
[[nodiscard]] bool suits_small_tiles(const Device& device, std::span<const MatmulProblem> problems,
                                     int segments);

}  // namespace reprise::ops
