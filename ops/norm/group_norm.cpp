// In either direction, group norm is one pass that sums over the pixels of each channel, a small
// node that joins the channels of each group, and a pass over the elements.

#include <fmt/format.h>

#include <algorithm>

#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/copy.h"
#include "ops/norm/affine.h"
#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/norms.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops::norm {
namespace {

using OutputKind = Expression::Output::Kind;

/// Sees images as [batch, channels, pieces, pixels]. A cell is one piece of a channel of an image.
/// With the channels last there is one piece, and else as many as make its pixels a summed row.
struct Cells {
  bool channels_last = true;
  Shape shape;
  std::int64_t groups = 1;

  [[nodiscard]] static Cells of(const Layout& x, std::int64_t groups) {
    constexpr std::int64_t kShortestRow = 16;
    const std::int64_t pixels = x.element_count() / x.shape[0] / x.shape[1];
    std::int64_t length = std::min(pixels, kLongestSummedRow);
    while (pixels % length != 0) --length;
    const Cells in_rows{.channels_last = false,
                        .shape = {x.shape[0], x.shape[1], pixels / length, length},
                        .groups = groups};
    const bool has_rows = x.strides[1] != 1 || x.shape[1] == 1;
    if (has_rows && length >= kShortestRow && in_rows.in_group() <= kLongestSummedRow) {
      return in_rows;
    }
    return {.shape = {x.shape[0], x.shape[1], 1, pixels}, .groups = groups};
  }

  [[nodiscard]] std::int64_t in_group() const { return shape[1] / groups * shape[2]; }
  [[nodiscard]] double pixels() const { return static_cast<double>(shape[3]); }
  [[nodiscard]] Shape of_cells() const { return {shape[0], shape[1], shape[2], 1}; }
  [[nodiscard]] Shape of_groups() const { return {shape[0], groups, in_group()}; }

  /// The sum of each of `terms` over each cell, by groups.
  [[nodiscard]] std::vector<Tensor> sums(const Call& call, std::span<const Value> terms) const {
    Formula& formula = *terms.front().formula;
    std::vector<Formula::Result> results;
    results.reserve(terms.size());
    for (const Value term : terms) {
      results.push_back({channels_last ? term : formula.row_sum(term), Layout::dense(of_cells()),
                         channels_last ? OutputKind::column_sum : OutputKind::per_row});
    }
    IterationSpace space = IterationSpace::of_rows(shape, 1);
    if (channels_last) space.order = {0, 2, 3, 1};
    return reshaped(formula.evaluate_all(call, space, results), of_groups(), call);
  }

  /// The value of each of `values`, which are by groups, for each cell.
  [[nodiscard]] std::vector<Tensor> join(const Call& call, std::span<const Value> values) const {
    std::vector<Formula::Result> results;
    results.reserve(values.size());
    for (const Value value : values) results.push_back({value, Layout::dense(of_groups())});
    return reshaped(values.front().formula->evaluate_all(
                        call, IterationSpace::of_rows(of_groups(), 1), results),
                    of_cells(), call);
  }

  [[nodiscard]] Value group_mean(Value value) const {
    return value.formula->row_sum(value) / static_cast<double>(in_group());
  }

  /// The weight of each cell, by groups.
  [[nodiscard]] Value weight(Formula& formula, const Tensor& given, SourceLine where) const {
    if (!given.defined()) return formula.real(1);
    const Tensor column = reshape(stop_gradient(given), {shape[1], 1}, where);
    const Tensor repeated = broadcast_to(column, {shape[1], shape[2]}, where);
    return formula.read(reshape(repeated, {groups, in_group()}, where));
  }

