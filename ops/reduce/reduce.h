#pragma once

#include <bitset>
#include <string_view>

#include "ops/kernel/op_of.h"
#include "ops/kernel/walk.h"

namespace reprise::ops {

/// Sums its input over `axes` and divides by `divisor`. The output is dense, of the same dtype and
/// of any shape with one element for each sum.
struct Reduce {
  static constexpr std::string_view kKind = "reduce";

  std::bitset<Dims::kMaxRank> axes;
  double divisor = 1;

  /// Term `j` of sum `i` is at `sums.offset(i) + terms.offset(j)` of the input.
  struct Walks {
    Walk sums;
    Walk terms;

    /// Whether neighbouring sums lie closer than neighbouring terms, as a matrix's columns do.
    [[nodiscard]] bool by_columns() const {
      return sums.count > 1 && (terms.count <= 1 || sums.inner_stride() < terms.inner_stride());
    }
  };
  [[nodiscard]] Walks walks(const Layout& input) const;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

/// The gradient of a broadcast from `shape`. It is `gradient` itself if nothing was repeated.
[[nodiscard]] Tensor sum_to(const Call& call, const Tensor& gradient, const Shape& shape);

}  // namespace reprise::ops
