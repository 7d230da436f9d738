#include <algorithm>

#include "backends/cuda/check.h"
#include "backends/cuda/native.h"
#include "collective/cuda/keys.h"
#include "collective/ordered_key.h"

namespace reprise::collective {
namespace {

constexpr unsigned kThreads = 256;
constexpr std::size_t kMostBlocks = 4096;

template <class Visit>
__device__ void for_each_index(std::size_t count, const Visit& visit) {
  const std::size_t step = gridDim.x * kThreads;
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += step) visit(i);
}

template <class T>
__global__ void values_to_keys(const T* values, std::int32_t* keys, std::size_t count,
                               Combination how) {
  for_each_index(count, [&](std::size_t i) { keys[i] = key_of(to_float(values[i]), how); });
}

template <class T>
__global__ void keys_to_values(const std::int32_t* keys, T* values, std::size_t count,
                               Combination how) {
  for_each_index(count, [&](std::size_t i) { values[i] = from_float<T>(value_of(keys[i], how)); });
}

cudaLaunchConfig_t covering(std::size_t count, backend::Stream& stream) {
  const std::size_t blocks = std::min((count + kThreads - 1) / kThreads, kMostBlocks);
  return {.gridDim = static_cast<unsigned>(blocks),
          .blockDim = kThreads,
          .stream = cuda::native(stream)};
}

}  // namespace

void write_keys(backend::Stream& stream, const Pattern& pattern, const void* values,
                std::int32_t* keys, std::size_t count) {
  const cudaLaunchConfig_t config = covering(count, stream);
  with_floating_type(pattern.dtype, [&]<class T>(T /*element*/) {
    cuda::check(cudaLaunchKernelEx(&config, values_to_keys<T>, static_cast<const T*>(values), keys,
                                   count, pattern.combination),
                "launching the kernel before a max or min");
  });
}

void read_keys(backend::Stream& stream, const Pattern& pattern, const std::int32_t* keys,
               void* values, std::size_t count) {
  const cudaLaunchConfig_t config = covering(count, stream);
  with_floating_type(pattern.dtype, [&]<class T>(T /*element*/) {
    cuda::check(cudaLaunchKernelEx(&config, keys_to_values<T>, keys, static_cast<T*>(values), count,
                                   pattern.combination),
                "launching the kernel after a max or min");
  });
}

}  // namespace reprise::collective
