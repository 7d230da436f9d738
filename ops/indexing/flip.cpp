#include <fmt/format.h>

#include <array>
#include <bitset>

#include "ops/base/operands.h"
#include "ops/formula/formula.h"
#include "ops/indexing/indexing.h"
#include "ops/view/pieces.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

// It is its own gradient.
Tensor reversed_along(const Call& call, const Tensor& x, int axis) {
  Shape column{x.shape()[axis]};
  while (column.rank() < x.shape().rank() - axis) column.push_back(1);
  Formula formula;
  const Value last = formula.integer(column[0] - 1);
  const Tensor sources =
      formula.evaluate(call, last - formula.position(0), dense_layout(call, column, DType::int64));
  const Gather op{.axis = axis, .site = index_site("flip", call.label(), "index")};
  const auto rule = [axis](const Backward& back) {
    const Tensor& given = back.output_gradients[0];
    return std::vector{reversed_along(Call("gradient", {given}, back.where), given, axis),
                       Tensor()};
  };
  return call.apply(make_op(op),
                    std::array{x, broadcast_to(sources, x.shape(), call.label().where)},
                    dense_layout(call, x.shape(), x.dtype()), differentiable(rule));
}

}  // namespace
}  // namespace ops

Tensor flip(const Tensor& x, const std::vector<int>& axes, SourceLine where) {
  const ops::Call call("flip", {x}, where);
  std::bitset<Dims::kMaxRank> flipped;
  for (const int given : axes) {
    const int axis = ops::axis_of(call, x.shape(), given);
    if (flipped[axis]) call.reject(fmt::format("axis {} is named twice", axis));
    flipped.set(axis);
  }
  if (flipped.none()) return clone(x, where);

  // Axes that are neighbours in memory are flipped as one.
  const Dims in_memory = ops::axes_in_memory(x.shape(), {&x.layout(), 1});
  const std::vector<int> order(in_memory.begin(), in_memory.end());
  Shape runs;
  for (std::size_t place = 0; place < order.size(); ++place) {
    if (place == 0 || flipped[order[place]] != flipped[order[place - 1]]) runs.push_back(1);
    runs[-1] *= x.shape()[order[place]];
  }
  const Tensor ordered = permute(x, order, where);
  Tensor result = reshape(ordered, runs, where);
  for (int run = flipped[order[0]] ? 0 : 1; run < runs.rank(); run += 2) {
    result = ops::reversed_along(call, result, run);
  }
  return permute(reshape(result, ordered.shape(), where), ops::inverse_order(order), where);
}

}  // namespace reprise
