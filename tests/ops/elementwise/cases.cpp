#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops/elementwise.h"

namespace reprise::test {
namespace {

OpCase unary(std::string name, const Input& input, Tensor (*run)(const Tensor&, SourceLine),
             double (*reference)(double)) {
  return {std::move(name),
          {input},
          [=](In x) { return run(x[0], SourceLine::current()); },
          [=](Ref x) { return tabulate(x[0].shape, [&](At p) { return reference(x[0][p]); }); }};
}

// `formula` serves for both tensors and doubles.
template <class Formula>
OpCase arithmetic(std::string name, const Input& a, const Input& b, const Shape& shape,
                  Formula formula) {
  return {std::move(name),
          {a, b},
          [=](In x) { return formula(x[0], x[1]); },
          [=](Ref x) { return tabulate(shape, [&](At p) { return formula(x[0][p], x[1][p]); }); }};
}

std::vector<OpCase> cases() {
  const Input odd{{7, 13}};
  const Input positive{{7, 13}, 0.25, 3};
  const auto plus = [](const auto& a, const auto& b) { return a + b; };
  const auto minus = [](const auto& a, const auto& b) { return a - b; };
  const auto times = [](const auto& a, const auto& b) { return a * b; };
  const auto over = [](const auto& a, const auto& b) { return a / b; };
  // clang-format off
  return {
      arithmetic("add", odd, odd, odd.shape, plus),
      arithmetic("add many", {{263, 257}}, {{263, 257}}, {263, 257}, plus),
      arithmetic("add a row", {{9, 16}}, {{16}}, {9, 16}, plus),
      arithmetic("add a leading axis", {{1, 5}}, {{5}}, {1, 5}, plus),
      arithmetic("add nothing", {{0, 5}}, {{5}}, {0, 5}, plus),
      arithmetic("subtract a column", {{9, 16}}, {{9, 1}}, {9, 16}, minus),
      arithmetic("multiply by a scalar", odd, {}, odd.shape, times),
      arithmetic("multiply outward", {{3, 1, 5}}, {{4, 1}}, {3, 4, 5}, times),
      arithmetic("divide", odd, positive, odd.shape, over),
      arithmetic("numbers", positive, positive, odd.shape,
                 [](const auto& a, const auto& b) { return (8 - a) * 0.5 + 3 / b; }),
      unary("negate", odd, [](const Tensor& x, SourceLine) { return -x; },
            [](double x) { return -x; }),
      unary("relu", odd, relu, [](double x) { return std::max(x, 0.0); }),
      unary("sigmoid", odd, sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }),
      unary("tanh", odd, tanh, [](double x) { return std::tanh(x); }),
      unary("exp", odd, exp, [](double x) { return std::exp(x); }),
      unary("log", positive, log, [](double x) { return std::log(x); }),
      unary("sqrt", positive, sqrt, [](double x) { return std::sqrt(x); }),
      unary("cast", odd, [](const Tensor& x, SourceLine) { return cast(x, DType::float32); },
            [](double x) { return x; }),
  };
  // clang-format on
}

REPRISE_OP_CASES(Elementwise, cases);

}  // namespace
}  // namespace reprise::test
