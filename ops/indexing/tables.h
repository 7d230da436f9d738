#pragma once

// Reads and writes along one axis of a table, under the name of the op that needs them.

#include <string_view>

#include "ops/indexing/indexing.h"

namespace reprise::ops {

void require_indices(const Call& call, const Tensor& indices);

/// Issues `op` with its gradient. `shape` has an element for each of `indices`.
[[nodiscard]] Tensor gather_into(const Call& call, const Gather& op, const Tensor& x,
                                 const Tensor& indices, const Shape& shape);

/// Writes `updates` into `x` itself, as an op of `kind`, a literal. They have the shape of
/// `indices`, are cast, and may overlap `x`. Gradients pass as they pass `overwrite`.
void scatter_in_place(const Call& call, std::string_view kind, const TableUpdate& place,
                      const Tensor& x, const Tensor& indices, const Tensor& updates);

}  // namespace reprise::ops
