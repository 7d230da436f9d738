#include "ops/fusion/loop.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compile/rewriting.h"
#include "graph/ir/node_order.h"
#include "ops/base/operands.h"
#include "ops/base/order.h"

namespace reprise::ops {
namespace {

using graph::Operand;
using Kind = Instruction::Kind;
using Output = Expression::Output;

// The last axes of `shape`, as few as have `columns` elements.
int count_column_axes(const Shape& shape, std::int64_t columns) {
  int axes = 0;
  for (std::int64_t covered = 1; covered < columns;) covered *= shape[-++axes];
  return axes;
}

Operand without_repeats(Operand operand) {
  Layout& layout = operand.layout;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = 1;
  }
  if (layout.is_dense()) layout = Layout::dense(layout.shape, layout.dtype);
  return operand;
}

// Whether each of `operands` is apart from what `writer` writes, or else is those very elements.
bool agree(const Loop& writer, std::span<const Operand> operands, bool may_be_per_row) {
  for (std::size_t output = 0; output < writer.writes.size(); ++output) {
    const Output::Kind kind = writer.expression.outputs[output].kind;
    const bool own =
        kind == Output::Kind::each || (may_be_per_row && kind == Output::Kind::per_row);
    for (const Operand& operand : operands) {
      const Operand& write = writer.writes[output];
      if (graph::overlap(write, operand) && !(own && write == operand)) return false;
    }
  }
  return true;
}

// Whether all column sums are over the same axes.
bool sums_alike(const Loop& loop) {
  const Strides* first = nullptr;
  for (std::size_t output = 0; output < loop.writes.size(); ++output) {
    if (!loop.expression.outputs[output].reduces_columns()) continue;
    const Strides& own = loop.writes[output].layout.strides;
    if (first == nullptr) first = &own;
    const auto is_summed = [](std::int64_t stride) { return stride == 0; };
    if (!std::ranges::equal(*first, own, {}, is_summed, is_summed)) return false;
  }
  return true;
}

// Whether an operand of the whole size has its neighbours along another axis than the columns. A
// kernel with sums has no tiles to turn it in.
bool has_transposed_operand(const Loop& loop) {
  const auto is_transposed = [&](const Operand& operand) {
    const Layout& layout = operand.layout;
    return layout.shape == loop.shape && layout.strides[-1] > 1 &&
           operand.moved_bytes() == loop.count() * size_bytes(layout.dtype);
  };
  return loop.count() >= kLeastTiledElements && (std::ranges::any_of(loop.reads, is_transposed) ||
                                                 std::ranges::any_of(loop.writes, is_transposed));
}

/// Makes a loop of parts of others, with each input, constant and instruction once.
class Builder {
 public:
  /// With room for all of `parts`, which have one shape.
  explicit Builder(std::initializer_list<const Loop*> parts)
      : loop_{.shape = (*parts.begin())->shape} {
    std::size_t reads = 0;
    std::size_t writes = 0;
    std::size_t instructions = 0;
    for (const Loop* const part : parts) {
      reads += part->reads.size();
      writes += part->writes.size();
      instructions += part->expression.instructions.size();
    }
    loop_.reads.reserve(reads);
    loop_.expression.inputs.reserve(reads);
    loop_.writes.reserve(writes);
    loop_.expression.outputs.reserve(writes);
    loop_.expression.instructions.reserve(instructions);
  }

  /// Runs those outputs of `part` whose index `is_kept` accepts, after all that has been added.
  void add(const Loop& part, const auto& is_kept) {
    const Expression& code = part.expression;
    // Each value that is needed is marked first, and then gets its index here.
    constexpr int kUnneeded = -1;
    std::vector values(code.instructions.size(), kUnneeded);
    for (std::size_t output = 0; output < code.outputs.size(); ++output) {
      if (is_kept(output)) values[code.outputs[output].value] = 0;
    }
    for (std::size_t value = values.size(); value-- > 0;) {
      if (values[value] == kUnneeded) continue;
      for (const int argument : code.instructions[value].arguments()) values[argument] = 0;
    }
    for (std::size_t value = 0; value < values.size(); ++value) {
      if (values[value] == kUnneeded) continue;
      values[value] = translate(part, code.instructions[value], values);
    }
    for (std::size_t output = 0; output < code.outputs.size(); ++output) {
      if (!is_kept(output)) continue;
      Output result = code.outputs[output];
      result.value = values[result.value];
      write(part.writes[output], result);
    }
    if (loop_.columns == 0 && loop_.expression.has_sums()) loop_.columns = part.columns;
  }

