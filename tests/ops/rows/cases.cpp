#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"

namespace reprise::test {
namespace {

using Row = std::vector<double>;

// `function` of each row along `axis`, whose result has `length` elements.
Array by_rows(const Array& x, int axis, std::int64_t length, Row (*function)(Row)) {
  Shape starts = x.shape;
  starts[axis] = 1;
  std::vector<Row> results;
  const Array numbers = tabulate(starts, [&](Position p) {
    Row row;
    for (p[axis] = 0; p[axis] < x.shape[axis]; ++p[axis]) row.push_back(x[p]);
    results.push_back(function(row));
    return static_cast<double>(results.size() - 1);
  });
  starts[axis] = length;
  return tabulate(starts,
                  [&](At p) { return results[static_cast<std::size_t>(numbers[p])][p[axis]]; });
}

Row log_probabilities(Row row) {
  double total = 0;
  for (const double logit : row) total += std::exp(logit);
  for (double& logit : row) logit -= std::log(total);
  return row;
}

Row probabilities(Row row) {
  row = log_probabilities(row);
  for (double& logit : row) logit = std::exp(logit);
  return row;
}

Row running_sums(Row row) {
  std::partial_sum(row.begin(), row.end(), row.begin());
  return row;
}

Row descending(Row row) {
  std::ranges::sort(row, std::greater{});
  return row;
}

Row descending_order(Row row) {
  Row order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](double i) { return std::pair(-row[static_cast<std::size_t>(i)], i); });
  return order;
}

OpCase along(std::string name, decltype(&cumsum) op, Row (*reference)(Row), const Shape& shape,
             int axis, double roundings = 1) {
  return {std::move(name),
          {{shape}},
          [=](In x) { return op(x[0], axis, SourceLine::current()); },
          [=](Ref x) { return by_rows(x[0], axis, shape[axis], reference); },
          true,
          roundings};
}

OpCase largest(std::string name, const Shape& shape, std::int64_t k, int axis) {
  // The order comes from rounded values, so that the step of a finite difference breaks no tie.
  const auto reference = [=](Ref x) {
    Array rounded = x[0];
    for (double& value : rounded.values) value = std::round(value * 4096 + 0.25);
    const Array order = by_rows(rounded, axis, k, descending_order);
    return tabulate(order.shape, [&](Position p) {
      p[axis] = static_cast<std::int64_t>(order[p]);
      return x[0][p];
    });
  };
  return {std::move(name),
          {{shape, 4, 64}},
          [=](In x) { return top_k(x[0], k, axis).values; },
          reference};
}

OpCase values_of(std::string name, const Shape& shape, std::int64_t k, int axis) {
  return {std::move(name),
          {{shape}},
          [=](In x) { return top_k(x[0], k, axis).values; },
          [=](Ref x) { return by_rows(x[0], axis, k, descending); },
          false,
          0};
}

OpCase indices_of(std::string name, const Shape& shape, std::int64_t k, int axis) {
  return {std::move(name),
          {{shape}},
          [=](In x) { return cast(top_k(x[0], k, axis).indices, DType::float32); },
          [=](Ref x) { return by_rows(x[0], axis, k, descending_order); },
          false,
          0};
}

std::vector<OpCase> cases() {
  // clang-format off
  return {
      along("softmax", softmax, probabilities, {13, 10}, 1),
      along("softmax of packs", softmax, probabilities, {2, 3, 136}, 2),
      along("softmax of middling rows", softmax, probabilities, {3, 1032}, 1),
      along("softmax of a long row", softmax, probabilities, {1, 16400}, 1, 4),
      along("softmax of the middle", softmax, probabilities, {3, 5, 8}, 1),
      along("softmax of many columns", softmax, probabilities, {3, 8200}, 0, 2),
      along("softmax of many odd rows", softmax, probabilities, {700, 49}, 1, 2),
      along("log_softmax of many rows", log_softmax, log_probabilities, {70, 520}, 1, 4),
      along("softmax of nothing", softmax, probabilities, {3, 0}, 1),
      along("log_softmax", log_softmax, log_probabilities, {7, 24}, 1),
      along("log_softmax of ragged strips", log_softmax, log_probabilities, {2, 5, 70}, 1),
      along("log_softmax of columns", log_softmax, log_probabilities, {301, 3}, 0, 4),
      along("cumsum", cumsum, running_sums, {13, 10}, 1),
      along("cumsum of one element", cumsum, running_sums, {3, 1}, 1),
      along("cumsum of the middle", cumsum, running_sums, {3, 301, 2}, 1),
      along("cumsum of middling rows", cumsum, running_sums, {2, 2501}, 1),
      along("cumsum of a long row", cumsum, running_sums, {9001}, 0),
      along("cumsum of many columns", cumsum, running_sums, {2, 8200}, 0),
      largest("top_k", {7, 13}, 3, 1),
      largest("top_k of the middle", {2, 9, 3}, 9, 1),
      largest("top_k of none", {2, 5}, 0, 1),
      values_of("top_k of long rows", {2, 9001}, 50, 1),
      indices_of("indices of long rows", {2, 9001}, 50, 1),
      indices_of("indices of whole rows", {2, 4100}, 4100, 1),
      indices_of("indices of many columns", {3, 9001}, 1, 0),
      indices_of("indices of single elements", {3, 1}, 1, 1),
  };
  // clang-format on
}

REPRISE_OP_CASES(Rows, cases);

}  // namespace
}  // namespace reprise::test
