// Holds the host's vector functions to the C library's in float64, over all sizes of float.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include "ops/codegen/expression.h"

namespace reprise::test {
namespace {

using ops::Function;
using Limits = std::numeric_limits<float>;
using Floats = std::vector<float>;

Floats edges() {
  Floats values{Limits::quiet_NaN()};
  for (const float size : {0.0f, Limits::denorm_min(), Limits::min(), 0.5f, 1.0f, 2.0f, 3.0f, 88.7f,
                           0x1p20f, 0x1p23f + 1, Limits::max(), Limits::infinity()}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

// The edges, every exponent, the usual range closely, and the zeros of the sine and the cosine.
Floats arguments() {
  Floats values = edges();
  for (std::uint64_t bits = 0; bits >> 32U == 0; bits += 65521) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (!std::isnan(value)) values.push_back(value);
  }
  for (int i = -30000; i < 30000; ++i) {
    values.push_back(static_cast<float>(i) / 1873);
    values.push_back(static_cast<float>(i * 23 * std::numbers::pi / 2));
  }
  return values;
}

Floats applied(Function function, const Floats& a, const Floats& b) {
  Floats results(a.size());
  ops::traits_of(function).over_tile(results.data(), {a.data(), b.data(), nullptr},
                                     static_cast<int>(a.size()));
  return results;
}

// In units of the last place of `scale`. NaN, infinity and an exact zero must match, in sign too.
double error_of(float got, double exact, double scale) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) && std::isnan(got)) return 0;
  if (!std::isfinite(rounded) || !std::isfinite(got) || exact == 0) {
    return got == rounded && std::signbit(got) == std::signbit(rounded) ? 0 : Limits::infinity();
  }
  return std::abs(got - exact) / std::ldexp(1.0, std::max(std::ilogb(scale), -126) - 23);
}

double normal_below(double x) {
  return std::erfc(-x / std::numbers::sqrt2) / 2;
}

TEST(CpuMath, FunctionsOfOneNumberAreWithinAFewUnitsOfTheLastPlace) {
  struct Case {
    Function function;
    double (*exact)(double);
    double units = 3;
  };
  const Floats x = arguments();
  for (const Case& own : {Case{Function::exp, std::exp}, Case{Function::expm1, std::expm1},
                          Case{Function::log, std::log}, Case{Function::log1p, std::log1p},
                          Case{Function::tanh, std::tanh}, Case{Function::erf, std::erf},
                          Case{Function::sin, std::sin}, Case{Function::cos, std::cos}}) {
    const Floats y = applied(own.function, x, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = own.exact(x[i]);
      ASSERT_LE(error_of(y[i], exact, exact), own.units)
          << ops::traits_of(own.function).name << " of " << x[i] << " gives " << y[i];
    }
  }
}

TEST(CpuMath, AResultDoesNotDependOnItsPlaceInATile) {
  const Floats x = arguments();
  for (const Function function : {Function::gelu, Function::silu_slope, Function::sin}) {
    const Floats y = applied(function, x, x);
    for (std::size_t i = 0; i < x.size(); i += 97) {
      ASSERT_EQ(error_of(applied(function, {x[i]}, {x[i]})[0], y[i], 1), 0) << x[i];
    }
  }
}

TEST(CpuMath, GeluAndItsSlopeStayAccurateInTheLowerTail) {
  const Floats x = arguments();
  const Floats values = applied(Function::gelu, x, x);
  const Floats slopes = applied(Function::gelu_slope, x, x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double at = x[i];
    const double below = normal_below(at);
    // A subnormal probability has lost digits before it is multiplied.
    ASSERT_LE(error_of(values[i], at * below, at * std::max<double>(below, Limits::min())), 7)
        << at;
    // The slope has a zero, where its two terms cancel.
    const double term = at * std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
    ASSERT_LE(error_of(slopes[i], below + term, below + std::abs(term)), 7) << at;
  }
}

struct Pairs {
  Floats a;
  Floats b;

  Pairs() {
    for (const float first : edges()) {
      for (const float second : edges()) add(first, second);
    }
    std::mt19937 random(1);  // NOLINT(*-msc32-c,*-msc51-cpp,*-random-generator-seed)
    std::uniform_real_distribution<float> unit(-1, 1);
    for (const float x : arguments()) {
      const float y = unit(random);
      add(x, 4 * y);
      add(x, std::round(9 * y));
      add(std::abs(x), 110 * y / std::log(std::abs(x)));
      add(x * std::round(1000 * y), x);
    }
  }

  void add(float first, float second) {
    a.push_back(first);
    b.push_back(second);
  }
};

TEST(CpuMath, PowersAreWithinOneUnitOfTheLastPlace) {
  const auto [a, b] = Pairs();
  const Floats y = applied(Function::pow, a, b);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double exact = std::pow(static_cast<double>(a[i]), static_cast<double>(b[i]));
    ASSERT_LE(error_of(y[i], exact, exact), 0.51) << a[i] << " to the " << b[i];
  }
}

TEST(CpuMath, RemaindersAndFlooredQuotientsAreThoseOfTheScalarFunctions) {
  const auto [a, b] = Pairs();
  const Floats rests = applied(Function::remainder, a, b);
  const Floats quotients = applied(Function::floor_divide, a, b);
  for (std::size_t i = 0; i < a.size(); ++i) {
    ASSERT_EQ(error_of(rests[i], ops::scalar::remainder(a[i], b[i]), 0x1p-126), 0)
        << a[i] << " % " << b[i];
    ASSERT_EQ(error_of(quotients[i], ops::scalar::floor_divide(a[i], b[i]), 1), 0)
        << a[i] << " / " << b[i];
  }
}

}  // namespace
}  // namespace reprise::test
