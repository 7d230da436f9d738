#include <array>
#include <cstddef>

#include "backends/cuda/captured_nodes.h"
#include "backends/cuda/check.h"
#include "backends/cuda/graph_fills.h"

namespace reprise::cuda {
namespace {

constexpr unsigned kThreads = 256;
constexpr std::size_t kMostBytes = std::size_t{1} << 16U;

__global__ void fill(unsigned char* first, unsigned bytes, unsigned value, unsigned element_bytes) {
  const unsigned byte = blockIdx.x * kThreads + threadIdx.x;
  if (byte < bytes) first[byte] = static_cast<unsigned char>(value >> (byte % element_bytes * 8));
}

}  // namespace

cudaGraphNode_t as_kernel_if_small_fill(cudaGraph_t graph, cudaGraphNode_t node) {
  cudaMemsetParams old{};
  check(cudaGraphMemsetNodeGetParams(node, &old), "cudaGraphMemsetNodeGetParams");
  if (old.height != 1 || old.width == 0 || old.width * old.elementSize > kMostBytes) return node;
  auto bytes = static_cast<unsigned>(old.width * old.elementSize);
  std::array<void*, 4> arguments{&old.dst, &bytes, &old.value, &old.elementSize};
  const cudaKernelNodeParams launch{.func = reinterpret_cast<void*>(fill),
                                    .gridDim = (bytes + kThreads - 1) / kThreads,
                                    .blockDim = kThreads,
                                    .kernelParams = arguments.data()};
  const Nodes before = dependencies(node);
  cudaGraphNode_t kernel = nullptr;
  check(cudaGraphAddKernelNode(&kernel, graph, before.data(), before.size(), &launch),
        "cudaGraphAddKernelNode");
  for (cudaGraphNode_t later : dependents(node)) {
    check(cudaGraphAddDependencies(graph, &kernel, &later, nullptr, 1), "cudaGraphAddDependencies");
  }
  check(cudaGraphDestroyNode(node), "cudaGraphDestroyNode");
  return kernel;
}

}  // namespace reprise::cuda
