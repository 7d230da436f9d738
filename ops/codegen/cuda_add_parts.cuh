// The second launch of a table whose column sums have several parts.

#include "ops/codegen/cuda_table.cuh"

/// A block adds up the parts of `kWarp` columns, of the sum `blockIdx.y` in the slab `blockIdx.z`.
extern "C" __global__ __launch_bounds__(kWarp* kWarp) void reprise_add_parts(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants /*constants*/, const __grid_constant__ Parts parts) {
  await_predecessors();
  if constexpr (kSums > 0) {
    const Word columns = geometry.sizes[kRank - 1];
    const Word column = Word{blockIdx.x} * kWarp + threadIdx.x % kWarp;
    const float* const first =
        parts.partials + (blockIdx.z * parts.parts * kSums + blockIdx.y) * columns + column;
    const float total =
        add_parts(first, column < columns ? parts.parts : 0, kSums * columns, merge_of(blockIdx.y));
    if (threadIdx.x < kWarp && column < columns) {
      store_sum(addresses, geometry, blockIdx.y, blockIdx.z, static_cast<Index>(column), total);
    }
  }
}
