#include "ops/codegen/cuda_stage.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/codegen/cuda_source.h"
#include "ops/kernel/reciprocal.h"

namespace reprise::ops {
namespace {

constexpr int kWarp = 32;

/// The template's `Parts`.
struct Parts {
  void* partials = nullptr;
  unsigned parts = 1;
  unsigned strips = 1;
};

}  // namespace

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

Stage::Stage(CompiledKernel kernel, const Expression& expression, std::span<const IndexMap> maps,
             const Grid& grid)
    : kernel_(std::move(kernel)),
      grid_(grid),
      input_count_(expression.inputs.size()),
      slabs_(Slabs::of_sums(expression, maps).count),
      columns_(maps.front().inner_size()),
      geometry_(geometry_of(maps)),
      constants_(expression.constants) {
  if (constants_.empty()) constants_.emplace_back();
  for (const Expression::Output& output : expression.outputs) {
    is_sum_.push_back(output.reduces_columns());
  }
}

void Stage::operator()(const Launch& launch, void* job) {
  std::array<void*, kMaxOperands> addresses{};
  std::ranges::copy(launch.inputs, addresses.begin());
  std::ranges::copy(launch.outputs, std::span(addresses).subspan(input_count_).begin());
  Parts parts{.partials = grid_.leaves_partials ? launch.workspace : nullptr,
              .parts = grid_.parts,
              .strips = grid_.strips};
  std::array<void*, 5> arguments{static_cast<void*>(addresses.data()), geometry_.data(),
                                 constants_.data(), &parts, job};
  kernel_.launch(launch, grid_.blocks, grid_.shape, arguments);
}

std::size_t Stage::partials_bytes() const {
  if (!grid_.leaves_partials) return 0;
  return slabs_ * columns_ * grid_.parts * std::ranges::count(is_sum_, true) * sizeof(float);
}

Kernel Stage::with_parts_added(const Device& device, const std::string& source,
                               std::function<void(const Launch&)> first) const {
  if (partials_bytes() == 0) return {.launch = std::move(first)};
  const auto sums = static_cast<unsigned>(std::ranges::count(is_sum_, true));
  Stage second = *this;
  second.kernel_ = CompiledKernel(device, source, kAddPartsKernelName);
  second.grid_.blocks =
      dim3(static_cast<unsigned>(divide_up(columns_, kWarp)), sums, static_cast<unsigned>(slabs_));
  second.grid_.shape = {threads_to_add(grid_.parts)};
  const auto both = [first, second](const Launch& launch) mutable {
    first(launch);
    second(launch);
  };
  Kernel kernel{.launch = both, .workspace_bytes = partials_bytes()};
  if (sums < is_sum_.size()) kernel.stages = {std::move(first), std::move(second), is_sum_};
  return kernel;
}

}  // namespace reprise::ops
