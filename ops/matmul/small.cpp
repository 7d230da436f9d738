#include "ops/matmul/small.h"

#include <algorithm>

#include "device/device_state.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {
namespace {

using small_tile::Lines;
using small_tile::Packing;

// Beyond these the library always wins, and within them every offset fits an int.
constexpr std::int64_t kMostBlocks = 1024;
constexpr std::int64_t kLongestInner = 8192;
constexpr std::int64_t kLongestLeading = 32768;
constexpr unsigned kLargestCluster = 8;

std::int64_t count_tiles(const MatmulProblem& p) {
  return divide_up(p.m, small_tile::kTile) * divide_up(p.n, small_tile::kTile);
}

Lines lines_of(const void* data, std::int64_t count, std::int64_t leading, bool along_inner_axis) {
  return {.data = static_cast<const float*>(data),
          .count = static_cast<int>(count),
          .line_stride = along_inner_axis ? static_cast<int>(leading) : 1,
          .inner_stride = along_inner_axis ? 1 : static_cast<int>(leading)};
}

Packing packing_of(const Lines& lines, std::int64_t inner) {
  if (lines.inner_stride == 1 && lines.line_stride % 4 == 0 && inner % 4 == 0) {
    return Packing::along_inner_axis;
  }
  if (lines.line_stride == 1 && lines.inner_stride % 4 == 0 && lines.count % 4 == 0) {
    return Packing::across_lines;
  }
  return Packing::none;
}

}  // namespace

std::optional<SmallMatmul> SmallMatmul::of(const Device& device, const MatmulProblem& p) {
  if (p.dtype != DType::float32 || !device.impl().tf32() || p.batch != 1 || !p.aligned ||
      count_tiles(p) > kMostBlocks || p.k > kLongestInner ||
      std::max(p.a.leading, p.b.leading) > kLongestLeading) {
    return std::nullopt;
  }
  return SmallMatmul{p};
}

Packing SmallMatmul::left_packing() const {
  return packing_of(lines_of(nullptr, problem.m, problem.a.leading, !problem.a.by_columns),
                    problem.k);
}

Packing SmallMatmul::right_packing() const {
  return packing_of(lines_of(nullptr, problem.n, problem.b.leading, problem.b.by_columns),
                    problem.k);
}

std::vector<unsigned> SmallMatmul::sharers(bool has_clusters) const {
  std::vector counts{1U};
  while (has_clusters && counts.back() < kLargestCluster &&
         count_tiles(problem) * 2 * counts.back() <= kMostBlocks &&
         std::int64_t{counts.back()} * small_tile::kWarps * small_tile::kStretch < problem.k) {
    counts.push_back(2 * counts.back());
  }
  return counts;
}

small_tile::Operands SmallMatmul::operands(const Launch& launch, std::size_t first) const {
  const std::span inputs = launch.inputs.subspan(first);
  const MatmulProblem& p = problem;
  return {.left = lines_of(inputs[0], p.m, p.a.leading, !p.a.by_columns),
          .right = lines_of(inputs[1], p.n, p.b.leading, p.b.by_columns),
          .inner = static_cast<int>(p.k),
          .bias = static_cast<const float*>(p.bias ? inputs[2] : nullptr),
          .is_right_settled = (launch.settled >> (first + 1) & 1U) != 0};
}

}  // namespace reprise::ops
