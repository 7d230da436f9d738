#pragma once

// The order and extent of a backward pass. The ops that it issues are ordinary nodes.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace reprise::graph {

using ValueId = std::uint32_t;

struct TapeStep {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

/// Forward ops in program order. Each value is the output of at most one step.
struct Tape {
  std::size_t value_count = 0;
  std::vector<TapeStep> steps;
};

/// A step whose gradient rule must run.
struct PullBack {
  std::size_t step = 0;
  std::vector<bool> wanted;  ///< For each input, whether a target lies at or behind it.
};

/// The steps that lie on a path from one of `targets` to `loss`, last first. When a step's turn
/// comes, the gradients of its outputs are complete.
[[nodiscard]] std::vector<PullBack> plan_backward(const Tape& tape, ValueId loss,
                                                  std::span<const ValueId> targets);

}  // namespace reprise::graph