  [[nodiscard]] Loop finish() && { return std::move(loop_); }

 private:
  template <class T>
  static int index_of(std::vector<T>& all, const T& one, auto same, int from = 0) {
    const auto found = std::find_if(all.begin() + from, all.end(),
                                    [&](const T& other) { return same(one, other); });
    if (found != all.end()) return static_cast<int>(found - all.begin());
    all.push_back(one);
    return static_cast<int>(all.size()) - 1;
  }

  int input(const Operand& operand) {
    const int index = index_of(loop_.reads, operand, std::equal_to());
    std::vector<DType>& dtypes = loop_.expression.inputs;
    if (index == std::ssize(dtypes)) dtypes.push_back(operand.layout.dtype);
    return index;
  }

  // By their bits, since 0 equals -0 and NaN equals nothing.
  int constant(const Constant& number) {
    return index_of(loop_.expression.constants, number, [](const Constant& a, const Constant& b) {
      return a.integer == b.integer &&
             std::bit_cast<std::uint32_t>(a.real) == std::bit_cast<std::uint32_t>(b.real);
    });
  }

  int append_new(const Instruction& instruction) {
    loop_.expression.instructions.push_back(instruction);
    return static_cast<int>(loop_.expression.instructions.size()) - 1;
  }

  // Its equal could only come after its arguments, which are mostly the latest instructions.
  int append(const Instruction& instruction) {
    int from = 0;
    for (const int argument : instruction.arguments()) from = std::max(from, argument + 1);
    return index_of(loop_.expression.instructions, instruction, std::equal_to(), from);
  }

  // The value that a load of an earlier output would give.
  int forward(Output output) {
    const std::optional<Function> narrowing = narrowing_to(output.dtype);
    if (!narrowing) return output.value;
    return append(
        {.domain = domain_of(output.dtype), .function = *narrowing, .operands = {output.value}});
  }

  int translate(const Loop& part, Instruction instruction, std::span<const int> values) {
    auto& [first, second, third] = instruction.operands;
    if (instruction.kind == Kind::load) {
      const auto written = std::ranges::find(loop_.writes, part.reads[first]);
      if (written != loop_.writes.end()) {
        return forward(loop_.expression.outputs[written - loop_.writes.begin()]);
      }
      const auto known_reads = std::ssize(loop_.reads);
      first = input(part.reads[first]);
      if (first == known_reads) return append_new(instruction);
    } else if (instruction.kind == Kind::constant) {
      first = constant(part.expression.constants[first]);
    } else if (instruction.kind == Kind::uniform) {
      first = input(part.reads[first]);
      second = constant(part.expression.constants[second]);
    } else {
      for (int& argument : std::span(instruction.operands).first(instruction.arguments().size())) {
        argument = values[argument];
      }
    }
    return append(instruction);
  }

  void write(const Operand& operand, const Output& output) {
    const int index = index_of(loop_.writes, operand, std::equal_to());
    loop_.expression.outputs.resize(loop_.writes.size());
    loop_.expression.outputs[index] = output;
  }

  Loop loop_;
};

}  // namespace

