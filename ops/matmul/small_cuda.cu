// small_tile.cuh for a matmul with no more than a bias and a relu.

#include <type_traits>

#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/index_map.h"
#include "ops/matmul/small.h"
#include "ops/matmul/small_tile.cuh"

namespace reprise::ops {
namespace {

using small_tile::kTile;
using small_tile::Packing;

template <Packing kLeft, Packing kRight>
__global__ void __launch_bounds__(small_tile::kThreads, 2)
    multiply_tile(const __grid_constant__ small_tile::Job<1> job, float* result, bool relu) {
  const auto column_at = [](int place) { return static_cast<int>(blockIdx.x) * kTile + place; };
  small_tile::multiply<kLeft, kRight>(job.terms, column_at, [&](small_tile::Cell cell) {
    const int row = static_cast<int>(blockIdx.y) * kTile + cell.row;
    const int column = column_at(cell.place);
    const int columns = job.terms[0].right.count;
    if (row >= job.terms[0].left.count || column >= columns) return;
    float* const to = result + row * columns + column;
#pragma unroll
    for (float& sum : cell.sums.lane) {
      if (relu && sum <= 0) sum = 0;
    }
    if (columns % 4 == 0) {
      *reinterpret_cast<small_tile::Four*>(to) = cell.sums;
      return;
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (column + j < columns) to[j] = cell.sums.lane[j];
    }
  });
}

template <class Use>
auto with_packing(Packing packing, const Use& use) {
  if (packing == Packing::along_inner_axis) {
    return use(std::integral_constant<Packing, Packing::along_inner_axis>());
  }
  if (packing == Packing::across_lines) {
    return use(std::integral_constant<Packing, Packing::across_lines>());
  }
  return use(std::integral_constant<Packing, Packing::none>());
}

}  // namespace

std::vector<Kernel> small_matmul_kernels(const Matmul& op, const Device& device,
                                         const MatmulProblem& p) {
  const std::optional<SmallMatmul> small = SmallMatmul::of(device, p);
  if (!small) return {};
  auto* const kernel = with_packing(small->left_packing(), [&](auto left) {
    return with_packing(small->right_packing(), [](auto right) {
      return &multiply_tile<decltype(left)::value, decltype(right)::value>;
    });
  });
  std::vector<Kernel> kernels;
  for (const unsigned sharers :
       small->sharers(is_compiled_for_sm90(reinterpret_cast<const void*>(kernel)))) {
    const dim3 blocks(static_cast<unsigned>(divide_up(p.n, kTile)),
                      static_cast<unsigned>(divide_up(p.m, kTile)), sharers);
    kernels.push_back({.launch = [=](const Launch& launch) {
      enqueue_awaiting(launch, kernel, blocks,
                       {.threads = small_tile::kThreads, .cluster = sharers},
                       small_tile::Job<1>{{small->operands(launch)}},
                       static_cast<float*>(launch.outputs[0]), op.relu);
    }});
  }
  return kernels;
}

}  // namespace reprise::ops
