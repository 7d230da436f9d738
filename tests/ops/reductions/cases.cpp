#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops/reductions.h"

namespace reprise::test {
namespace {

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
      mean_of("mean of many", {264, 264}),
      mean_of("mean of columns", {7, 13}, {.axes = {0}}),
      mean_of("mean of nothing", {2, 0}, {.axes = {1}}),
  };
  // clang-format on
}

REPRISE_OP_CASES(Reductions, cases);

}  // namespace
}  // namespace reprise::test
