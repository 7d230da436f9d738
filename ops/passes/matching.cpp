#include "ops/passes/matching.h"

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "base/strides.h"
#include "ops/base/operands.h"
#include "ops/index_check/fault_flag.h"
#include "ops/matmul/matmul.h"
#include "ops/reduce/reduce.h"
#include "ops/view/pieces.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

// Patterns look no further than this, which keeps them linear.
constexpr int kMostOpsBetween = 512;
constexpr std::size_t kMostUsers = 64;

// An elementwise op whose one output has an element for each of its own.
const Elementwise* as_map(const ir::Op& op) {
  const auto* const own = settings_of<Elementwise>(op);
  return own != nullptr && op.outputs.size() == 1 && !own->expression.has_sums() ? own : nullptr;
}

View broadcast(View view, const Shape& shape) {
  view.layout = broadcast_layout(view.layout, shape);
  return view;
}

// The output of a plain sum, in the shape of its input.
std::optional<View> totals_of(const ir::Op& op) {
  if (op.inputs.size() != 1 || op.outputs.size() != 1) return std::nullopt;
  Shape shape = op.inputs[0].layout.shape;
  View totals = op.outputs[0];
  if (const auto* const reduce = settings_of<Reduce>(op)) {
    if (reduce->statistic != Reduce::Statistic::sum || reduce->divisor != 1) return std::nullopt;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (reduce->axes[axis]) shape[axis] = 1;
    }
    totals.layout = Layout::dense(shape, totals.layout.dtype);
    return broadcast(totals, op.inputs[0].layout.shape);
  }
  const auto* const own = settings_of<Elementwise>(op);
  const bool sums_columns =
      own != nullptr && own->expression.instructions.size() == 1 &&
      own->expression.outputs.size() == 1 &&
      own->expression.outputs[0].kind == Expression::Output::Kind::column_sum && own->space &&
      own->space->shape == shape;
  return sums_columns ? std::optional(broadcast(totals, shape)) : std::nullopt;
}

}  // namespace

bool same_elements(const View& a, const View& b) {
  return a.value == b.value && a.offset_bytes == b.offset_bytes &&
         a.layout.dtype == b.layout.dtype && same_order(a.layout, b.layout);
}

std::vector<OpId> distinct_users(const ir::Value& value) {
  std::vector<OpId> users = value.users;
  std::ranges::sort(users);
  users.erase(std::ranges::unique(users).begin(), users.end());
  return users;
}

std::optional<OpId> only_user(const ir::Graph& graph, const View& view) {
  const std::vector<OpId>& users = graph.value(view).users;
  return graph.is_private(view.value) && users.size() == 1 ? std::optional(users[0]) : std::nullopt;
}

bool is_conversion(const ir::Op& op) {
  const Elementwise* const own = as_map(op);
  if (own == nullptr || op.inputs.size() != 1) return false;
  const Expression& code = own->expression;
  return code.instructions.size() == 1 && code.instructions[0].kind == Kind::load &&
         (is_floating(code.inputs[0]) || code.inputs[0] == code.outputs[0].dtype);
}

bool is_addition(const ir::Op& op) {
  const Elementwise* const own = as_map(op);
  if (own == nullptr || op.inputs.size() != 2) return false;
  const DType dtype = op.outputs[0].layout.dtype;
  const Expression addition{.inputs = {op.inputs[0].layout.dtype, op.inputs[1].layout.dtype},
                            .instructions = {{.kind = Kind::load},
                                             {.kind = Kind::load, .operands = {1}},
                                             {.function = Function::add, .operands = {0, 1}}},
                            .outputs = {{.value = 2, .dtype = dtype}}};
  return own->expression == addition;
}

bool keeps_places(const ir::Graph& graph, const ir::Op& op, const View& input) {
  return graph.covers(input) && same_order(input.layout, op.outputs[0].layout) &&
         graph.definition(op.outputs[0].value);
}

