// f(join(a, b), y) is join(f(a, y₁), f(b, y₂)). A join that sinks below all its elementwise users
// is never stored before them, and what is left fuses as any elementwise ops do.

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "ops/base/operands.h"
#include "ops/base/order.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/view/pieces.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

constexpr std::size_t kMostStretches = 4;
constexpr std::size_t kMostUsers = 4;

// What a part of a join is: elements of one of its inputs, or its number.
std::optional<std::variant<View, double>> part_of_join(const ir::Graph& graph, const View& view) {
  const auto* const join = made_by<Join>(graph, view);
  if (join == nullptr || join->stretches.size() > kMostStretches) return std::nullopt;
  if (const std::optional<View> source = source_of(graph, view)) return *source;
  const View& whole = graph.op(graph.value(view).producer).outputs[0];
  for (std::int64_t begin = 0; const auto& [size, is_input] : join->stretches) {
    const View stretch =
        graph::narrowed(whole, join->axis, std::exchange(begin, begin + size), size);
    // A number is exact in a narrow dtype only if it is as plain as zero.
    if (!is_input && join->number == 0 && graph::translate(view, stretch, stretch)) {
      return join->number;
    }
  }
  return std::nullopt;
}

View stretch_of(View input, const Shape& shape, int axis, std::int64_t begin, std::int64_t size) {
  input.layout = broadcast_layout(input.layout, shape);
  return without_repeats(graph::narrowed(input, axis, begin, size));
}

// The axis of `user` along which it reads the stretches of the join that makes `joined`.
std::optional<int> axis_to_split(const ir::Graph& graph, const ir::Op& user, const Join& join,
                                 ir::ValueId joined) {
  const auto* const op = settings_of<Elementwise>(user);
  if (op == nullptr || op->space || user.outputs.size() != 1 ||
      !graph.definition(user.outputs[0].value) || op->expression.has(Kind::uniform) ||
      op->expression.has(Kind::position)) {
    return std::nullopt;
  }
  const Shape& shape = user.outputs[0].layout.shape;
  const auto splits_along = [&](int axis) {
    std::int64_t begin = 0;
    for (const auto& [size, is_input] : join.stretches) {
      if (size == 0 || begin + size > shape[axis]) return false;
      for (std::size_t input = 0; input < user.inputs.size(); ++input) {
        if (user.inputs[input].value != joined || !op->expression.loads(input)) continue;
        if (!part_of_join(graph, stretch_of(user.inputs[input], shape, axis, begin, size))) {
          return false;
        }
      }
      begin += size;
    }
    return begin == shape[axis];
  };
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (splits_along(axis)) return axis;
  }
  return std::nullopt;
}

Tensor compute_stretch(Replacement& with, const ir::Graph& graph, const ir::Op& user, int axis,
                       std::int64_t begin, std::int64_t size) {
  const View& output = user.outputs[0];
  Expression code = settings_of<Elementwise>(user)->expression;
  code.inputs.clear();
  std::vector<Tensor> inputs;
  for (Instruction& instruction : code.instructions) {
    if (instruction.kind != Kind::load) continue;
    const View own =
        stretch_of(user.inputs[instruction.operands[0]], output.layout.shape, axis, begin, size);
    const std::variant<View, double> part = part_of_join(graph, own).value_or(own);
    if (const auto* const view = std::get_if<View>(&part)) {
      instruction.operands[0] = static_cast<int>(inputs.size());
      inputs.push_back(with.read(*view));
      code.inputs.push_back(view->layout.dtype);
    } else {
      instruction.kind = Kind::constant;
      instruction.operands[0] = static_cast<int>(code.constants.size());
      code.constants.push_back({.real = static_cast<float>(std::get<double>(part))});
    }
  }
  const Call call = with.call();
  const Tensor like = with.read(graph::narrowed(output, axis, begin, size));
  return call.apply(make_op(Elementwise{.expression = std::move(code)}), inputs,
                    layout_like(call, like, like.dtype()));
}

// Stretches of one size end up in one kernel. Others each need their own.
bool pays(const Join& join, std::size_t bytes, const graph::Target& target) {
  const bool are_alike = std::ranges::adjacent_find(join.stretches, std::not_equal_to(),
                                                    &Join::Stretch::size) == join.stretches.end();
  return are_alike || target.busy_us({.bytes = static_cast<double>(bytes)}) >
                          static_cast<double>(join.stretches.size()) * target.launch_us;
}

}  // namespace

void sink_join(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const auto* const join = settings_of<Join>(graph.op(at));
  if (join == nullptr || join->stretches.size() > kMostStretches) return;
  // It has sunk past more ops than one kernel could hold.
  if (graph.op(at).absorbed.size() > kMaxInstructions) return;
  const ir::ValueId joined = graph.op(at).outputs[0].value;
  const std::size_t uses = graph.value(joined).users.size();
  if (!graph.is_private(joined) || uses == 0 || uses > kMostUsers ||
      !pays(*join, graph.value(joined).bytes(), rewriting.target())) {
    return;
  }
  const std::vector<OpId> users = distinct_users(graph.value(joined));
  std::vector<int> axes;
  for (const OpId user : users) {
    const std::optional<int> axis = axis_to_split(graph, graph.op(user), *join, joined);
    if (!axis) return;
    axes.push_back(*axis);
  }

  Replacement with(graph, rewriting, at);
  for (std::size_t index = 0; index < users.size(); ++index) {
    const ir::Op& user = graph.op(users[index]);
    with.at(users[index]);
    std::vector<Piece> pieces;
    for (std::int64_t begin = 0; const auto& [size, is_input] : join->stretches) {
      pieces.push_back({compute_stretch(with, graph, user, axes[index], begin, size), size});
      begin += size;
    }
    with.replace(user.outputs[0],
                 ops::join(with.call(), "join", pieces, axes[index], user.outputs[0].layout));
  }
  with.finish();
}

}  // namespace reprise::ops
