#include "ops/reduce/nodes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ops/formula/formula.h"
#include "ops/reduce/tabular.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"

namespace reprise::ops {
namespace {

using Statistic = Reduce::Statistic;

Shape with_ones_for(Shape shape, std::bitset<Dims::kMaxRank> axes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes[axis]) shape[axis] = 1;
  }
  return shape;
}

// In these functions `x` has no history, and a result keeps all its axes.
Tensor reduce_keeping_axes(const Call& call, const Reduce& op, const Tensor& x, DType dtype);

// What lies beyond the rows of `space` is left to a second node.
Tensor reduced_rows(const Call& call, const Reduce& op, const Tensor& x, DType dtype,
                    const IterationSpace& space) {
  std::bitset<Dims::kMaxRank> of_rows;
  for (int i = 1; i <= space.column_axes; ++i) of_rows.set(space.order[-i]);
  const Shape shape = with_ones_for(x.shape(), of_rows);
  const bool finishes = shape == with_ones_for(shape, op.axes);
  Formula formula;
  const Value term = formula.read(x);
  const bool negates = op.statistic == Statistic::min;
  Value value = op.statistic == Statistic::sum ? formula.row_sum(term)
                                               : formula.row_max(negates ? -term : term);
  if (negates) value = -value;
  if (finishes && op.divisor != 1) value = value / op.divisor;
  const Layout layout = Layout::dense(shape, finishes ? dtype : DType::float32);
  const Tensor result =
      formula.evaluate_all(call, space, {{value, layout, Expression::Output::Kind::per_row}})[0];
  return finishes ? result : reduce_keeping_axes(call, op, result, dtype);
}

// The smallest is the negative of the largest negative.
Tensor reduced_columns(const Call& call, const Reduce& op, const Tensor& x, DType dtype,
                       const IterationSpace& space) {
  using Kind = Expression::Output::Kind;
  const Shape shape = with_ones_for(x.shape(), op.axes);
  const bool negates = op.statistic == Statistic::min;
  const double divisor = negates ? -1 : op.divisor;
  Formula formula;
  const Value term = formula.read(x);
  const Formula::Result result{
      negates ? -term : term, Layout::dense(shape, divisor == 1 ? dtype : DType::float32),
      op.statistic == Statistic::sum ? Kind::column_sum : Kind::column_max};
  Tensor totals = formula.evaluate_all(call, space, {result}).front();
  if (divisor == 1) return totals;
  Formula division;
  return division.evaluate(call, division.read(totals) / divisor, Layout::dense(shape, dtype));
}

// Rows that no block can hold are reduced in stretches, if some long ones divide them.
std::optional<Tensor> reduced_long_rows(const Call& call, Reduce op, const Tensor& x, DType dtype) {
  constexpr std::int64_t kShortestStretch = 256;
  constexpr std::int64_t kPack = 8;
  Layout layout = x.layout();
  const int rank = layout.shape.rank();
  if (rank == 0 || rank == Dims::kMaxRank || !op.axes[rank - 1] || layout.strides[-1] != 1 ||
      layout.shape[-1] <= kLongestSummedRow) {
    return std::nullopt;
  }
  std::int64_t stretch = kLongestSummedRow / 2;
  while (stretch >= kShortestStretch && layout.shape[-1] % stretch != 0) stretch -= kPack;
  if (stretch < kShortestStretch) return std::nullopt;
  layout.shape[-1] /= stretch;
  layout.strides[-1] = stretch;
  layout.shape.push_back(stretch);
  layout.strides.push_back(1);
  const Layout result = Layout::dense(with_ones_for(x.shape(), op.axes), dtype);
  op.axes.set(rank);
  const Tensor stretches = x.view(layout);
  const std::optional<IterationSpace> space = space_of_reduced_rows(stretches, op.axes);
  if (!space) return std::nullopt;
  return reduced_rows(call, op, stretches, dtype, *space).view(result);
}

std::optional<Tensor> as_elementwise(const Call& call, const Reduce& op, const Tensor& x,
                                     DType dtype) {
  // A block takes one slab, and its teams share the rows.
  constexpr std::int64_t kLeastRows = 16;
  constexpr std::int64_t kLeastOfSlab = 4096;
  if (op.statistic == Statistic::argmax) return std::nullopt;
  if (const std::optional<IterationSpace> space = space_of_reduced_rows(x, op.axes)) {
    return reduced_rows(call, op, x, dtype, *space);
  }
  const std::optional<IterationSpace> space = space_of_summed_columns(x, op.axes);
  if (!space) return reduced_long_rows(call, op, x, dtype);
  const std::int64_t rows = op.maps(x.layout()).terms.count;
  std::int64_t of_slab = rows;
  for (int i = 1; i <= space->column_axes; ++i) {
    of_slab *= x.shape()[static_cast<int>(space->order[-i])];
  }
  if (rows < kLeastRows || of_slab < kLeastOfSlab) return std::nullopt;
  return reduced_columns(call, op, x, dtype, *space);
}

Tensor reduce_keeping_axes(const Call& call, const Reduce& op, const Tensor& x, DType dtype) {
  if (std::optional<Tensor> result = as_elementwise(call, op, x, dtype)) return *std::move(result);
  return call.apply(make_op(op), {&x, 1}, Layout::dense(with_ones_for(x.shape(), op.axes), dtype));
}

// The axes of `x`, of which those that `op` keeps have traded places so that they are in the order
// of the memory.
Dims with_kept_axes_in_order(const Reduce& op, const Layout& x) {
  const auto is_kept = [&](std::int64_t axis) {
    return !op.axes[axis] && x.shape[static_cast<int>(axis)] > 1;
  };
  const Dims in_memory = axes_in_memory(x.shape, {&x, 1});
  const auto* next = in_memory.begin();
  Dims order;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (is_kept(axis)) next = std::find_if(next, in_memory.end(), is_kept);
    order.push_back(is_kept(axis) ? *next++ : axis);
  }
  return order;
}

}  // namespace

Tensor issue_reduction(const Call& call, const Reduce& op, const Tensor& x, Layout layout,
                       GradientRule gradient) {
  using runtime::TensorAccess;
  const Dims order = with_kept_axes_in_order(op, x.layout());
  const Layout turned{.dtype = x.dtype(),
                      .shape = permuted(x.shape(), order),
                      .strides = permuted(x.layout().strides, order)};
  const Tensor terms = runtime::without_history(x).view(turned);
  std::optional<Tensor> found = as_elementwise(call, op, terms, layout.dtype);
  if (!found && std::ranges::is_sorted(order)) {
    return call.apply(make_op(op), {&x, 1}, layout, std::move(gradient));
  }
  if (!found) found = reduce_keeping_axes(call, op, terms, layout.dtype);

  // `layout` may lack axes of size 1, and has the others in their order.
  for (int axis = 0, own = 0; axis < order.rank(); ++axis) {
    if (op.axes[axis] || x.shape()[axis] <= 1) continue;
    while (layout.shape[own] <= 1) ++own;
    const auto place = static_cast<int>(std::ranges::find(order, axis) - order.begin());
    layout.strides[own++] = found->layout().strides[place];
  }
  Tensor result = runtime::as_base(TensorAccess::make(TensorAccess::storage(*found), layout, 0));
  runtime::remember(Reduce::kKind, call.label(), {&x, 1}, {&result, 1}, std::move(gradient));
  return result;
}

}  // namespace reprise::ops