bool is_sum(const ir::Op& op) {
  return totals_of(op).has_value();
}

std::optional<View> input_for(const ir::Op& op, std::size_t input, const View& result) {
  const View& output = op.outputs[0];
  const auto* const join = settings_of<Join>(op);
  if (join == nullptr) {
    return graph::translate(result, output, broadcast(op.inputs[input], output.layout.shape));
  }
  std::int64_t begin = 0;
  std::size_t earlier = input;
  for (const auto& [size, is_input] : join->stretches) {
    if (is_input && earlier-- == 0) break;
    begin += size;
  }
  const View& part = op.inputs[input];
  return graph::translate(
      result, graph::narrowed(output, join->axis, begin, part.layout.shape[join->axis]), part);
}

std::optional<View> output_for(const ir::Op& op, std::size_t input, const View& seen) {
  const std::optional<View> output = as_map(op) != nullptr ? op.outputs[0] : totals_of(op);
  if (!output || op.inputs[input].layout.shape != output->layout.shape) return std::nullopt;
  return graph::translate(seen, op.inputs[input], *output);
}

std::optional<View> source_of(const ir::Graph& graph, const View& view) {
  const std::optional<OpId> producer = graph.definition(view.value);
  if (!producer) return std::nullopt;
  const ir::Op& op = graph.op(*producer);
  if (is_conversion(op)) return input_for(op, 0, view);
  if (settings_of<Join>(op) == nullptr || op.inputs.size() > kMostUsers) return std::nullopt;
  for (std::size_t input = 0; input < op.inputs.size(); ++input) {
    if (op.inputs[input].layout.dtype != view.layout.dtype) continue;
    if (std::optional<View> part = input_for(op, input, view)) return part;
  }
  return std::nullopt;
}

View after_conversions(const ir::Graph& graph, View view) {
  while (const std::optional<OpId> user = only_user(graph, view)) {
    const ir::Op& op = graph.op(*user);
    if (!is_conversion(op) || !graph.definition(op.outputs[0].value) ||
        !graph.covers(op.inputs[0])) {
      break;
    }
    const std::optional<View> converted = output_for(op, 0, view);
    if (!converted) break;
    view = *converted;
  }
  return view;
}

std::optional<View> sum_of(const ir::Graph& graph, const View& view) {
  const View terms = after_conversions(graph, view);
  const std::optional<OpId> user = only_user(graph, terms);
  if (!user) return std::nullopt;
  const ir::Op& op = graph.op(*user);
  if (!is_sum(op) || !graph.covers(op.inputs[0]) || !graph.definition(op.outputs[0].value)) {
    return std::nullopt;
  }
  return output_for(op, 0, terms);
}

View without_repeats(View view) {
  for (int axis = 0; axis < view.layout.shape.rank(); ++axis) {
    if (view.layout.strides[axis] == 0) {
      view.layout.shape[axis] = std::min<std::int64_t>(view.layout.shape[axis], 1);
    }
  }
  return view;
}

Trace::Trace(const ir::Graph& graph, const View& view)
    : graph_(&graph), stored_(view), view_(view) {
  follow();
}

bool Trace::is(Function function) const {
  const Instruction* const own = instruction();
  return own != nullptr && own->kind == Kind::apply && own->function == function;
}

std::optional<Trace> Trace::argument(int index) const {
  Trace result = *this;
  result.stored_.reset();
  result.ops_.clear();
  result.instruction_ = instruction()->operands.at(index);
  if (result.instruction()->kind != Kind::load) return result;
  const std::optional<View> loaded = input_for(graph_->op(graph_->value(view_).producer),
                                               result.instruction()->operands[0], view_);
  return loaded ? std::optional(Trace(*graph_, *loaded)) : std::nullopt;
}

