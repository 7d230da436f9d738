#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "ops/codegen/cuda_source.h"
#include "ops/codegen/elementwise.h"
#include "ops/codegen/jit.h"
#include "ops/kernel/reciprocal.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr int kWarp = 32;

// The words of the template's `Geometry`.
std::vector<std::int64_t> geometry_of(std::span<const IndexMap> maps) {
  const IndexMap& any = maps.front();
  std::vector<std::int64_t> words{any.count};
  std::copy_n(any.sizes.begin(), any.rank, std::back_inserter(words));
  for (const std::int64_t size : std::span(any.sizes).first(any.rank)) {
    const Reciprocal reciprocal = Reciprocal::of(size);
    words.insert(words.end(), {reciprocal.factor, reciprocal.shift});
  }
  for (const IndexMap& map : maps) {
    std::copy_n(map.strides.begin(), map.rank, std::back_inserter(words));
  }
  return words;
}

/// The template's `Parts`.
struct Parts {
  void* partials = nullptr;
  unsigned parts = 1;
  unsigned strips = 1;
};

/// One of the launches of a node.
struct Stage {
  CompiledKernel kernel;
  dim3 blocks;
  int threads = 0;
  std::size_t input_count = 0;
  std::vector<std::int64_t> geometry;
  std::vector<Constant> constants;
  Parts parts;

  void operator()(const Launch& launch) {
    std::array<void*, kMaxOperands> addresses{};
    std::ranges::copy(launch.inputs, addresses.begin());
    std::ranges::copy(launch.outputs, std::span(addresses).subspan(input_count).begin());
    Parts own = parts;
    own.partials = launch.workspace;
    std::array<void*, 4> arguments{static_cast<void*>(addresses.data()), geometry.data(),
                                   constants.data(), &own};
    kernel.launch(launch, blocks, threads, arguments);
  }
};

Kernel with_parts_added(const Expression& expression, Stage first, CompiledKernel adding,
                        std::int64_t slabs, std::int64_t columns) {
  const auto sums = static_cast<unsigned>(expression.column_output_count());
  Stage second = first;
  second.kernel = std::move(adding);
  second.blocks =
      dim3(static_cast<unsigned>(divide_up(columns, kWarp)), sums, static_cast<unsigned>(slabs));
  second.threads = threads_to_add(first.parts.parts);
  const auto both = [first, second](const Launch& launch) mutable {
    first(launch);
    second(launch);
  };
  Kernel kernel{.launch = both,
                .workspace_bytes = slabs * columns * first.parts.parts * sums * sizeof(float)};
  if (sums == expression.outputs.size()) return kernel;
  std::vector<bool> is_sum;
  is_sum.reserve(expression.outputs.size());
  for (const Expression::Output& output : expression.outputs) {
    is_sum.push_back(output.reduces_columns());
  }
  kernel.stages = {std::move(first), std::move(second), std::move(is_sum)};
  return kernel;
}

}  // namespace

Kernel Elementwise::cuda(const Device& device, const Signature& signature) const {
  const std::vector<IndexMap> operands = maps(signature);
  const std::int64_t count = operands.front().count;
  if (count == 0) return clearing_outputs(signature);
  const auto [source, tiling] =
      generate_kernel(expression, operands, signature.aligned, device.properties().processors);
  if (tiling.blocks > std::numeric_limits<int>::max()) {
    throw InvalidArgument(fmt::format("{} elements are too many for one CUDA grid", count));
  }
  Stage stage{.kernel = CompiledKernel(device, source, kGeneratedKernelName),
              .blocks = static_cast<unsigned>(tiling.blocks),
              .threads = tiling.threads,
              .input_count = expression.inputs.size(),
              .geometry = geometry_of(operands),
              .constants = expression.constants};
  if (stage.constants.empty()) stage.constants.emplace_back();
  const auto* const table = std::get_if<TableTiling>(&tiling.frame);
  if (table == nullptr) return {.launch = std::move(stage)};
  stage.parts = {.parts = static_cast<unsigned>(table->parts),
                 .strips = static_cast<unsigned>(table->strips)};
  if (expression.column_output_count() == 0 || table->parts == 1) {
    return {.launch = std::move(stage)};
  }
  return with_parts_added(expression, std::move(stage),
                          CompiledKernel(device, source, kAddPartsKernelName), table->slabs.count,
                          operands.front().inner_size());
}

std::vector<std::string> Elementwise::sources(const Device& device,
                                              const Signature& signature) const {
  const std::vector<IndexMap> operands = maps(signature);
  if (operands.front().count == 0) return {};
  return {generate_kernel(expression, operands, signature.aligned, device.properties().processors)
              .source};
}

}  // namespace reprise::ops
