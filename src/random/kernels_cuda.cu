#include <algorithm>

#include "backends/cuda/check.h"
#include "backends/cuda/native.h"
#include "random/kernels.h"

namespace reprise::random {
namespace {

constexpr unsigned kBlockThreads = 256;
constexpr std::int64_t kMaxBlocks = 1 << 16;

__global__ void advance_kernel(std::uint64_t* key, std::uint64_t* position, Stride stride) {
  advance(key, position, stride);
}

template <class T>
__global__ void fill_kernel(Fill fill, const std::uint64_t* key, T* values) {
  const std::int64_t step = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t group = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
       group < fill.group_count(); group += step) {
    fill_group(fill, key, group, values);
  }
}

template <class T>
Launcher fill_launcher(const Fill& fill) {
  const std::int64_t blocks =
      std::min(kMaxBlocks, (fill.group_count() + kBlockThreads - 1) / kBlockThreads);
  return [fill, blocks](const runtime::Launch& launch) {
    const cudaLaunchConfig_t config{.gridDim = static_cast<unsigned>(blocks),
                                    .blockDim = kBlockThreads,
                                    .stream = cuda::native(launch.stream)};
    cuda::check(cudaLaunchKernelEx(&config, fill_kernel<T>, fill,
                                   static_cast<const std::uint64_t*>(launch.inputs[0]),
                                   static_cast<T*>(launch.outputs[0])),
                "launching the random fill");
  };
}

}  // namespace

Launcher advance_on_cuda(Stride stride) {
  return [stride](const runtime::Launch& launch) {
    const cudaLaunchConfig_t config{
        .gridDim = 1, .blockDim = 1, .stream = cuda::native(launch.stream)};
    cuda::check(
        cudaLaunchKernelEx(&config, advance_kernel, static_cast<std::uint64_t*>(launch.outputs[0]),
                           static_cast<std::uint64_t*>(launch.outputs[1]), stride),
        "launching the random counter");
  };
}

Launcher fill_on_cuda(const Fill& fill, DType dtype) {
  return with_floating_type(dtype, [&]<class T>(T /*element*/) { return fill_launcher<T>(fill); });
}

}  // namespace reprise::random
