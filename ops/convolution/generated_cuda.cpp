#include "ops/codegen/jit.h"
#include "ops/convolution/generated.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {

Kernel GeneratedConvolution::kernel(const Device& device, const ConvolutionProblem& problem) const {
  const bool of_filter = problem.op.computed == Role::filter;
  auto convolve = [op = problem.op, compiled = CompiledKernel(device, source, "reprise_convolve"),
                   grid = dim3(blocks, chunks), threads = threads, geometry = geometry,
                   of_filter](const Launch& launch) {
    Geometry own = geometry;
    const void* image = op.address(Role::image, launch);
    const void* filter = of_filter ? launch.workspace : op.address(Role::filter, launch);
    const void* result = op.address(Role::result, launch);
    const void* statistics = launch.workspace;
    std::array<void*, 5> arguments{&own, static_cast<void*>(&image), static_cast<void*>(&filter),
                                   static_cast<void*>(&result), static_cast<void*>(&statistics)};
    compiled.launch(launch, grid, {threads}, arguments);
  };
  if (!of_filter) return {.launch = std::move(convolve), .workspace_bytes = workspace_bytes};

  constexpr int kWarp = 32;
  const auto weights =
      static_cast<std::int64_t>(problem.bytes(Role::filter) / size_bytes(problem.dtype));
  const auto both = [convolve, compiled = CompiledKernel(device, source, "reprise_finish_filter"),
                     grid = static_cast<unsigned>(divide_up(weights, kWarp)),
                     parts = geometry.parts](const Launch& launch) {
    convolve(launch);
    const void* partials = launch.workspace;
    int count = parts;
    const void* filter = launch.outputs[0];
    std::array<void*, 3> arguments{static_cast<void*>(&partials), &count,
                                   static_cast<void*>(&filter)};
    compiled.launch(launch, grid, {threads_to_add(parts)}, arguments);
  };
  return {.launch = both, .workspace_bytes = workspace_bytes};
}

}  // namespace reprise::ops
