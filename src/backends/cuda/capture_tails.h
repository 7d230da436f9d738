#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

#include "backends/cuda/check.h"

namespace reprise::cuda {

/// The graph nodes that the next work on `stream`, which is capturing, would follow.
[[nodiscard]] inline std::vector<cudaGraphNode_t> capture_tails(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* tails = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &tails, &edges, &count),
        "cudaStreamGetCaptureInfo");
  return {tails, tails + count};
}

}  // namespace reprise::cuda
