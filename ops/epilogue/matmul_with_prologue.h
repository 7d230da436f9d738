#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "ops/epilogue/fused_matmul.h"

namespace reprise::ops {

/// A `FusedMatmul` and the op that makes its left operand. The inputs are the matmul's others and
/// then the prologue's. The outputs are the matmul's and then the prologue's. Only a pass makes
/// one, for a GPU.
struct MatmulWithPrologue {
  static constexpr std::string_view kKind = FusedMatmul::kKind;
  static constexpr int kMostCopiedInputs = 2;

  /// Its last output is the left operand, which has no gaps.
  Elementwise prologue;
  Layout left;  ///< How it sees that.
  bool keeps_left = false;
  FusedMatmul matmul;
  std::size_t matmul_inputs = 0;  ///< Without the left operand.
  std::size_t matmul_outputs = 0;

  [[nodiscard]] Signature of_prologue(const Signature& signature) const;
  [[nodiscard]] Signature of_matmul(const Signature& signature) const;

  /// The prologue's inputs that are matrices like the left operand, and are copied as it would be.
  [[nodiscard]] std::vector<int> copied_inputs(const Signature& signature) const;

  /// Whether the frame of cuda_hopper.cuh takes it, and is likely to beat the separate ops.
  [[nodiscard]] bool may_pay(const Device& device, const Signature& signature) const;

  /// The prologue's kernel and then the matmul's.
  [[nodiscard]] Kernel unfused(const Device& device, const Signature& signature) const;
  /// The one kernel for both, if it `may_pay`.
  [[nodiscard]] std::vector<Kernel> own_kernels(const Device& device,
                                                const Signature& signature) const;

  [[nodiscard]] std::string detail() const;
  [[nodiscard]] bool may_overwrite(std::size_t input, std::size_t output) const;
  [[nodiscard]] double flops(const Signature& signature) const {
    return matmul.flops(of_matmul(signature));
  }
  [[nodiscard]] std::string_view arithmetic(const Device& device,
                                            const Signature& signature) const {
    return matmul.arithmetic(device, signature);
  }
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  [[nodiscard]] std::vector<std::string> sources(const Device& device,
                                                 const Signature& signature) const;

  bool operator==(const MatmulWithPrologue&) const = default;
};

}  // namespace reprise::ops
