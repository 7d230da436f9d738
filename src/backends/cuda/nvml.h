#pragma once

#include "backends/clock_reading.h"

namespace reprise::cuda {

/// Loads NVML at the first call, for good. The result is empty if NVML or the GPU is not found.
[[nodiscard]] backend::ClockReader clock_reader(int gpu);

}  // namespace reprise::cuda
