#pragma once

// Writes an elementwise node as arithmetic:
//
//   Formula formula;
//   const Value y = formula.read(output);
//   return formula.evaluate(call, formula.read(gradient) * (1 - y * y), layout);
//
// The caller has checked that the tensors broadcast to the shape that is written.

#include <initializer_list>
#include <vector>

#include "ops/elementwise/elementwise.h"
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
  [[nodiscard]] Value apply(Function function, std::initializer_list<Value> operands);

  /// Issues a node that writes `value`, cast to the dtype of `layout`, into a new tensor.
  [[nodiscard]] Tensor evaluate(const Call& call, Value value, const Layout& layout,
                                GradientRule gradient = nullptr);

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
  [[nodiscard]] std::shared_ptr<const runtime::Op> finish();

  Expression expression_;
  std::vector<Tensor> inputs_;
};

struct IntegerRange {
  scalar::Integer lowest = 0;
  scalar::Integer highest = 0;
};

[[nodiscard]] IntegerRange range_of(DType integer_dtype);

/// `function` of values of one formula.
template <class... Values>
[[nodiscard]] Value compute(Function function, Value first, Values... others) {
  return first.formula->apply(function, {first, others...});
}

// For two values of one domain, or a real value and a number. Only reals divide.
[[nodiscard]] Value operator+(Value a, Value b);
[[nodiscard]] Value operator-(Value a, Value b);
[[nodiscard]] Value operator*(Value a, Value b);
[[nodiscard]] Value operator/(Value a, Value b);
[[nodiscard]] Value operator-(Value x);
[[nodiscard]] Value operator+(Value a, double b);
[[nodiscard]] Value operator-(double a, Value b);
[[nodiscard]] Value operator*(double a, Value b);
[[nodiscard]] Value operator/(Value a, double b);

}  // namespace reprise::ops
