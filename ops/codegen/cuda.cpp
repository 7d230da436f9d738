#include <fmt/format.h>

#include <limits>

#include "ops/codegen/cuda_source.h"
#include "ops/codegen/cuda_stage.h"
#include "ops/codegen/elementwise.h"
#include "reprise/error.h"

namespace reprise::ops {

Kernel Elementwise::cuda(const Device& device, const Signature& signature) const {
  const std::vector<IndexMap> operands = maps(signature);
  const std::int64_t count = operands.front().count;
  if (count == 0) return clearing_outputs(signature);
  const auto [source, tiling] =
      generate_kernel(expression, operands, signature.aligned, device.properties().processors);
  if (tiling.blocks > std::numeric_limits<int>::max()) {
    throw InvalidArgument(fmt::format("{} elements are too many for one CUDA grid", count));
  }
  Stage::Grid grid{.blocks = static_cast<unsigned>(tiling.blocks), .shape = {tiling.threads}};
  if (const auto* const table = std::get_if<TableTiling>(&tiling.frame)) {
    grid.parts = static_cast<unsigned>(table->parts);
    grid.strips = static_cast<unsigned>(table->strips);
    grid.leaves_partials = table->parts > 1;
  }
  const Stage stage(CompiledKernel(device, source, kGeneratedKernelName), expression, operands,
                    grid);
  return stage.with_parts_added(device, source, stage);
}

std::vector<std::string> Elementwise::sources(const Device& device,
                                              const Signature& signature) const {
  const std::vector<IndexMap> operands = maps(signature);
  if (operands.front().count == 0) return {};
  return {generate_kernel(expression, operands, signature.aligned, device.properties().processors)
              .source};
}

}  // namespace reprise::ops
