#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/log.h"
#include "cuda/check.h"
#include "cuda/native.h"
#include "cuda/owned.h"
#include "ops/elementwise/cuda_source.h"
#include "ops/elementwise/elementwise.h"
#include "ops/kernel/cache.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr unsigned kThreads = 256;

struct LoadedKernel {
  std::vector<char> image;  ///< A library that is loaded lazily may read it later.
  cuda::Owned<cudaLibrary_t, cudaLibraryUnload> library;
  cudaKernel_t kernel = nullptr;
};

LoadedKernel load(const Device& device, const std::string& source) {
  VLOG(kLogAlgorithms) << "compiling an elementwise kernel:\n" << source;
  const DeviceProperties& gpu = device.properties();
  LoadedKernel loaded{.image = compile_kernel(source, gpu.compute_major * 10 + gpu.compute_minor)};
  cudaLibrary_t library = nullptr;
  cuda::check(
      cudaLibraryLoadData(&library, loaded.image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "cudaLibraryLoadData");
  loaded.library.reset(library);
  cuda::check(cudaLibraryGetKernel(&loaded.kernel, library, kGeneratedKernelName),
              "cudaLibraryGetKernel");
  // This puts the code on the GPU now, and not in the first launch, which may be captured.
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, loaded.kernel), "cudaFuncGetAttributes");
  return loaded;
}

// The words of the template's `Geometry`.
std::vector<std::int64_t> geometry_of(std::span<const Walk> walks) {
  const Walk& any = walks.front();
  std::vector<std::int64_t> words{any.count};
  std::copy_n(any.sizes.begin(), any.rank, std::back_inserter(words));
  for (const std::int64_t size : std::span(any.sizes).first(any.rank)) {
    const Reciprocal reciprocal = reciprocal_of(size);
    words.insert(words.end(), {reciprocal.factor, reciprocal.shift});
  }
  for (const Walk& walk : walks) {
    std::copy_n(walk.strides.begin(), walk.rank, std::back_inserter(words));
  }
  return words;
}

unsigned count_blocks(std::int64_t elements, int width) {
  const std::int64_t blocks = divide_up(elements / width + elements % width, kThreads);
  if (blocks > std::numeric_limits<int>::max()) {
    throw InvalidArgument(fmt::format("{} elements are too many for one CUDA grid", elements));
  }
  return static_cast<unsigned>(blocks);
}

}  // namespace

Kernel Elementwise::cuda(const Device& device, const Signature& signature) const {
  const std::vector<Walk> operands = walks(signature);
  const GeneratedKernel generated = generate_kernel(expression, operands, signature.aligned);
  // None is ever dropped: it may be running, and new shapes and numbers make no new sources.
  const auto loaded = Cache<std::string, LoadedKernel>::of(device).get(
      generated.source, std::numeric_limits<std::size_t>::max(),
      [&] { return load(device, generated.source); });
  const unsigned blocks = count_blocks(operands.front().count, generated.width);
  std::vector<Constant> constants = expression.constants;
  if (constants.empty()) constants.emplace_back();

  return {.launch = [loaded, blocks, geometry = geometry_of(operands),
                     constants = std::move(constants)](const Launch& launch) mutable {
    std::array<void*, kMaxOperands> addresses{};
    std::ranges::copy(launch.outputs, std::ranges::copy(launch.inputs, addresses.begin()).out);
    std::array<void*, 3> arguments{static_cast<void*>(addresses.data()), geometry.data(),
                                   constants.data()};
    cuda::check(cudaLaunchKernel(loaded->kernel, dim3(blocks), dim3(kThreads), arguments.data(), 0,
                                 cuda::native(launch.stream)),
                "cudaLaunchKernel");
  }};
}

}  // namespace reprise::ops
