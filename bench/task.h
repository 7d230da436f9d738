#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "reprise/reprise.h"

namespace bench {

/// A workload's training step, with random inputs that are already on the device.
struct Task {
  reprise::Program step;
  reprise::Tensor inputs;
  reprise::Tensor labels;
};

/// How a step departs from the plain one.
struct Variation {
  bool serial = false;             ///< See `ProgramOptions`.
  std::function<void()> addition;  ///< Issues further ops at the end of the step.
};

/// Without `mixed_precision`, every workload runs in float32.
[[nodiscard]] Task make_task(const std::string& workload, const reprise::Device& device,
                             bool mixed_precision, const Variation& variation = {});

using Seconds = std::chrono::duration<double>;

/// Runs `steps` steps, from an idle device to an idle device.
Seconds mean_step_time(Task& task, std::int64_t steps);

/// Profiles steps for about `duration`, and at least ten in each view on a GPU. There each is
/// queued behind untimed ones, as in a training loop whose host is ahead of the device.
[[nodiscard]] reprise::Profile profile_steps(Task& task, Seconds duration, bool kernels);

}  // namespace bench
