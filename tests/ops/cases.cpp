#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops.h"

namespace reprise::test {
namespace {

using In = const std::vector<Tensor>&;
using Ref = const std::vector<Array>&;
using At = const Position&;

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

// `source` maps each position of the result to one of the input.
OpCase view(std::string name, const Shape& from, const Shape& to, Tensor (*run)(const Tensor&),
            Position (*source)(At)) {
  return {std::move(name),
          {{from}},
          [=](In x) { return run(x[0]); },
          [=](Ref x) { return tabulate(to, [&](At p) { return x[0][source(p)]; }); }};
}

Array reduced(const Array& x, const ReduceOptions& options, bool averaged) {
  Shape kept = x.shape;
  Shape dropped;
  double terms = 1;
  for (int axis = 0; axis < kept.rank(); ++axis) {
    const auto is_axis = [&](int named) { return named == axis || named == axis - kept.rank(); };
    if (options.axes.empty() || std::ranges::any_of(options.axes, is_axis)) {
      terms *= static_cast<double>(std::exchange(kept[axis], 1));
    } else {
      dropped.push_back(kept[axis]);
    }
  }
  Array sums = tabulate(kept, [](At) { return 0; });
  (void)tabulate(x.shape, [&](At p) { return sums.values[sums.index_of(p)] += x[p]; });
  for (double& value : sums.values) value /= averaged ? terms : 1;
  return {options.keep_axes ? kept : dropped, sums.values};
}

OpCase sum_of(std::string name, const Shape& shape, const ReduceOptions& options = {}) {
  return {std::move(name),
          {{shape, -1, 2}},
          [=](In x) { return sum(x[0], options); },
          [=](Ref x) { return reduced(x[0], options, false); }};
}

OpCase mean_of(std::string name, const Shape& shape, const ReduceOptions& options = {}) {
  return {std::move(name),
          {{shape, -1, 2}},
          [=](In x) { return mean(x[0], options); },
          [=](Ref x) { return reduced(x[0], options, true); }};
}

Array product(const Array& a, const Array& b) {
  const std::int64_t k = a.shape[1];
  const std::int64_t n = b.shape[1];
  return tabulate({a.shape[0], n}, [&](At p) {
    double total = 0;
    for (std::int64_t i = 0; i < k; ++i) total += a.values[p[0] * k + i] * b.values[i * n + p[1]];
    return total;
  });
}

OpCase matmul_of(std::string name, std::int64_t m, std::int64_t k, std::int64_t n) {
  return {std::move(name),
          {{{m, k}, -1, 2}, {{k, n}, -1, 2}},
          [](In x) { return matmul(x[0], x[1]); },
          [](Ref x) { return product(x[0], x[1]); }};
}

struct Layer {
  std::int64_t outputs = 0;
  bool bias = true;
  bool relu = false;
};

Array layer_output(Ref x, const Layer& layer) {
  const std::int64_t k = x[0].shape[-1];
  Shape shape = x[0].shape;
  shape[-1] = layer.outputs;
  std::int64_t element = 0;
  return tabulate(shape, [&](At p) {
    const double* const row = x[0].values.data() + element++ / layer.outputs * k;
    const double y = std::inner_product(row, row + k, x[1].values.data() + p.back() * k,
                                        layer.bias ? x[2][p] : 0.0);
    return layer.relu ? std::max(y, 0.0) : y;
  });
}

OpCase linear_of(std::string name, const Shape& shape, const Layer& layer) {
  std::vector<Input> inputs{{shape}, {{layer.outputs, shape[-1]}}};
  if (layer.bias) inputs.push_back({{layer.outputs}});
  const auto run = [layer](In x) {
    const Tensor y = linear(x[0], x[1], layer.bias ? x[2] : Tensor());
    return layer.relu ? relu(y) : y;
  };
  return {std::move(name), inputs, run, [layer](Ref x) { return layer_output(x, layer); }};
}

using Score = double (*)(std::span<const double> logits, std::size_t label);

double negative_log_softmax(std::span<const double> logits, std::size_t label) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - logits[label]);
  return std::log(total);
}

double hit(std::span<const double> logits, std::size_t label) {
  return &*std::ranges::max_element(logits) == &logits[label] ? 1 : 0;
}

Array mean_score(Ref x, Score score) {
  const std::size_t classes = x[0].shape[1];
  double total = 0;
  for (std::size_t row = 0; const double label : x[1].values) {
    total += score(std::span(x[0].values).subspan(row++ * classes, classes),
                   static_cast<std::size_t>(label));
  }
  return {{}, {total / static_cast<double>(x[1].values.size())}};
}

std::vector<Input> logits_and_labels(std::int64_t rows, std::int64_t classes, DType dtype) {
  return {{{rows, classes}, -4, 4}, {{rows}, 0, static_cast<double>(classes), dtype}};
}

