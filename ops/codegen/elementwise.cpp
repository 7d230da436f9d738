#include "ops/codegen/elementwise.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/strides.h"
#include "device/device_state.h"
#include "ops/base/operands.h"
#include "ops/base/order.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

std::vector<IndexMap> maps_over(const Shape& shape, std::vector<Strides> strides,
                                std::span<const std::int64_t> axes) {
  for (Strides& of_operand : strides) of_operand = permuted(of_operand, Dims(axes));
  return collapse(permuted(shape, Dims(axes)), strides);
}

}  // namespace

IterationSpace IterationSpace::of(const Layout& layout) {
  if (layout.is_dense()) return of_rows(layout.shape, 0);
  return {.shape = layout.shape, .order = axes_in_memory(layout.shape, {&layout, 1})};
}

IterationSpace IterationSpace::of_rows(const Shape& shape, int column_axes) {
  IterationSpace space{.shape = shape, .column_axes = column_axes};
  for (int axis = 0; axis < shape.rank(); ++axis) space.order.push_back(axis);
  return space;
}

Elementwise Elementwise::conversion(DType from, DType to) {
  return {{.inputs = {from},
           .instructions = {{.kind = Kind::load}},
           .outputs = {{.value = 0, .dtype = to}}}};
}

Elementwise Elementwise::relu(DType dtype) {
  return {{.inputs = {dtype},
           .instructions = {{.kind = Kind::load}, {.function = Function::relu}},
           .outputs = {{.value = 1, .dtype = dtype}}}};
}

bool Elementwise::is_relu() const {
  return expression.inputs.size() == 1 && expression == relu(expression.inputs[0]).expression;
}

std::vector<IndexMap> Elementwise::maps(const Signature& signature) const {
  const auto [shape, order, column_axes] =
      space ? *space : IterationSpace::of(signature.outputs.front());
  const Strides none = broadcast_layout({}, shape).strides;
  std::vector<Strides> strides(signature.inputs.size(), none);
  for (const Instruction& instruction : expression.instructions) {
    if (instruction.kind != Kind::load) continue;
    const int input = instruction.operands[0];
    strides[input] = broadcast_layout(signature.inputs[input], shape).strides;
  }
  for (std::size_t output = 0; output < signature.outputs.size(); ++output) {
    const bool is_packed = expression.outputs[output].kind == Expression::Output::Kind::bits;
    strides.push_back(is_packed ? none
                                : broadcast_layout(signature.outputs[output], shape).strides);
  }
  for (const Instruction& instruction : expression.instructions) {
    if (instruction.kind != Kind::position) continue;
    strides.push_back(none);
    strides.back()[instruction.operands[0]] = 1;
  }
  const std::span axes(order.begin(), order.end());
  std::vector<IndexMap> result = maps_over(shape, strides, axes.first(axes.size() - column_axes));
  if (column_axes == 0) return result;
  const std::vector<IndexMap> columns =
      maps_over(shape, std::move(strides), axes.last(column_axes));
  if (columns.front().rank != 1) throw InternalError("the columns of a sum are not one axis");
  for (std::size_t operand = 0; operand < result.size(); ++operand) {
    IndexMap& map = result[operand];
    map.sizes[map.rank] = columns[operand].count;
    map.strides[map.rank++] = columns[operand].inner_stride();
    map.count *= columns[operand].count;
  }
  return result;
}

std::vector<float> Elementwise::constants() const {
  std::vector<float> reals(expression.constants.size());
  std::ranges::transform(expression.constants, reals.begin(), &Constant::real);
  return reals;
}

std::string Elementwise::detail() const {
  std::vector<std::string_view> steps;
  for (const Instruction& instruction : expression.instructions) {
    if (instruction.kind == Kind::apply) steps.push_back(traits_of(instruction.function).name);
    if (instruction.kind == Kind::uniform) steps.emplace_back("uniform");
    if (instruction.kind == Kind::bit) steps.emplace_back("bit");
    if (instruction.kind == Kind::position) steps.emplace_back("position");
    if (instruction.kind == Kind::row_sum) steps.emplace_back("row_sum");
    if (instruction.kind == Kind::row_max) steps.emplace_back("row_max");
  }
  for (const Expression::Output& output : expression.outputs) {
    if (output.kind == Expression::Output::Kind::column_sum) steps.emplace_back("column_sum");
    if (output.kind == Expression::Output::Kind::column_max) steps.emplace_back("column_max");
    if (output.kind == Expression::Output::Kind::bits) steps.emplace_back("bits");
  }
  if (steps.empty()) return expression.inputs.empty() ? "constant" : "copy";
  return fmt::to_string(fmt::join(steps, " "));
}

