#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "backends/tracer.h"
#include "reprise/profile.h"
#include "timing/sample.h"

namespace reprise::runtime {

/// For each graph node of a replay, the node of the plan that enqueued it.
using NodeOwners = std::unordered_map<std::uint32_t, graph::NodeId>;

/// The launch of one segment under a tracer.
struct TracedLaunch {
  std::uint64_t ticket = 0;
  graph::NodeId first_node = 0;
  std::shared_ptr<const NodeOwners> owners;  ///< Null for a node that is not capturable.
};

/// The kernels of the step that made `launches`, as in `Sample::kernels`. It is nothing if the
/// activities cannot be what the step captured: one has an unknown graph node or shares its graph
/// node, or nodes that ran alone are out of their order.
[[nodiscard]] std::optional<std::vector<KernelRun>> attribute(
    std::span<const backend::Activity> activities, std::span<const TracedLaunch> launches,
    View view);

}  // namespace reprise::runtime
