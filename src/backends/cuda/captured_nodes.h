#pragma once

#include <cuda_runtime_api.h>

#include <set>
#include <vector>

namespace reprise::cuda {

using Nodes = std::vector<cudaGraphNode_t>;

/// The graph nodes that the next work on `stream`, which is capturing, would follow.
[[nodiscard]] Nodes capture_tails(cudaStream_t stream);

[[nodiscard]] Nodes dependencies(cudaGraphNode_t node);
[[nodiscard]] Nodes dependents(cudaGraphNode_t node);

/// Those of `tails` and their ancestors that are not `known`, which they then join. The search ends
/// at a known one.
[[nodiscard]] Nodes new_nodes(Nodes tails, std::set<cudaGraphNode_t>& known);

}  // namespace reprise::cuda
