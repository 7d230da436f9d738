#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/op_of.h"
#include "ops/base/precision.h"

namespace reprise::ops {

/// How the libraries see an operand: as rows, or else columns, of neighbouring elements.
struct Matrix {
  bool by_columns = false;
  std::int64_t leading = 1;       ///< From one of those to the next, in elements.
  std::int64_t batch_stride = 0;  ///< Zero if one matrix serves the whole batch.

  friend auto operator<=>(const Matrix&, const Matrix&) = default;
};

/// All that a library's choice of algorithm may depend on. No size is zero.
struct MatmulProblem {
  DType dtype = DType::float32;
  DType result_dtype = DType::float32;
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrix a;
  Matrix b;
  bool bias = false;
  bool aligned = false;

  [[nodiscard]] static MatmulProblem of(const Signature& signature);

  [[nodiscard]] Matrix result() const { return {.leading = n, .batch_stride = m * n}; }

  friend auto operator<=>(const MatmulProblem&, const MatmulProblem&) = default;
};

/// Whether it would be faster on a GPU with copies whose rows are aligned, if its own are not.
[[nodiscard]] bool gains_from_padding(const Device& device, const MatmulProblem& problem);

/// The least m, n and k with which all rows of dense operands are aligned.
[[nodiscard]] std::array<std::int64_t, 3> padded_sizes(const MatmulProblem& problem);

/// How many matmuls keep their algorithm on one device.
inline constexpr std::size_t kCachedMatmuls = 4096;

/// [m, k] × [k, n], plus a dense [n] if there is a third input, or [batch, m, k] × [batch, k, n].
/// The output is dense, of any shape with as many elements as the product, and without a bias it
/// may be float32 whatever the operands are. With `relu` it has the
/// bits that a separate relu would give.
struct Matmul {
  static constexpr std::string_view kKind = "matmul";

  bool relu = false;

  [[nodiscard]] std::string detail() const { return relu ? "relu" : ""; }
  [[nodiscard]] static bool takes(const Device& device, const Signature& signature);

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] static std::string_view arithmetic(const Device& device,
                                                   const Signature& signature) {
    return matmul_arithmetic(device, signature);
  }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Matmul&) const = default;
};

/// Kernels of Reprise's own that may beat cuBLASLt on a small TF32 matmul, where its two launches
/// and its long start take most of the time. There are none for any other matmul.
[[nodiscard]] std::vector<Kernel> small_matmul_kernels(const Matmul& op, const Device& device,
                                                       const MatmulProblem& product);

/// One that may beat it on a 16-bit matmul whose rows do not start at multiples of 16 bytes.
[[nodiscard]] std::optional<Kernel> unaligned_matmul_kernel(const Matmul& op,
                                                            const MatmulProblem& product);

/// `matmul`, and then relu of its output in place.
[[nodiscard]] Kernel with_separate_relu(Kernel product, const Device& device,
                                        const Signature& signature);

}  // namespace reprise::ops
