#pragma once

// How terms are combined, on both backends. A fold turns each term into a `State`, merges states in
// any grouping, starting from `nothing()`, and takes its result from the last.

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "ops/reduce/number.h"
#include "ops/reduce/reduce.h"

namespace reprise::ops {

template <class Number>
inline constexpr Number kLowest =
    std::is_integral_v<Number> ? std::numeric_limits<Number>::min()
                               : -std::numeric_limits<Number>::infinity();

template <class Number>
REPRISE_HOST_DEVICE bool is_nan(Number number) {
  if constexpr (std::is_integral_v<Number>) {
    return false;
  } else {
    return std::isnan(number);
  }
}

template <class Real>
struct RealSum {
  using State = Real;
  Real divisor = 1;

  REPRISE_HOST_DEVICE static State nothing() { return 0; }
  REPRISE_HOST_DEVICE static State term(float value, std::int64_t) { return value; }
  REPRISE_HOST_DEVICE static State merge(State a, State b) { return a + b; }
  [[nodiscard]] REPRISE_HOST_DEVICE float result(State total) const {
    return static_cast<float>(total / divisor);
  }
};

/// Unsigned arithmetic wraps where signed overflow is undefined. The state itself is unsigned, as
/// GCC 12 vectorizes a sum of bytes wrongly if each step converts it.
struct IntegerSum {
  using State = std::uint64_t;

  REPRISE_HOST_DEVICE static State nothing() { return 0; }
  REPRISE_HOST_DEVICE static State term(std::int64_t value, std::int64_t) {
    return static_cast<State>(value);
  }
  REPRISE_HOST_DEVICE static State merge(State a, State b) { return a + b; }
  REPRISE_HOST_DEVICE static std::int64_t result(State total) {
    return static_cast<std::int64_t>(total);
  }
};

template <class Real, class T>
using SumOf = std::conditional_t<std::is_integral_v<T>, IntegerSum, RealSum<Real>>;

/// NaN wins in either direction.
template <class Number>
struct Extreme {
  using State = Number;
  bool largest = true;

  [[nodiscard]] REPRISE_HOST_DEVICE State nothing() const {
    if (largest) return kLowest<Number>;
    return std::is_integral_v<Number> ? std::numeric_limits<Number>::max()
                                      : std::numeric_limits<Number>::infinity();
  }
  REPRISE_HOST_DEVICE static State term(Number value, std::int64_t) { return value; }
  [[nodiscard]] REPRISE_HOST_DEVICE State merge(State a, State b) const {
    return is_nan(b) || (largest ? b > a : b < a) ? b : a;
  }
  REPRISE_HOST_DEVICE static Number result(State extreme) { return extreme; }
};

/// The position of the first largest term. As in PyTorch, NaN is the largest of all.
template <class Number>
struct FirstLargest {
  struct State {
    Number value;
    std::int64_t index;
  };

  REPRISE_HOST_DEVICE static State nothing() {
    return {kLowest<Number>, std::numeric_limits<std::int64_t>::max()};
  }
  REPRISE_HOST_DEVICE static State term(Number value, std::int64_t index) { return {value, index}; }
  REPRISE_HOST_DEVICE static State merge(State a, State b) {
    const bool ties = a.value == b.value || (is_nan(a.value) && is_nan(b.value));
    if (ties) return b.index < a.index ? b : a;
    return is_nan(b.value) || b.value > a.value ? b : a;
  }
  REPRISE_HOST_DEVICE static std::int64_t result(State best) { return best.index; }
};

/// Calls `function` with a value of the element type of `dtype` and the fold of `op`. Floating sums
/// are held as `Real`.
template <class Real, class Function>
Kernel with_fold(const Reduce& op, DType dtype, const Function& function) {
  return with_element_type(dtype, [&]<class T>(T element) {
    using enum Reduce::Statistic;
    if (op.statistic == argmax) return function(element, FirstLargest<NumberOf<T>>{});
    if (op.statistic != sum) return function(element, Extreme<NumberOf<T>>{op.statistic == max});
    if constexpr (std::is_integral_v<T>) {
      return function(element, IntegerSum{});
    } else {
      return function(element, RealSum<Real>{static_cast<Real>(op.divisor)});
    }
  });
}

}  // namespace reprise::ops
