#pragma once

// Writes an elementwise node as arithmetic:
//
//   Formula formula;
//   const Value y = formula.read(output);
//   return formula.evaluate(call, formula.read(gradient) * (1 - y * y), layout);
//
// The caller has checked that the tensors broadcast to the shape that is written.

#include <array>
#include <span>
#include <vector>

#include "ops/base/order.h"
#include "ops/codegen/elementwise.h"
#include "random/draw.h"

namespace reprise::ops {

class Formula;

/// One element of each position, within a formula that outlives it.
struct Value {
  Formula* formula = nullptr;
  int index = 0;
  Domain domain = Domain::real;
};

class Formula {
 public:
  Formula() = default;
  ~Formula() = default;
  Formula(const Formula&) = delete;
  Formula& operator=(const Formula&) = delete;

  /// Makes `tensor` the next input, and returns its index. A gradient rule finds it there.
  int add_input(const Tensor& tensor);
  /// The elements of a new input.
  [[nodiscard]] Value read(const Tensor& tensor);
  [[nodiscard]] Value real(double number);
  [[nodiscard]] Value integer(scalar::Integer number);
  /// Numbers in [0, 1), whose key becomes the next input.
  [[nodiscard]] Value uniform(const random::Draw& draw);
  /// Each element's integer index along `axis` of what is written, which may count from the end.
  [[nodiscard]] Value position(int axis);
  [[nodiscard]] Value apply(Function function, std::span<const Value> operands);

  /// The sum of `value` over each element's row, and the largest there, for `evaluate_all`.
  [[nodiscard]] Value row_sum(Value value);
  [[nodiscard]] Value row_max(Value value);

  struct Result {
    Value value;
    Layout layout;
    Expression::Output::Kind kind = Expression::Output::Kind::each;
  };
  /// Issues one node over `space`, to which all tensors broadcast, and returns a new one for each
  /// of `results`.
  [[nodiscard]] std::vector<Tensor> evaluate_all(const Call& call, const IterationSpace& space,
                                                 const std::vector<Result>& results,
                                                 GradientRule gradient = {});

  /// Issues a node that writes `value`, cast to the dtype of `layout`, into a new tensor. Without
  /// a `gradient`, that follows from the formula.
  [[nodiscard]] Tensor evaluate(const Call& call, Value value, const Layout& layout,
                                GradientRule gradient = {});

  struct Assignment {
    Tensor to;
    Value value;
  };
  /// Issues one node that makes all of `assignments`, to tensors of one shape.
  void assign(const Call& call, const std::vector<Assignment>& assignments);

 private:
  [[nodiscard]] Value append(const Instruction& instruction);
  [[nodiscard]] int add_constant(const Constant& constant);
  void add_output(Value value, DType dtype);
  [[nodiscard]] std::shared_ptr<const OpOf<Elementwise>> finish(
      const std::optional<IterationSpace>& space = std::nullopt);

  Expression expression_;
  std::vector<Tensor> inputs_;
  int positions_ = 0;
};

struct IntegerRange {
  scalar::Integer lowest = 0;
  scalar::Integer highest = 0;
};

[[nodiscard]] IntegerRange range_of(DType integer_dtype);

/// `function` of values of one formula.
template <class... Values>
[[nodiscard]] Value compute(Function function, Value first, Values... others) {
  return first.formula->apply(function, std::array{first, others...});
}

// An integer beside a real or a number, or in a division, becomes a real.
[[nodiscard]] Value operator+(Value a, Value b);
[[nodiscard]] Value operator-(Value a, Value b);
[[nodiscard]] Value operator*(Value a, Value b);
[[nodiscard]] Value operator/(Value a, Value b);
[[nodiscard]] Value operator-(Value x);
[[nodiscard]] Value operator+(Value a, double b);
[[nodiscard]] Value operator-(double a, Value b);
[[nodiscard]] Value operator*(double a, Value b);
[[nodiscard]] Value operator/(Value a, double b);

// These take either domain. An integer beside a real becomes a real.
[[nodiscard]] Value as_real(Value x);
[[nodiscard]] Value maximum(Value a, Value b);
[[nodiscard]] Value minimum(Value a, Value b);
[[nodiscard]] Value power(Value base, Value exponent);

// A truth is 1 or 0, of either domain. As an operand, anything but zero is true.
[[nodiscard]] Value operator<(Value a, Value b);
[[nodiscard]] Value operator<=(Value a, Value b);
[[nodiscard]] Value operator>(Value a, Value b);
[[nodiscard]] Value operator>=(Value a, Value b);
[[nodiscard]] Value equal(Value a, Value b);
[[nodiscard]] Value not_equal(Value a, Value b);
[[nodiscard]] Value both(Value a, Value b);
[[nodiscard]] Value either(Value a, Value b);
/// `a` where `condition` is true, and else `b`.
[[nodiscard]] Value select(Value condition, Value a, Value b);
/// Zero in the domain of `x`.
[[nodiscard]] Value zero_like(Value x);

}  // namespace reprise::ops
