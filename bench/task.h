#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "reprise/reprise.h"

namespace bench {

/// A workload's training step, with random inputs that are already on the device.
struct Task {
  reprise::Program step;
  reprise::Tensor inputs;
  reprise::Tensor labels;
};

struct TaskOptions {
  bool mixed_precision = true;  ///< Without it, every workload runs in float32.
  /// Sizes other than the workload's own. The length is of a text, or of an image's sides.
  std::optional<std::int64_t> batch;
  std::optional<std::int64_t> length;
  reprise::ProgramOptions program;
  std::function<void()> addition;  ///< Issues further ops at the end of the step.
};

[[nodiscard]] Task make_task(const std::string& workload, const reprise::Device& device,
                             TaskOptions options);

using Seconds = std::chrono::duration<double>;

/// Runs `steps` steps, from an idle device to an idle device.
Seconds mean_step_time(Task& task, std::int64_t steps);

/// Profiles steps for about `duration`, and at least ten in each view on a GPU. There each is
/// queued behind untimed ones, as in a training loop whose host is ahead of the device.
[[nodiscard]] reprise::Profile profile_steps(Task& task, Seconds duration, bool kernels);

}  // namespace bench
