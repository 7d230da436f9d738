#pragma once

// An elementwise node as passes rewrite it.

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ir/graph.h"
#include "ops/codegen/elementwise.h"

namespace reprise::ops {

/// The elements are in the row-major order of `shape`. Every operand has that shape, and a stride
/// of zero along each axis of size 1, except that an input which nothing loads is as it was.
struct Loop {
  Shape shape;
  std::int64_t columns = 0;  ///< Zero without sums.
  Expression expression;
  std::vector<graph::Operand> reads;
  std::vector<graph::Operand> writes;

  /// Nothing unless `node` is elementwise, has elements and does not ask for their positions.
  [[nodiscard]] static std::optional<Loop> of(const graph::Node& node);

  /// Makes `node` compute this loop, which fits a kernel.
  void put_into(graph::Node& node) &&;

  [[nodiscard]] std::int64_t count() const { return Layout{.shape = shape}.element_count(); }
  [[nodiscard]] double moved_bytes() const;

  /// Whether the order of the elements matters, as it does to sums and to random numbers.
  [[nodiscard]] bool is_ordered() const {
    return columns > 0 || expression.has(Instruction::Kind::uniform);
  }

  /// Whether one kernel can run it, without a GPU's threads running out of registers.
  [[nodiscard]] bool fits_kernel() const;

  /// With only the outputs that `kept` marks, and what they need.
  [[nodiscard]] Loop keeping(const std::vector<bool>& kept) const;

  /// With only `output`, and a load in place of each other output that it needs and that memory
  /// holds exactly.
  [[nodiscard]] Loop from_other_outputs(std::size_t output) const;
};

/// One loop with the effect of `first` and then `second`, which have one shape. There is none if an
/// element of one needs another element of the other. What both compute is computed once.
[[nodiscard]] std::optional<Loop> joined(const Loop& first, const Loop& second);

}  // namespace reprise::ops
