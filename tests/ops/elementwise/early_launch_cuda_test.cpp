#include <gtest/gtest.h>

#include <string>

#include "backends/cuda/owned.h"
#include "ops/codegen/compiler.h"
#include "ops/kernel/cuda_configuration.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using EarlyLaunch = OnGpu;

bool starts_early(const Device& device, int compiled_for) {
  const std::string image =
      ops::compile_kernel(R"(extern "C" __global__ void nothing() {})", compiled_for);
  cudaLibrary_t library = nullptr;
  cuda::check(cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
              "cudaLibraryLoadData");
  const cuda::Owned<cudaLibrary_t, cudaLibraryUnload> owner(library);
  cudaKernel_t kernel = nullptr;
  cuda::check(cudaLibraryGetKernel(&kernel, library, "nothing"), "cudaLibraryGetKernel");
  const ops::Configuration configuration({.stream = *device.compute_stream().impl(), .early = true},
                                         kernel, 1, {.threads = 1});
  return configuration.native()->numAttrs > 0;
}

TEST_F(EarlyLaunch, IsOnlyForCodeThatWasCompiledWithTheWait) {
  const Device device = Device::open("cuda");
  const DeviceScope scope(device.id());
  const DeviceProperties& gpu = device.properties();
  EXPECT_EQ(starts_early(device, gpu.compute_major * 10 + gpu.compute_minor),
            gpu.compute_major >= 9);
  // There is no sm_81, so this is the PTX of sm_80, which any supported GPU runs.
  EXPECT_FALSE(starts_early(device, 81));
}

}  // namespace
}  // namespace reprise::test
