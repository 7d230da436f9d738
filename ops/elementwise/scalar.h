#pragma once

// What each instruction of an expression does to one element, on both backends. NVRTC compiles this
// file too, and has no headers.

#ifdef __CUDACC_RTC__
#define REPRISE_SCALAR __device__ inline
#else
#include <cmath>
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

REPRISE_SCALAR float less_equal(float a, float b) {
  return a <= b ? 1.0f : 0.0f;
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
