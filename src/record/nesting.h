#pragma once

// A program that is called inside another's body adds its ops to that step.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "graph/ir/graph.h"
#include "reprise/tensor.h"

namespace reprise::runtime {

/// What a program shares with the steps that include it, which may outlive it.
struct ProgramLink {
  /// Counts the calls of `Program::recheck`.
  std::atomic<std::uint64_t> changes = 0;

  std::mutex mutex;
  /// What it kept in its latest call, if another program's step made that.
  std::vector<std::pair<std::shared_ptr<const std::string>, Tensor>> kept;
};

/// One call of a program while a step was recorded. The first is that of the step's own program.
struct BodyCall {
  std::shared_ptr<ProgramLink> program;
  std::optional<std::size_t> memory_budget_bytes;
  graph::BufferId first_buffer = 0;
  graph::NodeId first_node = 0;
  graph::NodeId end_node = 0;
};

/// The budget of a step: its own, and at most the largest of a program inside it, with what the
/// rest of the step holds at its peak.
[[nodiscard]] std::optional<std::size_t> joint_budget(const graph::Graph& recorded,
                                                      std::span<const BodyCall> calls);

}  // namespace reprise::runtime
