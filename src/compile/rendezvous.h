#pragma once

// How the ranks of a job meet before each step, without the runtime knowing any collective.

#include <cstdint>
#include <functional>
#include <string>

#include "tensor/op.h"

namespace reprise::runtime {

/// What the runs of one step do with the other ranks. Both are empty if no node communicates.
struct Rendezvous {
  /// Waits for the other ranks, and throws unless they are about to run the same step. `id` stands
  /// for this rank's addresses and probe, and is given a new value if it is zero. The result stands
  /// for those of all ranks, and each result needs a replay of its own: NCCL wants the graphs that
  /// run together to have been captured together.
  std::function<std::uint64_t(std::uint64_t& id)> attend;
  /// Called once the whole step is enqueued.
  std::function<void()> note_launch;
};

/// What ranks compare of a step, beside its collectives.
struct Outline {
  std::string inputs;
  /// A line for each op of the backward and update phases, as it was recorded. The forward phase
  /// may differ, as when one rank keeps a metric, and so may an update of each rank's own shard.
  std::string ops;
};

/// An op that other processes take part in.
class CollectiveOp : public Op {
 public:
  [[nodiscard]] bool communicates() const final { return true; }
  [[nodiscard]] bool repeatable() const final { return false; }

  /// Whether it leaves each rank with other elements to work on.
  [[nodiscard]] virtual bool makes_shards() const = 0;

  /// Asked of the first collective of `planned`, for the whole step.
  [[nodiscard]] virtual Rendezvous rendezvous(const graph::Graph& planned,
                                              Outline outline) const = 0;
};

}  // namespace reprise::runtime
