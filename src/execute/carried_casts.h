#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "execute/executor.h"

namespace reprise::runtime {

/// A step's updates leave 16-bit copies of the weights for the next step. This casts the weights
/// anew before a step if anything else has written one since, or may have.
class CarriedCasts {
 public:
  /// `device` and `step` outlive it.
  CarriedCasts(const Device& device, const PreparedStep& step) : device_(&device), step_(&step) {}

  /// Gives the copies their memory, and enqueues any casts. It changes no tensor.
  void before_step(backend::Stream& stream);

  /// Once the whole step is enqueued.
  void after_step();

 private:
  const Device* device_;
  const PreparedStep* step_;
  std::optional<Executor> casts_;
  std::vector<std::uint64_t> versions_;  // Of the weights, before the step.
};

}  // namespace reprise::runtime
