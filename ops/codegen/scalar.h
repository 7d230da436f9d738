#pragma once

// What each instruction of an expression does to one element, on both backends. NVRTC compiles this
// file too, and has no headers.

#ifdef __CUDACC_RTC__
#define REPRISE_SCALAR __device__ inline
#else
#include <bit>
#include <cmath>
#include <numbers>

#include "base/element.h"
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

// The host's library has these two for one number at a time, or else with other bits in a vector
// than in its remainder. Both are within 2 units of the last place.
REPRISE_SCALAR float exp(float x) {
#ifdef __CUDACC_RTC__
  return ::expf(x);
#else
  x = x < -104.0f ? -104.0f : x;
  x = x > 89.0f ? 89.0f : x;
  // x = n ln 2 + r. The addition rounds n to a whole number, and leaves it in the lowest bits.
  const float shifted = x * std::numbers::log2e_v<float> + 0x1.8p23f;
  const float n = shifted - 0x1.8p23f;
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, so that one product is exact.
  const float r = (x - n * 0x1.62e4p-1f) - n * 0x1.7f7d1cp-20f;
  const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
  const float series = 1.0f + (r + r * r * (0.5f + r * (1.0f / 6 + r * tail)));
  // 2^n in two factors, each of which is a normal number.
  const unsigned exponents = (std::bit_cast<unsigned>(shifted) + 254U) & 0x1ffU;
  return series * std::bit_cast<float>((exponents / 2) << 23U) *
         std::bit_cast<float>((exponents - exponents / 2) << 23U);
#endif
}
REPRISE_SCALAR float tanh(float x) {
#ifdef __CUDACC_RTC__
  return ::tanhf(x);
#else
  const float size = ::fabsf(x);
  const float s = x * x;
  const float tail = 62.0f / 2835 - s * (1382.0f / 155925 - s * (21844.0f / 6081075 - s * 0.0013f));
  const float series =
      size - size * s * (1.0f / 3 - s * (2.0f / 15 - s * (17.0f / 315 - s * tail)));
  return ::copysignf(size < 0.55f ? series : 1.0f - 2.0f / (exp(2 * size) + 1.0f), x);
#endif
}
REPRISE_SCALAR float sigmoid(float x) {
  return 1.0f / (1.0f + exp(-x));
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
/// A GPU's relative error is below 1e-5, and results near the ends of the range become 0 or
/// infinity.
REPRISE_SCALAR float quick_exp(float x) {
#ifdef __CUDACC_RTC__
  float power = x * 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
#else
  return exp(x);
#endif
}
REPRISE_SCALAR float quick_sigmoid(float x) {
#ifdef __CUDACC_RTC__
  float result = 1.0f + quick_exp(-x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(result));
  return result;
#else
  return 1.0f / (1.0f + quick_exp(-x));
#endif
}

/// Within one function, so it rounds alike in every kernel.
REPRISE_SCALAR float multiply_add(float a, float b, float c) {
#ifdef __CUDACC_RTC__
  return ::fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

REPRISE_SCALAR float silu(float x) {
  return x * quick_sigmoid(x);
}
REPRISE_SCALAR float silu_slope(float x) {
  const float gate = quick_sigmoid(x);
  return gate * multiply_add(x, 1.0f - gate, 1.0f);
}

REPRISE_SCALAR float normal_distribution(float x) {
#ifdef __CUDACC_RTC__
  // A third of the instructions of `erff`, which would keep GELU from the memory's speed. The tail
  // is 2 to the power of a minimax polynomial that falls all the way, and is within 2e-7.
  const float size = ::fabsf(x);
  float power = ::fmaf(-2.33320839e-6f, size, 3.37187521e-5f);
  power = ::fmaf(power, size, -1.61211748e-4f);
  power = ::fmaf(power, size, -1.9188087e-4f);
  power = ::fmaf(power, size, 7.12706801e-3f);
  power = ::fmaf(power, size, -5.25337309e-2f);
  power = ::fmaf(power, size, -0.459198236f);
  power = ::fmaf(power, size, -1.151106f);
  float tail = ::fmaf(power, size, -1.0f);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
  return x < 0.0f ? tail : 1.0f - tail;
#else
  constexpr float kRootOfHalf = 0.70710678f;
  return 0.5f + 0.5f * ::erff(x * kRootOfHalf);
#endif
}
REPRISE_SCALAR float gelu(float x) {
  return x * normal_distribution(x);
}
REPRISE_SCALAR float gelu_slope(float x) {
  constexpr float kPeakDensity = 0.39894228f;
  return multiply_add(x * kPeakDensity, quick_exp(-0.5f * x * x), normal_distribution(x));
}

// (1 + tanh u) / 2 is the sigmoid of 2u, and here 2u = sqrt(8 / pi) (x + 0.044715 x^3).
constexpr float kGeluLinear = 1.59576912f;
constexpr float kGeluCubic = 0.044715f * kGeluLinear;

REPRISE_SCALAR float gelu_tanh(float x) {
  return x * quick_sigmoid(x * multiply_add(kGeluCubic, x * x, kGeluLinear));
}
REPRISE_SCALAR float gelu_tanh_slope(float x) {
  const float gate = quick_sigmoid(x * multiply_add(kGeluCubic, x * x, kGeluLinear));
  return gate *
         multiply_add(x * (1.0f - gate), multiply_add(3 * kGeluCubic, x * x, kGeluLinear), 1.0f);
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

// What a store and a load would make of a value, for a fused kernel that does neither.
REPRISE_SCALAR float round_to_bfloat16(float x) {
#ifdef __CUDACC_RTC__
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
  return __uint_as_float(bits);
#else
  return to_float(from_float<BFloat16>(x));
#endif
}
REPRISE_SCALAR float round_to_float16(float x) {
#ifdef __CUDACC_RTC__
  asm("{ .reg .b16 half; cvt.rn.f16.f32 half, %0; cvt.f32.f16 %0, half; }" : "+f"(x));
  return x;
#else
  return to_float(from_float<Float16>(x));
#endif
}
REPRISE_SCALAR Integer wrap_to_int32(Integer x) {
  return static_cast<int>(x);
}
REPRISE_SCALAR Integer wrap_to_uint8(Integer x) {
  return static_cast<unsigned char>(x);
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
