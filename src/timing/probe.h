#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "backends/tracer.h"
#include "timing/step_timer.h"
#include "timing/step_trace.h"

namespace reprise::runtime {

/// How many timed steps of one plan may be on their way at once. Each needs a replay of its own.
inline constexpr std::size_t kMaxProbes = 8;

/// The means to time one step at a time, which a `Sampler` lends to the step.
struct Probe {
  std::size_t number = 0;  ///< Among those of its plan, and less than `kMaxProbes`.
  std::shared_ptr<StepTimer> timer;
  backend::Tracer* tracer = nullptr;  ///< If kernels were asked for.
  bool traced = false;                ///< Whether this step is to use it.

  // What the step leaves in it.

  std::vector<TracedLaunch> launches;
  /// Whether timing held up the step's launch, so that the gap before it says nothing.
  bool delayed = false;
};

}  // namespace reprise::runtime
