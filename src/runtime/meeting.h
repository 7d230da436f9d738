#pragma once

// How the ranks of a job meet before each step, without the runtime knowing any collective.

#include <cstdint>
#include <functional>
#include <string>

#include "runtime/op.h"

namespace reprise::runtime {

/// Waits for the other ranks, and throws unless they are about to run the same step. It takes the
/// stamp of the replay that this rank has for it, or zero, and returns the stamp that the replay
/// must have. If that is another, every rank builds a new one: NCCL wants the graphs that run
/// together to have been captured together.
using Meeting = std::function<std::uint64_t(std::uint64_t stamp)>;

/// What ranks compare of a step, beside its collectives.
struct Outline {
  std::string inputs;
  /// A line for each op of the backward and update phases, as it was recorded. The forward phase
  /// may differ, as when one rank keeps a metric.
  std::string ops;
};

/// An op that other processes take part in.
class CollectiveOp : public Op {
 public:
  [[nodiscard]] bool communicates() const final { return true; }
  [[nodiscard]] bool repeatable() const final { return false; }

  /// Asked of the first collective of `planned`, for the whole step.
  [[nodiscard]] virtual Meeting meeting(const graph::Graph& planned, Outline outline) const = 0;
};

}  // namespace reprise::runtime
