#pragma once

// The functions for which scalar.h calls the host's library, as straight-line code that a compiler
// can vectorize. Each is within 3 units of the last place, and the normal distribution within 6.

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace reprise::ops::series {
namespace detail {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
/// Adding one of these rounds to a whole number, and leaves that in the lowest bits.
inline constexpr float kFloatShift = 0x1.8p23f;
inline constexpr double kDoubleShift = 0x1.8p52;
// NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, so that one product is exact.
inline constexpr float kLn2High = 0x1.62e4p-1f;
inline constexpr float kLn2Low = 0x1.7f7d1cp-20f;

/// The coefficients start with the constant one.
template <class Real, class... Higher>
Real polynomial(Real x, Real lowest, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return lowest;
  } else {
    return lowest + x * polynomial(x, higher...);
  }
}

/// Keeps NaN.
template <class Real>
Real clamped(Real x, Real low, Real high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

/// e^x as 2^n (1 + rest).
struct Exponential {
  std::uint32_t n;  ///< In its lowest 22 bits, as a two's complement.
  float rest;

  /// Of `x` + `small`, where that sum would lose digits.
  explicit Exponential(float x, float small = 0) {
    const float shifted = (x + small) * std::numbers::log2e_v<float> + kFloatShift;
    const float whole = shifted - kFloatShift;
    const float r = (x - whole * kLn2High) + (small - whole * kLn2Low);
    n = std::bit_cast<std::uint32_t>(shifted);
    rest =
        r + r * r * polynomial(r, 0.5f, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040);
  }

  /// 2^(n + `more`), which must be a normal number.
  [[nodiscard]] float power(int more) const {
    return std::bit_cast<float>((n + static_cast<std::uint32_t>(127 + more)) << 23U);
  }
};

/// A positive finite number as `fraction` 2^`exponent`, with the fraction between √½ and √2.
struct Split {
  float fraction;
  float exponent;

  explicit Split(float x) {
    const bool is_subnormal = x < std::numeric_limits<float>::min();
    const auto bits = std::bit_cast<std::uint32_t>(x * (is_subnormal ? 0x1p24f : 1.0f));
    constexpr auto kLeast = std::bit_cast<std::uint32_t>(std::numbers::sqrt2_v<float> / 2);
    const std::uint32_t above = bits - kLeast;
    fraction = std::bit_cast<float>(kLeast + (above & 0x7fffffU));
    exponent =
        static_cast<float>(static_cast<std::int32_t>(above) >> 23) - (is_subnormal ? 24.0f : 0.0f);
  }
};

// ln(1 + f) = 2 atanh s, for s = f / (2 + f). The series is arranged so that f, which is exact,
// carries most of it.
inline float log_plus(float x, float small) {
  const Split split(x);
  const float f = split.fraction - 1.0f;
  const float s = f / (2.0f + f);
  const float half_square = 0.5f * f * f;
  const float series = s * s * polynomial(s * s, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  const float rest = s * (half_square + series) + (split.exponent * kLn2Low + small);
  float result = split.exponent * kLn2High + (f - (half_square - rest));
  result = x < kInfinity ? result : x;
  result = x == 0.0f ? -kInfinity : result;
  return x < 0.0f ? kNan : result;
}

/// sin(x + `half_turns` π), for 0 or ½ of them.
inline float sine(float x, double half_turns) {
  constexpr double kPiHigh = 0x1.921fb544p+1;  // NOLINT(modernize-use-std-numbers): 33 bits of it.
  constexpr double kPiLow = 0x1.0b4611a626331p-33;
  const double shifted = (x * std::numbers::inv_pi + half_turns) + kDoubleShift;
  const double n = (shifted - kDoubleShift) - half_turns;
  const double r = (x - n * kPiHigh) - n * kPiLow;
  const double series = r * polynomial(r * r, 1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                                       -1.0 / 39916800, 1.0 / 6227020800);
  const std::uint64_t sign = std::bit_cast<std::uint64_t>(shifted) << 63U;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(series) ^ sign));
}

/// The standard normal distribution at `x`, which stays accurate far into its lower tail.
struct Normal {
  float below;  ///< The probability of less than `x`.
  float density_times_x;

  explicit Normal(float x) {
    // Beyond these the results are those of infinity. The upper one spares slow subnormal numbers.
    const float near = clamped(x, -15.0f, 9.0f);
    const float a = std::fabs(near);
    // The square of the upper 12 bits is exact.
    const auto high = std::bit_cast<float>(std::bit_cast<std::uint32_t>(a) & 0xfffff000U);
    const Exponential e(-0.5f * high * high, -0.5f * (a - high) * (a + high));
    const float bell = (1.0f + e.rest) * e.power(64);  // 2^64 e^(-a² / 2)
    // A least-squares fit of (a + 3) e^(a² / 2) times the tail.
    const float t = 1.0f / (a + 3.0f);
    const float fit =
        polynomial((a - 3.0f) * t, 0.72908366f, -0.5093323f, 0.23001984f, -0.047256093f,
                   -0.010483094f, 0.006922959f, 0.0010815267f, -0.00090041984f, -0.00026771627f);
    const float tail = bell * (t * fit) * 0x1p-64f;
    below = x < 0.0f ? tail : 1.0f - tail;
    constexpr float kPeakDensity = 0.39894228f;
    density_times_x = near * bell * (kPeakDensity * 0x1p-64f);
  }
};

// Of a small quotient, float64 finds its whole part, and the rest exactly.
struct Division {
  float truncated;
  float rest;

  Division(float a, float b) {
    const double quotient = std::trunc(static_cast<double>(a) / b);
    const auto whole = static_cast<float>(quotient);
    // Zero has the divisor's sign, as in scalar.h.
    truncated = whole == 0.0f ? std::copysign(0.0f, b) : whole;
    rest = std::copysign(static_cast<float>(a - quotient * b), a);
  }

  [[nodiscard]] bool is_above_floor(float b) const { return rest * std::copysign(1.0f, b) < 0.0f; }
};

}  // namespace detail

