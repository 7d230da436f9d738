#include "backends/cuda/captured_nodes.h"

#include <cstddef>

#include "backends/cuda/check.h"

namespace reprise::cuda {
namespace {

Nodes neighbours(cudaGraphNode_t node, decltype(cudaGraphNodeGetDependencies) ask,
                 const char* name) {
  std::size_t count = 0;
  check(ask(node, nullptr, nullptr, &count), name);
  if (count == 0) return {};
  Nodes nodes(count);
  std::vector<cudaGraphEdgeData> edges(count);  // Without these, a programmatic edge is an error.
  check(ask(node, nodes.data(), edges.data(), &count), name);
  return nodes;
}

}  // namespace

Nodes capture_tails(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* tails = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &tails, &edges, &count),
        "cudaStreamGetCaptureInfo");
  return {tails, tails + count};
}

Nodes dependencies(cudaGraphNode_t node) {
  return neighbours(node, cudaGraphNodeGetDependencies, "cudaGraphNodeGetDependencies");
}

Nodes dependents(cudaGraphNode_t node) {
  return neighbours(node, cudaGraphNodeGetDependentNodes, "cudaGraphNodeGetDependentNodes");
}

Nodes new_nodes(Nodes tails, std::set<cudaGraphNode_t>& known) {
  Nodes added;
  while (!tails.empty()) {
    auto* const node = tails.back();
    tails.pop_back();
    if (!known.insert(node).second) continue;
    added.push_back(node);
    for (auto* const earlier : dependencies(node)) tails.push_back(earlier);
  }
  return added;
}

}  // namespace reprise::cuda