std::optional<Loop> Loop::of(const graph::Node& node) {
  const auto* const op = settings_of<Elementwise>(node);
  if (op == nullptr || op->expression.has(Kind::position)) return std::nullopt;
  const IterationSpace space =
      op->space ? *op->space : IterationSpace::of(node.writes.front().layout);
  Loop loop{.shape = permuted(space.shape, space.order),
            .expression = op->expression,
            .reads = node.reads,
            .writes = node.writes};
  if (loop.count() == 0) return std::nullopt;
  if (space.column_axes > 0) {
    loop.columns = 1;
    for (int axis = 1; axis <= space.column_axes; ++axis) loop.columns *= loop.shape[-axis];
    if (loop.columns == 1) return std::nullopt;
  }
  // Most operands are in this order already, and have no stride to set to zero.
  const bool is_plain =
      std::ranges::is_sorted(space.order) && std::ranges::count(loop.shape, 1) == 0;
  const auto spread = [&](Layout& layout) {
    if (is_plain && layout.shape == loop.shape) return;
    layout.strides = permuted(broadcast_layout(layout, space.shape).strides, space.order);
    layout.shape = loop.shape;
  };
  for (std::size_t read = 0; read < loop.reads.size(); ++read) {
    if (loop.expression.loads(read)) spread(loop.reads[read].layout);
  }
  for (Operand& write : loop.writes) spread(write.layout);
  return loop;
}

void Loop::put_into(graph::Node& node) && {
  for (std::size_t read = 0; read < reads.size(); ++read) {
    if (expression.loads(read)) reads[read] = without_repeats(reads[read]);
  }
  std::ranges::transform(writes, writes.begin(), without_repeats);
  node.reads = std::move(reads);
  node.writes = std::move(writes);
  node.operation = make_op(
      Elementwise{.expression = std::move(expression),
                  .space = IterationSpace::of_rows(shape, count_column_axes(shape, columns))});
  node.cost = runtime::cost_of(node);
}

double Loop::moved_bytes() const {
  double bytes = 0;
  for (const Operand& read : reads) bytes += static_cast<double>(read.moved_bytes());
  for (const Operand& write : writes) bytes += static_cast<double>(write.moved_bytes());
  return bytes;
}

bool Loop::fits_kernel() const {
  if (reads.size() + writes.size() > kMaxOperands || expression.constants.size() > kMaxConstants ||
      expression.instructions.size() > kMaxInstructions) {
    return false;
  }
  if (columns == 0) return true;
  if (!sums_alike(*this) || has_transposed_operand(*this)) return false;
  std::vector<Strides> strides;
  const int axes = count_column_axes(shape, columns);
  const auto of_columns = [&](const Dims& dims) { return Dims({dims.end() - axes, dims.end()}); };
  for (std::size_t read = 0; read < reads.size(); ++read) {
    if (expression.loads(read)) strides.push_back(of_columns(reads[read].layout.strides));
  }
  const auto by_column = std::ranges::count_if(
      strides, [&](const Strides& own) { return std::ranges::count(own, 0) < axes; });
  for (const Operand& write : writes) strides.push_back(of_columns(write.layout.strides));
  // A thread holds all of these at once, and more of each if it takes part in a row's sum.
  const std::int64_t held = by_column + expression.column_output_count();
  return held <= (expression.reduces_rows() ? 8 : 14) &&
         collapse(of_columns(shape), strides).front().rank == 1;
}

Loop Loop::keeping(const std::vector<bool>& kept) const {
  Builder builder({this});
  builder.add(*this, [&](std::size_t output) { return kept[output]; });
  return std::move(builder).finish();
}

Loop Loop::from_other_outputs(std::size_t output) const {
  Loop cut = *this;
  for (std::size_t other = 0; other < writes.size(); ++other) {
    const auto [value, dtype, kind] = expression.outputs[other];
    if (other == output || expression.outputs[other].reduces_columns() || narrowing_to(dtype)) {
      continue;
    }
    cut.expression.instructions[value] = {.kind = Kind::load,
                                          .domain = domain_of(dtype),
                                          .operands = {static_cast<int>(cut.reads.size())}};
    cut.reads.push_back(writes[other]);
    cut.expression.inputs.push_back(dtype);
  }
  std::vector kept(writes.size(), false);
  kept[output] = true;
  return cut.keeping(kept);
}

std::optional<Loop> joined(const Loop& first, const Loop& second) {
  if (!agree(first, second.reads, true) || !agree(first, second.writes, false) ||
      !agree(second, first.reads, false) || !agree(second, first.writes, false)) {
    return std::nullopt;
  }
  Builder builder({&first, &second});
  const auto all = [](std::size_t) { return true; };
  builder.add(first, all);
  builder.add(second, all);
  return std::move(builder).finish();
}

}  // namespace reprise::ops
