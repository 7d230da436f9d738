#pragma once

// What each instruction of an expression does to one element, on both backends. NVRTC compiles this
// file too, and has no headers.

#ifdef __CUDACC_RTC__
#define REPRISE_SCALAR __device__ inline
#else
#include <bit>
#include <cmath>
#include <numbers>
#define REPRISE_SCALAR inline
#endif

namespace reprise::ops::scalar {

/// Every integer dtype is computed in this type, and wraps when it is stored.
using Integer = long long;
using Unsigned = unsigned long long;

REPRISE_SCALAR float add(float a, float b) {
  return a + b;
}
REPRISE_SCALAR float subtract(float a, float b) {
  return a - b;
}
REPRISE_SCALAR float multiply(float a, float b) {
  return a * b;
}
REPRISE_SCALAR float divide(float a, float b) {
  return a / b;
}
REPRISE_SCALAR float negate(float x) {
  return -x;
}

/// Keeps NaN, which `fmaxf` would turn into zero.
REPRISE_SCALAR float relu(float x) {
  return x <= 0.0f ? 0.0f : x;
}
REPRISE_SCALAR float sigmoid(float x) {
  return 1.0f / (1.0f + ::expf(-x));
}
REPRISE_SCALAR float tanh(float x) {
  return ::tanhf(x);
}
REPRISE_SCALAR float exp(float x) {
  return ::expf(x);
}
REPRISE_SCALAR float expm1(float x) {
  return ::expm1f(x);
}
REPRISE_SCALAR float log(float x) {
  return ::logf(x);
}
REPRISE_SCALAR float sqrt(float x) {
  return ::sqrtf(x);
}
REPRISE_SCALAR float rsqrt(float x) {
#ifdef __CUDACC_RTC__
  return ::rsqrtf(x);
#else
  return 1.0f / ::sqrtf(x);
#endif
}
REPRISE_SCALAR float log1p(float x) {
  return ::log1pf(x);
}
REPRISE_SCALAR float pow(float a, float b) {
  return ::powf(a, b);
}
REPRISE_SCALAR float sin(float x) {
  return ::sinf(x);
}
REPRISE_SCALAR float cos(float x) {
  return ::cosf(x);
}
REPRISE_SCALAR float erf(float x) {
  return ::erff(x);
}
REPRISE_SCALAR float abs(float x) {
  return ::fabsf(x);
}
REPRISE_SCALAR float sign(float x) {
  return (x > 0.0f ? 1.0f : 0.0f) - (x < 0.0f ? 1.0f : 0.0f);
}
REPRISE_SCALAR float floor(float x) {
  return ::floorf(x);
}
REPRISE_SCALAR float ceil(float x) {
  return ::ceilf(x);
}
REPRISE_SCALAR float round(float x) {
  return ::rintf(x);
}

// `fmodf` is exact, where the floor of a rounded quotient may be one too large.
REPRISE_SCALAR float remainder(float a, float b) {
  const float rest = ::fmodf(a, b);
  return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}
REPRISE_SCALAR float floor_divide(float a, float b) {
  if (b == 0.0f) return a / b;
  const float rest = ::fmodf(a, b);
  const float truncated = ::rintf((a - rest) / b);
  return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? truncated - 1.0f : truncated;
}

// NaN wins, where `fmaxf` and `fminf` would drop it.
REPRISE_SCALAR float maximum(float a, float b) {
  return a > b || a != a ? a : b;
}
REPRISE_SCALAR float minimum(float a, float b) {
  return a < b || a != a ? a : b;
}

/// e^x for the activations below, whose speed would else be that of `expf` and not of the memory.
/// The relative error is below 1e-5, and results near the ends of the range become 0 or infinity.
REPRISE_SCALAR float quick_exp(float x) {
#ifdef __CUDACC_RTC__
  return __expf(x);
#else
  // x = n ln 2 + r. The addition rounds n to a whole number, and leaves it in the lowest bits.
  const float shifted = x * std::numbers::log2e_v<float> + 0x1.8p23f;
  const float n = shifted - 0x1.8p23f;
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, so that one product is exact.
  const float r = (x - n * 0x1.62e4p-1f) - n * 0x1.7f7d1cp-20f;
  const float tail = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
  const float series = 1.0f + r * (1.0f + r * (0.5f + r * tail));
  const auto power = std::bit_cast<float>((std::bit_cast<unsigned>(shifted) + 127U) << 23U);
  const float result = x < -87.0f ? 0.0f : series * power;
  return x > 88.0f ? HUGE_VALF : result;
#endif
}
REPRISE_SCALAR float quick_sigmoid(float x) {
#ifdef __CUDACC_RTC__
  return __fdividef(1.0f, 1.0f + quick_exp(-x));
#else
  return 1.0f / (1.0f + quick_exp(-x));
#endif
}

REPRISE_SCALAR float silu(float x) {
  return x * quick_sigmoid(x);
}
REPRISE_SCALAR float silu_slope(float x) {
  const float gate = quick_sigmoid(x);
  return gate * (1.0f + x * (1.0f - gate));
}

REPRISE_SCALAR float normal_distribution(float x) {
  constexpr float kRootOfHalf = 0.70710678f;
  return 0.5f + 0.5f * ::erff(x * kRootOfHalf);
}
REPRISE_SCALAR float gelu(float x) {
  return x * normal_distribution(x);
}
REPRISE_SCALAR float gelu_slope(float x) {
  constexpr float kPeakDensity = 0.39894228f;
  return normal_distribution(x) + x * kPeakDensity * quick_exp(-0.5f * x * x);
}

// (1 + tanh u) / 2 is the sigmoid of 2u, and here 2u = sqrt(8 / pi) (x + 0.044715 x^3).
constexpr float kGeluLinear = 1.59576912f;
constexpr float kGeluCubic = 0.044715f * kGeluLinear;

REPRISE_SCALAR float gelu_tanh(float x) {
  return x * quick_sigmoid(x * (kGeluLinear + kGeluCubic * (x * x)));
}
REPRISE_SCALAR float gelu_tanh_slope(float x) {
  const float gate = quick_sigmoid(x * (kGeluLinear + kGeluCubic * (x * x)));
  return gate * (1.0f + x * (1.0f - gate) * (kGeluLinear + 3 * kGeluCubic * (x * x)));
}

// A comparison gives 1 or 0 in the domain of its operands. Anything but zero counts as true.
REPRISE_SCALAR float equal(float a, float b) {
  return a == b ? 1.0f : 0.0f;
}
REPRISE_SCALAR float not_equal(float a, float b) {
  return a != b ? 1.0f : 0.0f;
}
REPRISE_SCALAR float less(float a, float b) {
  return a < b ? 1.0f : 0.0f;
}
REPRISE_SCALAR float less_equal(float a, float b) {
  return a <= b ? 1.0f : 0.0f;
}
REPRISE_SCALAR float is_finite(float x) {
  return ::fabsf(x) <= 0x1.fffffep127f ? 1.0f : 0.0f;
}
REPRISE_SCALAR float select(float condition, float a, float b) {
  return condition != 0.0f ? a : b;
}

// Unsigned arithmetic wraps where signed overflow is undefined.
REPRISE_SCALAR Integer add_integers(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
}
REPRISE_SCALAR Integer subtract_integers(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Unsigned>(a) - static_cast<Unsigned>(b));
}
REPRISE_SCALAR Integer multiply_integers(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Unsigned>(a) * static_cast<Unsigned>(b));
}
REPRISE_SCALAR Integer clamp_integer(Integer x, Integer low, Integer high) {
  if (x < low) return low;
  return x > high ? high : x;
}
REPRISE_SCALAR Integer maximum_integers(Integer a, Integer b) {
  return a > b ? a : b;
}
REPRISE_SCALAR Integer minimum_integers(Integer a, Integer b) {
  return a < b ? a : b;
}
REPRISE_SCALAR Integer equal_integers(Integer a, Integer b) {
  return a == b ? 1 : 0;
}
REPRISE_SCALAR Integer not_equal_integers(Integer a, Integer b) {
  return a != b ? 1 : 0;
}
REPRISE_SCALAR Integer less_integers(Integer a, Integer b) {
  return a < b ? 1 : 0;
}
REPRISE_SCALAR Integer less_equal_integers(Integer a, Integer b) {
  return a <= b ? 1 : 0;
}
REPRISE_SCALAR Integer select_integers(Integer condition, Integer a, Integer b) {
  return condition != 0 ? a : b;
}

