#pragma once

#include <cstdint>

#include "ops/elementwise/scalar.h"
#include "ops/kernel/wide_vectors.h"
#include "ops/rows/normalizer.h"

namespace reprise::ops {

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
    const auto power = [=](std::int64_t i) { return scalar::exp(logit(i) - largest); };
    result = {.largest = largest, .sum = static_cast<float>(sum_in_lanes(count, power))};
  });
  return result;
}

}  // namespace reprise::ops
