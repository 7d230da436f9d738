#include "ops/formula/derivatives.h"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>
#include <utility>

#include "ops/base/broadcast_gradient.h"
#include "ops/base/operands.h"
#include "ops/formula/formula.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

// Whether the result of `instruction` moves with its operand number `which`.
bool has_slope(const Expression& expression, const Instruction& instruction, int which) {
  const FunctionTraits& traits = traits_of(instruction.function);
  if (traits.operands != Domain::real || traits.result != Domain::real) return false;
  switch (instruction.function) {
    case Function::select: {
      const Instruction& condition = expression.instructions[instruction.operands[0]];
      if (condition.kind != Kind::constant) return which != 0;
      return which == (expression.constants[condition.operands[0]].real != 0 ? 1 : 2);
    }
    case Function::sign:
    case Function::floor_divide:
    case Function::equal:
    case Function::not_equal:
    case Function::less:
    case Function::less_equal:
      return false;
    default:
      return true;
  }
}

// For each instruction, whether a gradient passes from it to a load of an input that `counts`.
template <class Counts>
std::vector<bool> leads_to(const Expression& expression, const Counts& counts) {
  std::vector<bool> leads;
  for (const Instruction& instruction : expression.instructions) {
    bool own = instruction.kind == Kind::load && counts(instruction.operands[0]);
    for (int which = 0; const int argument : instruction.arguments()) {
      own = own || (leads[argument] && has_slope(expression, instruction, which));
      ++which;
    }
    leads.push_back(own);
  }
  return leads;
}

// The second derivative of x sigmoid(u(x)), from u and its first two derivatives.
Value gated_curvature(Value x, Value u, Value slope, Value curvature) {
  const Value gate = compute(Function::sigmoid, u);
  return gate * (1 - gate) * (2 * slope + x * (slope * slope * (1 - 2 * gate) + curvature));
}

// `g` times the slope of `function` for its operand number `which`. `operand` reads one.
template <class Read>
Value pull(Function function, int which, Value g, const Read& operand) {
  Formula& formula = *g.formula;
  const Value zero = formula.real(0);
  const auto unary = [&](Function other) { return compute(other, operand(0)); };
  switch (function) {
    case Function::add:
      return g;
    case Function::subtract:
      return which == 0 ? g : -g;
    case Function::negate:
      return -g;
    case Function::multiply:
      return g * operand(1 - which);
    case Function::divide: {
      const Value divisor = operand(1);
      return which == 0 ? g / divisor : -(g * (operand(0) / divisor / divisor));
    }
    case Function::select:
      return which == 1 ? select(operand(0), g, zero) : select(operand(0), zero, g);
    case Function::exp:
      return g * unary(Function::exp);
    case Function::log:
      return g / operand(0);
    case Function::sqrt:
      return 0.5 * g * unary(Function::rsqrt);
    case Function::rsqrt: {
      const Value y = unary(Function::rsqrt);
      return -0.5 * g * (y * y * y);
    }
    case Function::sin:
      return g * unary(Function::cos);
    case Function::cos:
      return -(g * unary(Function::sin));
    case Function::sigmoid: {
      const Value y = unary(Function::sigmoid);
      return g * (1 - y) * y;
    }
    case Function::pow: {
      const Value base = operand(0);
      const Value exponent = operand(1);
      if (which == 0) return select(exponent, g * (exponent * power(base, exponent + -1)), zero);
      const Value slope = power(base, exponent) * compute(Function::log, base);
      return g * select(both(equal(base, zero), exponent >= zero), zero, slope);
    }
    case Function::gelu_slope: {
      const Value x = operand(0);
      const Value density = compute(Function::exp, -0.5 * (x * x));
      return std::numbers::inv_sqrtpi / std::numbers::sqrt2 * (g * density * (2 - x * x));
    }
    case Function::silu_slope: {
      const Value x = operand(0);
      return g * gated_curvature(x, x, formula.real(1), zero);
    }
    case Function::gelu_tanh_slope: {
      const Value x = operand(0);
      const Value cubic = scalar::kGeluCubic * (x * x);
      return g * gated_curvature(x, x * (cubic + scalar::kGeluLinear),
                                 3 * cubic + scalar::kGeluLinear, 6 * scalar::kGeluCubic * x);
    }
    default:
      throw InternalError(fmt::format("{} has no derivative here", traits_of(function).name));
  }
}