bool Elementwise::takes(const Device& device, const Signature& signature) const {
  // The order of a sum follows the strides, and without a space so do the random numbers.
  if (expression.has_sums() ? device.impl().deterministic()
                            : !space && expression.has(Kind::uniform)) {
    return false;
  }
  const auto [shape, order, column_axes] =
      space ? *space : IterationSpace::of(signature.outputs.front());
  std::vector<Strides> strides;
  for (std::size_t input = 0; input < signature.inputs.size(); ++input) {
    if (expression.loads(input)) {
      strides.push_back(broadcast_layout(signature.inputs[input], shape).strides);
    }
  }
  for (std::size_t output = 0; output < signature.outputs.size(); ++output) {
    const Layout& layout = signature.outputs[output];
    if (expression.outputs[output].kind != Expression::Output::Kind::each &&
        !fills_extent(layout)) {
      return false;
    }
    strides.push_back(broadcast_layout(layout, shape).strides);
  }
  const std::span axes(order.begin(), order.end());
  const std::vector<IndexMap> inner =
      maps_over(shape, std::move(strides), column_axes > 0 ? axes.last(column_axes) : axes);
  return (column_axes == 0 || inner.front().rank == 1) &&
         std::ranges::all_of(inner, [](const IndexMap& map) { return map.inner_stride() <= 1; });
}

// Threads of a GPU read a value of a whole row or column at their own pace, so only an input of
// the space's size will do. Having the layout of an output of `each` element, this one is.
bool Elementwise::may_overwrite(std::size_t input, std::size_t output) const {
  return expression.outputs[output].kind == Expression::Output::Kind::each &&
         expression.loads(input);
}

double Elementwise::flops(const Signature& signature) const {
  const auto per_element =
      std::ranges::count_if(expression.instructions, [](const Instruction& instruction) {
        return !instruction.arguments().empty() && instruction.domain == Domain::real;
      });
  const Layout whole{.shape = space ? space->shape : signature.outputs.front().shape};
  return static_cast<double>(per_element + expression.column_output_count()) *
         static_cast<double>(whole.element_count());
}

std::vector<Variation> variations(const Expression& expression, std::span<const IndexMap> maps,
                                  int slab_axes) {
  std::vector<Variation> result;
  for (const Instruction& instruction : expression.instructions) {
    Variation own;
    for (const int argument : instruction.arguments()) {
      own.by_row |= result[argument].by_row;
      own.by_column |= result[argument].by_column;
    }
    if (instruction.kind == Kind::load) {
      const IndexMap& map = maps[instruction.operands[0]];
      own = {.by_row = Slabs::of(map).axes > slab_axes, .by_column = map.inner_stride() != 0};
    }
    if (instruction.kind == Kind::row_sum || instruction.kind == Kind::row_max) {
      own = {.by_row = true};
    }
    if (instruction.kind == Kind::uniform || instruction.kind == Kind::position ||
        instruction.kind == Kind::bit) {
      own = {.by_row = true, .by_column = true};
    }
    result.push_back(own);
  }
  return result;
}

Slabs Slabs::of(const IndexMap& map) {
  Slabs slabs{.axes = map.rank - 1};
  while (slabs.axes > 0 && map.strides[slabs.axes - 1] == 0) --slabs.axes;
  for (int axis = 0; axis < slabs.axes; ++axis) slabs.count *= map.sizes[axis];
  return slabs;
}

Slabs Slabs::of_sums(const Expression& expression, std::span<const IndexMap> maps) {
  const auto sum = std::ranges::find_if(expression.outputs, &Expression::Output::reduces_columns);
  if (sum == expression.outputs.end()) return {};
  return of(maps[expression.inputs.size() + (sum - expression.outputs.begin())]);
}

bool is_tabular(const Expression& expression, std::span<const IndexMap> maps) {
  constexpr std::int64_t kLeastRows = 32;
  constexpr std::int64_t kLeastColumns = 8;
  if (expression.has_sums()) return true;
  const IndexMap& any = maps.front();
  if (expression.has(Kind::position) || any.inner_size() < kLeastColumns ||
      any.count / any.inner_size() < kLeastRows) {
    return false;
  }
  return std::ranges::any_of(variations(expression, maps),
                             [](Variation own) { return own.by_column && !own.by_row; });
}

Kernel clearing_outputs(const Signature& signature) {
  return {.launch = [outputs = signature.outputs](const Launch& launch) {
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      const std::size_t bytes = outputs[index].extent_bytes();
      if (bytes > 0) launch.stream.clear(launch.outputs[index], bytes);
    }
  }};
}

}  // namespace reprise::ops
