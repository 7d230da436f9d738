#pragma once

#include <cstdint>

#include "reprise/device.h"
#include "reprise/tensor.h"

namespace reprise::random {

/// One place in a device's random sequence. A kernel reads `key`, an int64 tensor that holds the
/// seed and a count of earlier draws, and calls `random_bits(key[0], key[1] + offset, group)`. The
/// key never changes, so a backward op can draw the same numbers again.
struct Draw {
  Tensor key;
  std::uint64_t offset = 0;
};

/// The next draw in program order, eagerly or in the step being recorded.
[[nodiscard]] Draw next_draw(const Device& device, SourceLine where);

}  // namespace reprise::random