std::optional<double> Trace::number() const {
  const Instruction* const own = instruction();
  if (own == nullptr || own->kind != Kind::constant) return std::nullopt;
  const Constant& constant = expression().constants[own->operands[0]];
  return own->domain == Domain::real ? constant.real : static_cast<double>(constant.integer);
}

std::optional<View> Trace::leaf() const {
  return instruction_ < 0 ? std::optional(view_) : std::nullopt;
}

const Expression& Trace::expression() const {
  return made_by<Elementwise>(*graph_, view_)->expression;
}

const Instruction* Trace::instruction() const {
  return instruction_ < 0 ? nullptr : &expression().instructions[instruction_];
}

void Trace::follow() {
  while (const std::optional<View> source = source_of(*graph_, view_)) {
    ops_.push_back(graph_->value(view_).producer);
    view_ = *source;
  }
  const std::optional<OpId> producer = graph_->definition(view_.value);
  const Elementwise* const own = producer ? as_map(graph_->op(*producer)) : nullptr;
  if (own == nullptr || is_conversion(graph_->op(*producer)) ||
      view_.layout.dtype != own->expression.outputs[0].dtype) {
    return;
  }
  ops_.push_back(*producer);
  instruction_ = own->expression.outputs[0].value;
}

std::optional<Product> Product::of(const ir::Graph& graph, OpId id) {
  const ir::Op& op = graph.op(id);
  const auto* const own = settings_of<Matmul>(op);
  if (own == nullptr || own->relu || !graph.definition(op.outputs[0].value)) return std::nullopt;
  Product product{.op = id, .left = op.inputs[0], .right = op.inputs[1], .result = op.outputs[0]};
  Shape shape = product.left.layout.shape;
  shape[-1] = product.right.layout.shape[-1];
  product.result.layout = Layout::dense(shape, product.result.layout.dtype);
  return product;
}

std::vector<Product> Product::with_right(const ir::Graph& graph, const View& right) {
  std::vector<Product> found;
  const std::vector<OpId>& users = graph.value(right).users;
  if (users.size() > kMostUsers) return found;
  for (const OpId user : users) {
    const std::optional<Product> product = of(graph, user);
    if (!product || graph.op(user).inputs.size() > 2 ||
        product->left.value == product->right.value) {
      continue;
    }
    for (const Product& way : {*product, product->transposed()}) {
      if (same_elements(way.right, right)) found.push_back(way);
    }
  }
  return found;
}

Product Product::transposed() const {
  return {op, graph::transposed(right), graph::transposed(left), graph::transposed(result)};
}

bool is_fence(const ir::Graph& graph, const ir::Op& op) {
  return !op.is_pure() || std::ranges::any_of(op.inputs, [&](const View& input) {
    return is_fault_flag(graph.value(input));
  });
}

std::optional<OpId> gather(ir::Graph& graph, std::span<const OpId> members, ir::ValueId inner) {
  const auto [first, last] =
      std::ranges::minmax(members, std::bind_front(&ir::Graph::precedes, &graph));
  std::unordered_set<OpId> late;
  std::vector<OpId> moved;
  const auto is_late = [&](ir::ValueId value) {
    return value != ir::kNone && value != inner && late.contains(graph.value(value).producer);
  };
  int count = 0;
  for (OpId id = first; id != graph.after(last); id = graph.after(id)) {
    const ir::Op& op = graph.op(id);
    const bool waits = std::ranges::any_of(op.inputs, is_late, &View::value) ||
                       std::ranges::any_of(op.outputs, [&](const View& output) {
                         return is_late(graph.value(output).previous);
                       });
    const bool is_member = std::ranges::count(members, id) > 0;
    if (++count > kMostOpsBetween || is_fence(graph, op) || (waits && is_member)) {
      return std::nullopt;
    }
    if (waits || is_member) late.insert(id);
    if (waits) moved.push_back(id);
  }
  const OpId next = graph.after(last);
  for (const OpId id : moved) graph.move(id, next);
  return last;
}

}  // namespace reprise::ops
