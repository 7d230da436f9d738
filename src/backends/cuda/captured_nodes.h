#pragma once

#include <cuda_runtime_api.h>

#include <vector>

namespace reprise::cuda {

using Nodes = std::vector<cudaGraphNode_t>;

/// The graph nodes that the next work on `stream`, which is capturing, would follow.
[[nodiscard]] Nodes capture_tails(cudaStream_t stream);

[[nodiscard]] Nodes dependencies(cudaGraphNode_t node);
[[nodiscard]] Nodes dependents(cudaGraphNode_t node);

/// Those that a capture has added while its tails went from `before` to `after`.
[[nodiscard]] Nodes nodes_between(const Nodes& before, Nodes after);

}  // namespace reprise::cuda