 private:
  static std::vector<Tensor> reshaped(std::vector<Tensor> all, const Shape& to, const Call& call) {
    for (Tensor& one : all) one = reshape(one, to, call.label().where);
    return all;
  }
};

// For each cell: its group's mean, its gain, and its group's reciprocal deviation. These nodes
// leave no history, since the gradient rule of the next one covers the path through them.
std::vector<Tensor> measure(const Cells& cells, const Tensor& x, const Tensor& weight,
                            double epsilon, SourceLine where) {
  // Distances from a usual pixel are small, so that their squares do not cancel. The median of
  // three is one even if the cell has outliers.
  const auto usual_pixel = [&](Formula& formula, const Shape& shape) {
    const auto pixel = [&](std::int64_t sevenths) {
      const std::int64_t index = cells.shape[3] * sevenths / 7;
      return formula.read(reshape(slice(x, 3, index, index + 1, where), shape, where));
    };
    const Value a = pixel(2);
    const Value b = pixel(3);
    const Value low = minimum(a, b);
    const Value high = maximum(a, b);
    return maximum(low, minimum(high, pixel(5)));
  };
  Formula pass;
  const Value element = pass.read(x);
  const Value distance = element - usual_pixel(pass, cells.of_cells());
  const std::vector<Tensor> sums =
      cells.sums(Call("sums", {x}, where), std::array{distance, distance * distance});

  Formula formula;
  const Value shift = formula.read(sums[0]) / cells.pixels();
  const Value spread = formula.read(sums[1]) / cells.pixels() - shift * shift;
  const Value own_mean = usual_pixel(formula, cells.of_groups()) + shift;
  const Value mean = cells.group_mean(own_mean);
  const Value gap = own_mean - mean;
  const Value variance = cells.group_mean(maximum(spread, formula.real(0)) + gap * gap);
  const Value scale = compute(Function::rsqrt, variance + epsilon);
  const Value gain = scale * cells.weight(formula, weight, where);
  return cells.join(Call("statistics", {x}, where), std::array{mean, gain, scale});
}

// The forward node's first inputs are `x` and the results of `measure`.
std::vector<Tensor> group_norm_gradients(const Cells& cells, Affine affine, const Backward& back) {
  const SourceLine where = back.where;
  const Tensor& x = back.inputs[0];
  const Tensor& means = back.inputs[1];
  Layout like_x = x.layout();
  like_x.dtype = back.output_gradients[0].dtype();
  const Tensor given = arranged(back.output_gradients[0], like_x, where);

  Formula pass;
  const Value element = pass.read(x);
  const Value deviation = element - pass.read(means);
  const Value term = pass.read(given);
  const std::vector<Tensor> sums =
      cells.sums(Call("sums", {x}, where), std::array{term * deviation, term});

  Formula group;
  const Value scale = group.read(reshape(back.inputs[3], cells.of_groups(), where));
  const Value of_weight = group.read(sums[0]) * scale;
  const Value gain = scale * cells.weight(group, affine.weight(back), where) / cells.pixels();
  const Value slope = cells.group_mean(gain * of_weight) * scale;
  const Value shift = cells.group_mean(gain * group.read(sums[1]));
  const std::vector<Tensor> joined =
      cells.join(Call("statistics", {x}, where), std::array{slope, shift, of_weight});

  const auto total = [&](bool wanted, const Tensor& of_cells, const Shape& shape) {
    if (!wanted) return Tensor();
    const Tensor terms = reshape(of_cells, cells.of_cells(), where);
    return reshape(sum(terms, {.axes = {0, 2, 3}}, where), shape, where);
  };
  Tensor of_x;
  if (back.wanted[0]) {
    Formula formula;
    const Value own = formula.read(x);
    const Value distance = own - formula.read(means);
    const Value upstream = formula.read(given);
    const Value scaled = upstream * formula.read(back.inputs[2]);
    const Value tilt = distance * formula.read(joined[0]);
    of_x = formula.evaluate(Call("gradient", {x}, where), scaled - (tilt + formula.read(joined[1])),
                            x.layout());
  }
  const std::int64_t channels = cells.shape[1];
  const Tensor weights = total(affine.weight_wanted(back), joined[2], {channels});
  return affine.gradients(back, of_x, weights,
                          total(affine.bias_wanted(back), sums[1], {channels, 1, 1}));
}

Tensor in_cells(const Call& call, const Cells& cells, const Tensor& x, const Tensor& weight,
                const Tensor& bias, double epsilon) {
  const SourceLine where = call.label().where;
  const auto layout_of = [&](const Shape& shape, DType dtype) {
    return cells.channels_last ? channels_last_layout(call, shape, dtype)
                               : dense_layout(call, shape, dtype);
  };
  const Tensor input =
      reshape(arranged(x, layout_of(x.shape(), x.dtype()), where), cells.shape, where);
  std::vector<Tensor> statistics;
  {
    const Scope scope("group_norm");
    statistics = measure(cells, stop_gradient(input), weight, epsilon, where);
  }
  Formula formula;
  const Value element = formula.read(input);
  const Value deviation = element - formula.read(statistics[0]);
  Value value = deviation * formula.read(statistics[1]);
  formula.add_input(statistics[2]);
  if (weight.defined()) formula.add_input(weight);
  if (bias.defined()) value = value + formula.read(per_channel(bias, input, where));
  const auto rule = [cells, affine = Affine::of(weight, bias)](const Backward& back) {
    return group_norm_gradients(cells, affine, back);
  };
  const Tensor result =
      formula.evaluate(call, value, layout_of(cells.shape, widened(x.dtype())), rule);
  return reshape(result, x.shape(), where);
}

// All steps are in float32, so that a narrow result is rounded once.
Tensor as_layer_norm(const Call& call, std::int64_t groups, const Tensor& x, const Tensor& weight,
                     const Tensor& bias, double epsilon) {
  const SourceLine where = call.label().where;
  const Scope scope("group_norm");
  const Layout wide = dense_layout(call, x.shape(), DType::float32);
  const std::int64_t batch = x.shape()[0];
  const std::int64_t width = wide.element_count() / std::max<std::int64_t>(batch, 1) / groups;
  const Tensor rows = reshape(arranged(x, wide, where), {batch, groups, width}, where);
  Tensor result = reshape(layer_norm(rows, {}, {}, {.epsilon = epsilon}, where), x.shape(), where);
  if (weight.defined()) result = Term(result, where) * per_channel(weight, x, where);
  if (bias.defined()) result = Term(result, where) + per_channel(bias, x, where);
  return arranged(result, Layout::dense(x.shape(), widened(x.dtype())), where);
}

}  // namespace
}  // namespace ops::norm

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight, const Tensor& bias,
                  double epsilon, SourceLine where) {
  namespace norm = ops::norm;
  const ops::Call call = norm::start_call("group_norm", x, {weight, bias}, epsilon, where);
  const std::int64_t channels = norm::channels_of(call, x);
  if (groups < 1 || channels % groups != 0) {
    call.reject(fmt::format("{} groups do not divide the {} channels of {}", groups, channels,
                            to_string(x.shape())));
  }
  norm::check_parameter(call, "weight", weight, x, {channels});
  norm::check_parameter(call, "bias", bias, x, {channels});

  const std::int64_t count = x.layout().element_count();
  if (count == 0 || count == x.shape()[0] * channels ||
      channels / groups > ops::kLongestSummedRow) {
    return norm::as_layer_norm(call, groups, x, weight, bias, epsilon);
  }
  const Tensor result =
      norm::in_cells(call, norm::Cells::of(x.layout(), groups), x, weight, bias, epsilon);
  return x.layout().is_dense() ? contiguous(result, where) : result;
}

}  // namespace reprise