inline float expm1(float x) {
  const detail::Exponential e(detail::clamped(x, -18.0f, 89.0f));
  // Halved, since 2^128 is no float.
  const float half = e.power(-1);
  const float result = half == 0.5f ? e.rest : 2.0f * (half * e.rest + (half - 0.5f));
  return x == 0.0f ? x : result;
}

inline float log(float x) {
  return detail::log_plus(x, 0);
}

inline float log1p(float x) {
  const float sum = 1.0f + x;
  const float lost = x - (sum - 1.0f);
  return sum == 1.0f ? x : detail::log_plus(sum, lost / sum);
}

// Least-squares fits: of erf(x) / x below 1, and of ln erfc from 1 to 4.
inline float erf(float x) {
  using detail::polynomial;
  const float size = detail::clamped(std::fabs(x), 0.0f, 4.0f);
  const float inner =
      size + size * polynomial(size * size, 0.12837917f, -0.37612626f, 0.112835824f, -0.026853692f,
                               0.005188099f, -0.0008008189f, 7.847259e-05f);
  const detail::Exponential e(polynomial(size - 1.0f, -1.8496056f, -2.6389623f, -0.84315264f,
                                         -0.04142159f, 0.009843344f, -0.0018660421f, 0.00023825603f,
                                         -1.4669076e-05f));
  return std::copysign(size < 1.0f ? inner : 1.0f - (1.0f + e.rest) * e.power(0), x);
}

inline float gelu(float x) {
  return x * detail::Normal(x).below;
}

inline float gelu_slope(float x) {
  const detail::Normal normal(x);
  // The last term makes NaN of infinity, as the formula in scalar.h does.
  return normal.below + normal.density_times_x + 0.0f * x;
}

// Each of the rest holds where the test before it does. Elsewhere the one in scalar.h must serve.

inline bool is_small_angle(float x) {
  return std::fabs(x) < 0x1p20f;
}
inline float sin(float x) {
  return detail::sine(x, 0);
}
inline float cos(float x) {
  return detail::sine(x, 0.5);
}

// These two tests multiply by zero to make NaN of infinity, which takes no branch.
inline bool are_finite(float a, float b) {
  return 0.0f * a == 0.0f * b;
}
// In float64, since the exponent magnifies the logarithm's error.
inline float pow(float a, float b) {
  using detail::polynomial;
  const detail::Split split(std::fabs(a));
  const double s = (split.fraction - 1.0) / (split.fraction + 1.0);
  const double logarithm =
      split.exponent * std::numbers::ln2 +
      s * polynomial(s * s, 2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13);
  const double y = detail::clamped(b * logarithm, -110.0, 90.0);
  const double shifted = y * std::numbers::log2e + detail::kDoubleShift;
  const double r = y - (shifted - detail::kDoubleShift) * std::numbers::ln2;
  const double series = polynomial(r, 1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720,
                                   1.0 / 5040, 1.0 / 40320, 1.0 / 362880);
  auto size = static_cast<float>(
      series * std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023U) << 52U));
  const float of_zero = b > 0.0f ? 0.0f : detail::kInfinity;
  size = a == 0.0f ? of_zero : size;
  size = b == 0.0f ? 1.0f : size;
  const float of_whole = std::rint(0.5f * b) == 0.5f * b ? size : std::copysign(size, a);
  const float of_fraction = a < 0.0f ? detail::kNan : size;
  return std::rint(b) == b ? of_whole : of_fraction;
}

inline bool has_small_quotient(float a, float b) {
  return std::fabs(a) < std::fabs(b) * 0x1p22f + 0.0f * b;
}
inline float remainder(float a, float b) {
  const detail::Division division(a, b);
  return division.is_above_floor(b) ? division.rest + b : division.rest;
}
inline float floor_divide(float a, float b) {
  const detail::Division division(a, b);
  return division.is_above_floor(b) ? division.truncated - 1.0f : division.truncated;
}

}  // namespace reprise::ops::series