// The instructions of one expression as tensors, made when they are first read.
class Steps {
 public:
  Steps(const Expression& expression, const Backward& back)
      : expression_(&expression),
        back_(&back),
        call_("gradient", back.output_gradients, back.where),
        values_(expression.instructions.size()) {}

  [[nodiscard]] const Call& call() const { return call_; }

  Value read(Formula& formula, int index) {
    const Instruction& instruction = expression_->instructions[index];
    if (instruction.kind == Kind::load) return formula.read(back_->inputs[instruction.operands[0]]);
    if (instruction.kind == Kind::constant) {
      const Constant& number = expression_->constants[instruction.operands[0]];
      return instruction.domain == Domain::real ? formula.real(number.real)
                                                : formula.integer(number.integer);
    }
    if (!values_[index].defined()) {
      Formula own;
      std::vector<Value> operands;
      for (const int argument : instruction.arguments()) operands.push_back(read(own, argument));
      values_[index] = evaluate(own.apply(instruction.function, operands));
    }
    return formula.read(values_[index]);
  }

  [[nodiscard]] Tensor evaluate(Value value) const {
    const DType dtype = value.domain == Domain::real ? DType::float32 : DType::int64;
    return value.formula->evaluate(call_, value, layout_like(call_, back_->outputs[0], dtype));
  }

 private:
  const Expression* expression_;
  const Backward* back_;
  Call call_;
  std::vector<Tensor> values_;
};

std::vector<Tensor> differentiate(const Expression& expression, const Backward& back) {
  const std::vector<bool> wanted = leads_to(expression, [&](int in) { return back.wanted[in]; });
  Steps steps(expression, back);
  std::vector<Tensor> sums(expression.instructions.size());
  sums[expression.outputs[0].value] = back.output_gradients[0];
  std::vector<Tensor> gradients(back.inputs.size());
  for (std::size_t index = sums.size(); index-- > 0;) {
    const Tensor given = std::move(sums[index]);
    if (!given.defined()) continue;
    const Instruction& instruction = expression.instructions[index];
    if (instruction.kind == Kind::load) {
      const int input = instruction.operands[0];
      gradients[input] = sum_to(steps.call(), given, back.inputs[input].shape());
    }
    for (int which = 0; which < std::ssize(instruction.arguments()); ++which) {
      Tensor& sum = sums[instruction.operands[which]];
      if (!wanted[instruction.operands[which]] || !has_slope(expression, instruction, which)) {
        continue;
      }
      Formula formula;
      const Value part = pull(instruction.function, which, formula.read(given), [&](int operand) {
        return steps.read(formula, instruction.operands[operand]);
      });
      sum = steps.evaluate(sum.defined() ? part + formula.read(sum) : part);
    }
  }
  return gradients;
}

}  // namespace

GradientRule derived_rule(std::shared_ptr<const Elementwise> op) {
  const Expression& expression = op->expression;
  std::uint32_t flat_inputs = 0;
  for (int input = 0; input < std::ssize(expression.inputs); ++input) {
    const auto is_it = [input](int other) { return other == input; };
    if (leads_to(expression, is_it)[expression.outputs[0].value]) continue;
    flat_inputs |= 1U << static_cast<unsigned>(input);
  }
  return differentiable(
      [op = std::move(op)](const Backward& back) { return differentiate(op->expression, back); },
      flat_inputs);
}

}  // namespace reprise::ops
