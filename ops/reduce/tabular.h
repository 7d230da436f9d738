#pragma once

// On a GPU, a large reduction is written as an elementwise node where its layout allows, and so
// joins the kernels that make its terms and use its results.

#include <bitset>
#include <optional>

#include "ops/codegen/elementwise.h"

namespace reprise::ops {

/// Where `axes` of `x` include its innermost ones in memory: the space whose rows are as many of
/// those as one block holds. There is none on the CPU, whose own kernels are faster, or for little
/// work.
[[nodiscard]] std::optional<IterationSpace> space_of_reduced_rows(const Tensor& x,
                                                                  std::bitset<Dims::kMaxRank> axes);

/// Likewise where they include none: the space whose columns, in each slab, are the sums.
[[nodiscard]] std::optional<IterationSpace> space_of_summed_columns(
    const Tensor& x, std::bitset<Dims::kMaxRank> axes);

}  // namespace reprise::ops
