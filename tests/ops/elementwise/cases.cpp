#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops/elementwise.h"
#include "reprise/ops/losses.h"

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
      unary("tanh", odd, tanh, [](double x) { return std::tanh(x); }),
      unary("silu", odd, silu, [](double x) { return x / (1 + std::exp(-x)); }),
      unary("leaky_relu", odd, [](const Tensor& x, SourceLine) { return leaky_relu(x, -0.25); },
            [](double x) { return x > 0 ? x : -0.25 * x; }),
      arithmetic("pow", positive, odd, odd.shape,
                 [](const auto& a, const auto& b) { using std::pow; return pow(a, b); }),
      unary("square", odd, [](const Tensor& x, SourceLine) { return pow(x, 2); },
            [](double x) { return x * x; }),
      {"where", {{{5, 16}}, {{16}}, {{5, 16}, -3, 3, DType::int32}},
       [](In x) { return where(greater(x[2], 0), x[0], x[1]); },
       [](Ref x) { return tabulate({5, 16}, [&](At p) { return x[x[2][p] > 0 ? 0 : 1][p]; }); }},
      {"tril", {{{2, 5, 8}}}, [](In x) { return tril(x[0], 1); },
       [](Ref x) {
         return tabulate(x[0].shape, [&](At p) { return p[2] <= p[1] + 1 ? x[0][p] : 0; });
       }},
      {"binary cross-entropy", {odd, {odd.shape, 0, 1}},
       [](In x) { return binary_cross_entropy_with_logits(x[0], x[1], Reduction::none); },
       [](Ref x) {
         return tabulate(x[0].shape, [&](At p) {
           const double chance = 1 / (1 + std::exp(-x[0][p]));
           return -x[1][p] * std::log(chance) - (1 - x[1][p]) * std::log(1 - chance);
         });
       }},
      {"mean squared error", {odd, odd}, [](In x) { return squared_error(x[0], x[1]); },
       [](Ref x) {
         const Array each =
             tabulate(x[0].shape, [&](At p) { return std::pow(x[0][p] - x[1][p], 2) / (7 * 13); });
         return Array{{}, {std::accumulate(each.values.begin(), each.values.end(), 0.0)}};
       }},
      unary("cast", odd, [](const Tensor& x, SourceLine) { return cast(x, DType::float32); },
            [](double x) { return x; }),
  };
  // clang-format on
}

REPRISE_OP_CASES(Elementwise, cases);

}  // namespace
}  // namespace reprise::test
