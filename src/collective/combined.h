#pragma once

#include <algorithm>

#include "collective/ordered_key.h"

namespace reprise::collective {

/// Two ranks' floats as one, on the host.
[[nodiscard]] inline float combined(float a, float b, Combination how) {
  if (how == Combination::sum) return a + b;
  return value_of(std::max(key_of(a, how), key_of(b, how)), how);
}

}  // namespace reprise::collective
