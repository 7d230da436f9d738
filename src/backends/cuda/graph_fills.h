#pragma once

#include <cuda_runtime_api.h>

namespace reprise::cuda {

/// If `node` fills a little memory, puts a kernel that does so in its place, and returns that.
/// Libraries clear a counter before many kernels, and each change between a fill and a kernel
/// holds a graph up for microseconds.
[[nodiscard]] cudaGraphNode_t as_kernel_if_small_fill(cudaGraph_t graph, cudaGraphNode_t node);

}  // namespace reprise::cuda
