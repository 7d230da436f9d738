#pragma once

// Every normalization in float64, as one formula over sets of elements.

#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <vector>

#include "tests/ops/arrays.h"

namespace reprise::test {

/// Puts the element with row-major number `i` in set `i / inner % count`.
struct Sets {
  std::size_t inner = 1;
  std::size_t count = 1;

  [[nodiscard]] static std::size_t size_from(const Shape& shape, int axis) {
    return std::accumulate(shape.begin() + axis, shape.end(), std::size_t{1}, std::multiplies());
  }
  [[nodiscard]] static Sets channels(const Shape& shape) {
    return {size_from(shape, 2), static_cast<std::size_t>(shape[1])};
  }
  [[nodiscard]] static Sets columns(const Shape& shape, int axes = 1) {
    return {1, size_from(shape, shape.rank() - axes)};
  }
  /// Runs of `width` elements.
  [[nodiscard]] static Sets rows(const Shape& shape, std::size_t width) {
    return {width, width == 0 ? 0 : size_from(shape, 0) / width};
  }

  [[nodiscard]] std::size_t of(std::size_t i) const { return i / inner % count; }

  /// For each set, the sum of `term(i)` over its elements among those of `x`.
  template <class Term>
  [[nodiscard]] std::vector<double> sums(const Array& x, const Term& term) const {
    std::vector<double> result(count);
    for (std::size_t i = 0; i < x.values.size(); ++i) result[of(i)] += term(i);
    return result;
  }

  template <class Term>
  [[nodiscard]] std::vector<double> means(const Array& x, const Term& term) const {
    return sums(x, [&, share = static_cast<double>(count) / static_cast<double>(x.values.size())](
                       std::size_t i) { return term(i) * share; });
  }
};

struct Moments {
  Sets sets;
  std::vector<double> mean;
  std::vector<double> variance;

  [[nodiscard]] static Moments of(const Array& x, const Sets& sets, bool centered = true) {
    Moments moments{sets, sets.means(x, [&](std::size_t i) { return centered ? x.values[i] : 0; })};
    moments.variance = sets.means(
        x, [&](std::size_t i) { return std::pow(x.values[i] - moments.mean[sets.of(i)], 2); });
    return moments;
  }

  [[nodiscard]] Array normalize(Array x, double epsilon = 1e-5) const {
    for (std::size_t i = 0; i < x.values.size(); ++i) {
      x.values[i] = (x.values[i] - mean[sets.of(i)]) / std::sqrt(variance[sets.of(i)] + epsilon);
    }
    return x;
  }
};

/// `x` times `weight` plus `bias`, which have an element for each of `sets` or are null.
inline Array scale_and_shift(Array x, const Sets& sets, const Array* weight, const Array* bias) {
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    if (weight) x.values[i] *= weight->values[sets.of(i)];
    if (bias) x.values[i] += bias->values[sets.of(i)];
  }
  return x;
}

}  // namespace reprise::test
