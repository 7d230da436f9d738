#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"

namespace reprise::test {
namespace {

using Terms = const std::vector<double>&;

Array reduced(const Array& x, const ReduceOptions& options,
              const std::function<double(Terms)>& statistic) {
  Shape kept = x.shape;
  Shape dropped;
  for (int axis = 0; axis < kept.rank(); ++axis) {
    const auto is_axis = [&](int named) { return named == axis || named == axis - kept.rank(); };
    if (options.axes.empty() || std::ranges::any_of(options.axes, is_axis)) {
      kept[axis] = 1;
    } else {
      dropped.push_back(kept[axis]);
    }
  }
  Array results = tabulate(kept, [](At) { return 0; });
  std::vector<std::vector<double>> groups(results.values.size());
  (void)tabulate(x.shape, [&](At p) { return groups[results.index_of(p)].emplace_back(x[p]); });
  std::ranges::transform(groups, results.values.begin(), statistic);
  return {options.keep_axes ? kept : dropped, results.values};
}

double total(Terms terms) {
  return std::accumulate(terms.begin(), terms.end(), 0.0);
}

double average(Terms terms) {
  return total(terms) / static_cast<double>(terms.size());
}

OpCase sum_of(std::string name, const Shape& shape, const ReduceOptions& options = {}) {
  return {std::move(name),
          {{shape, -1, 2}},
          [=](In x) { return sum(x[0], options); },
          [=](Ref x) { return reduced(x[0], options, total); }};
}

OpCase mean_of(std::string name, const Shape& shape, const ReduceOptions& options = {}) {
  return {std::move(name),
          {{shape, -1, 2}},
          [=](In x) { return mean(x[0], options); },
          [=](Ref x) { return reduced(x[0], options, average); }};
}

OpCase variance_of(std::string name, const Shape& shape, const ReduceOptions& options,
                   double correction) {
  const auto spread = [correction](Terms terms) {
    const double centre = average(terms);
    double squares = 0;
    for (const double term : terms) squares += (term - centre) * (term - centre);
    return squares / (static_cast<double>(terms.size()) - correction);
  };
  return {std::move(name),
          {{shape, 1, 4}},
          [=](In x) { return variance(x[0], options, correction); },
          [=](Ref x) { return reduced(x[0], options, spread); }};
}

// Central differences share a slope evenly only between two ties, which long rows of 16-bit numbers
// exceed. The signs of the inputs would show a start from zero.
OpCase max_of(std::string name, const Shape& shape, const ReduceOptions& options = {},
              bool differentiable = false) {
  return {
      std::move(name),
      {{shape, -2, -0.01}},
      [=](In x) { return max(x[0], options); },
      [=](Ref x) { return reduced(x[0], options, [](Terms t) { return std::ranges::max(t); }); },
      differentiable};
}

OpCase min_of(std::string name, const Shape& shape, const ReduceOptions& options = {},
              bool differentiable = false) {
  return {
      std::move(name),
      {{shape, 0.01, 2}},
      [=](In x) { return min(x[0], options); },
      [=](Ref x) { return reduced(x[0], options, [](Terms t) { return std::ranges::min(t); }); },
      differentiable};
}

OpCase argmax_of(std::string name, const Shape& shape, const ReduceOptions& options = {}) {
  const auto position = [](Terms terms) {
    return static_cast<double>(std::ranges::max_element(terms) - terms.begin());
  };
  return {std::move(name),
          {{shape, -2, -1}},
          [=](In x) { return cast(argmax(x[0], options), DType::float32); },
          [=](Ref x) { return reduced(x[0], options, position); },
          false,
          0};
}

std::vector<OpCase> cases() {
  // clang-format off
  return {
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
      sum_of("sum of many odd rows", {700, 49}, {.axes = {1}}),
      sum_of("sum of both ends of many", {30, 24, 49}, {.axes = {0, 2}}),
      mean_of("mean of the middle of many", {5, 300, 24}, {.axes = {1}}),
      max_of("max of many rows", {170, 197}, {.axes = {1}}),
      mean_of("mean of many", {264, 264}),
      mean_of("mean of columns", {7, 13}, {.axes = {0}}),
      mean_of("mean of nothing", {2, 0}, {.axes = {1}}),
      sum_of("sum of three long columns", {9001, 3}, {.axes = {0}}),
      variance_of("variance of rows", {5, 24}, {.axes = {1}}, 1),
      variance_of("variance of both ends", {3, 5, 4}, {.axes = {0, 2}, .keep_axes = true}, 0),
      max_of("max of rows", {9, 8}, {.axes = {1}}, true),
      max_of("max of a scalar", {}, {}, true),
      max_of("max of many", {200, 200}),
      max_of("max of long columns", {2051, 16}, {.axes = {0}}),
      min_of("min of the middle", {3, 5, 8}, {.axes = {1}, .keep_axes = true}, true),
      min_of("min of long rows", {2, 20001}, {.axes = {1}}),
      min_of("min of many rows", {170, 197}, {.axes = {1}}),
      min_of("min of the middle of many", {5, 300, 24}, {.axes = {1}}),
      max_of("max of rows in stretches", {3, 12000}, {.axes = {1}}),
      mean_of("mean of rows in stretches", {2, 2, 16384}, {.axes = {0, 2}}),
      argmax_of("argmax of rows", {37, 24}, {.axes = {1}}),
      argmax_of("argmax of both ends", {3, 5, 8}, {.axes = {2, 0}}),
      argmax_of("argmax of many", {264, 264}),
      argmax_of("argmax of long columns", {2051, 40}, {.axes = {0}}),
  };
  // clang-format on
}

REPRISE_OP_CASES(Reductions, cases);

}  // namespace
}  // namespace reprise::test
