#pragma once

#include <bitset>
#include <cstdint>
#include <string_view>

#include "ops/base/broadcast_gradient.h"
#include "ops/base/op_of.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {

/// Combines the terms of its input, of any dtype, over `axes`. The output is dense and of any shape
/// with one element for each result. It has any floating dtype for a floating result, and else any
/// other. Whatever the statistic, a result is called a sum below.
struct Reduce {
  static constexpr std::string_view kKind = "reduce";

  enum class Statistic : std::uint8_t { sum, max, min, argmax };

  std::bitset<Dims::kMaxRank> axes;
  double divisor = 1;  ///< Of a floating sum.
  Statistic statistic = Statistic::sum;

  /// Term `j` of sum `i` is at `sums.offset(i) + terms.offset(j)` of the input. The terms are in
  /// row-major order for `argmax`, and otherwise in that of the memory.
  struct IndexMaps {
    IndexMap sums;
    IndexMap terms;

    /// Whether neighbouring sums lie closer than neighbouring terms, as a matrix's columns do.
    [[nodiscard]] bool by_columns() const {
      return sums.count > 1 && (terms.count <= 1 || sums.inner_stride() < terms.inner_stride());
    }
  };
  [[nodiscard]] IndexMaps maps(const Layout& input) const;

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Reduce&) const = default;
};

/// A view of `x` as `layout`, which adds or drops axes of size 1 and may repeat it along them.
/// `once` is the shape of `layout` before that repeating.
[[nodiscard]] Tensor repeated_as(const Tensor& x, const Layout& layout, const Shape& once,
                                 SourceLine where);

}  // namespace reprise::ops