OpCase loss_of(std::string name, std::int64_t rows, std::int64_t classes,
               DType labels = DType::int32) {
  return {std::move(name), logits_and_labels(rows, classes, labels),
          [](In x) { return cross_entropy(x[0], x[1]); },
          [](Ref x) { return mean_score(x, negative_log_softmax); }};
}

OpCase accuracy_of(std::string name, std::int64_t rows, std::int64_t classes) {
  return {std::move(name), logits_and_labels(rows, classes, DType::int64),
          [](In x) { return accuracy(x[0], x[1]); }, [](Ref x) { return mean_score(x, hit); },
          false};
}

}  // namespace

std::vector<OpCase> op_cases() {
  const Input odd{{7, 13}};
  const Input positive{{7, 13}, 0.25, 3};
  const auto plus = [](const auto& a, const auto& b) { return a + b; };
  const auto minus = [](const auto& a, const auto& b) { return a - b; };
  const auto times = [](const auto& a, const auto& b) { return a * b; };
  const auto over = [](const auto& a, const auto& b) { return a / b; };
  // clang-format off
  return {
      view("reshape", {4, 6}, {3, 8}, [](const Tensor& x) { return reshape(x, {3, -1}); },
           [](At p) { return Position{(p[0] * 8 + p[1]) / 6, (p[0] * 8 + p[1]) % 6}; }),
      view("transpose", {3, 4, 5}, {5, 4, 3}, [](const Tensor& x) { return transpose(x, 0, -1); },
           [](At p) { return Position{p[2], p[1], p[0]}; }),
      view("slice", {5, 16}, {5, 8}, [](const Tensor& x) { return slice(x, 1, 8, 16); },
           [](At p) { return Position{p[0], p[1] + 8}; }),
      view("empty slice", {5, 3}, {0, 3}, [](const Tensor& x) { return slice(x, 0, 5, 5); },
           [](At p) { return p; }),
      view("broadcast_to", {3, 1}, {2, 3, 5},
           [](const Tensor& x) { return broadcast_to(x, {2, 3, 5}); }, [](At p) { return p; }),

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

      sum_of("sum of all", {7, 13}),
      sum_of("sum of a scalar", {}),
      sum_of("sum of nothing", {0, 3}, {.axes = {0}}),
      sum_of("sum of rows", {37, 24}, {.axes = {-1}}),
      sum_of("sum of long rows", {3, 33001}, {.axes = {1}, .keep_axes = true}),
      sum_of("sum of columns", {128, 72}, {.axes = {0}}),
      sum_of("sum of long columns", {2051, 40}, {.axes = {0}}),
      sum_of("sum of many columns", {3, 301}, {.axes = {0}}),
      sum_of("sum of the middle", {3, 5, 8}, {.axes = {1}, .keep_axes = true}),
      sum_of("sum of both ends", {3, 5, 8}, {.axes = {2, 0}}),
      mean_of("mean of many", {264, 264}),
      mean_of("mean of columns", {7, 13}, {.axes = {0}}),
      mean_of("mean of nothing", {2, 0}, {.axes = {1}}),

      matmul_of("matmul", 7, 13, 5),
      matmul_of("matmul of tiles", 48, 64, 40),
      matmul_of("matmul with a long inner axis", 8, 2048, 16),
      matmul_of("matmul of a row", 1, 9, 5),
      matmul_of("matmul to a column", 6, 9, 1),
      matmul_of("outer product", 6, 1, 5),
      matmul_of("matmul without an inner axis", 3, 0, 4),
      matmul_of("matmul without rows", 0, 3, 4),
      {"matmul of repeated rows", {{{1, 6}}, {{6, 3}}},
       [](In x) { return matmul(broadcast_to(x[0], {4, 6}), x[1]); },
       [](Ref x) { return product(tabulate({4, 6}, [&](At p) { return x[0][p]; }), x[1]); }},
      linear_of("linear", {7, 13}, {.outputs = 10}),
      linear_of("linear of a vector", {13}, {.outputs = 5}),
      linear_of("linear without inputs", {2, 3, 0}, {.outputs = 5}),
      linear_of("linear and relu", {32, 136}, {.outputs = 48, .relu = true}),
      linear_of("linear and relu of a sequence", {2, 3, 7}, {.outputs = 5, .relu = true}),
      linear_of("linear and relu without bias", {9, 16}, {.outputs = 8, .bias = false, .relu = true}),

      loss_of("cross_entropy", 131, 10),
      loss_of("cross_entropy of packs", 5, 16, DType::int64),
      loss_of("cross_entropy of many rows", 701, 56),
      loss_of("cross_entropy of middling rows", 9, 264),
      loss_of("cross_entropy of long rows", 3, 8200),
      loss_of("cross_entropy of one class", 3, 1),
      loss_of("cross_entropy of no rows", 0, 4),
      accuracy_of("accuracy", 131, 3),
      accuracy_of("accuracy of many rows", 4201, 16),
      accuracy_of("accuracy of no rows", 0, 4),
  };
  // clang-format on
}

}  // namespace reprise::test
