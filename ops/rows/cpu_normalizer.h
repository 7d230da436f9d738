#pragma once

#include <cstdint>

#include "ops/codegen/scalar.h"
#include "ops/kernel/wide_vectors.h"
#include "ops/rows/normalizer.h"

namespace reprise::ops {

/// e^x of a logit less the largest, but zero in place of a subnormal number. Masks such as -100
/// make many of those, and each slows a multiplication a hundredfold, here and in the matmul that
/// follows.
[[nodiscard]] inline float softmax_term(float shifted) {
  constexpr float kLeast = -87.33f;
  const float term = scalar::exp(shifted < kLeast ? kLeast : shifted);
  return shifted < kLeast ? 0 : term;
}

/// Passes over NaN.
template <class Logit>
[[nodiscard]] float largest_of(std::int64_t count, const Logit& logit) {
  const auto larger = [](float most, float own) { return own > most ? own : most; };
  return fold_lanes(fold_in_lanes(count, Normalizer().largest, logit, larger), larger);
}

template <class T>
[[nodiscard]] Normalizer normalizer_of(const T* logits, std::int64_t count, std::int64_t stride) {
  Normalizer result;
  with_strides(stride == 1, [&](auto dense) {
    const auto logit = [=](std::int64_t i) { return to_float(logits[dense ? i : i * stride]); };
    const float largest = largest_of(count, logit);
    const auto power = [=](std::int64_t i) { return softmax_term(logit(i) - largest); };
    result = {.largest = largest, .sum = static_cast<float>(sum_in_lanes(count, power))};
  });
  return result;
}

}  // namespace reprise::ops