// A processor would trap on a divisor of zero, and on -1 under the lowest integer.
REPRISE_SCALAR Integer remainder_integers(Integer a, Integer b) {
  const Integer rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
REPRISE_SCALAR Integer floor_divide_integers(Integer a, Integer b) {
  if (b == 0 || b == -1) return multiply_integers(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// A negative power is truncated, so it is zero unless the base is 1 or -1.
REPRISE_SCALAR Integer pow_integers(Integer base, Integer exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Integer result = 1;
  for (auto bits = static_cast<Unsigned>(exponent); bits != 0; bits >>= 1U) {
    if ((bits & 1U) != 0) result = multiply_integers(result, base);
    base = multiply_integers(base, base);
  }
  return result;
}

REPRISE_SCALAR float truth_to_real(Integer x) {
  return x != 0 ? 1.0f : 0.0f;
}
REPRISE_SCALAR Integer truth_to_integer(float x) {
  return x != 0.0f ? 1 : 0;
}

REPRISE_SCALAR float to_real(Integer x) {
  return static_cast<float>(x);
}

/// Truncates toward zero and holds to the range. NaN fails every comparison, and becomes zero.
REPRISE_SCALAR Integer to_integer(float x) {
  constexpr Integer kLargest = 0x7fffffffffffffffLL;
  if (x >= 0x1p63f) return kLargest;
  if (x <= -0x1p63f) return -kLargest - 1;
  return x < 0x1p63f ? static_cast<Integer>(x) : 0;
}

}  // namespace reprise::ops::scalar
