// The frame of a generated kernel in which a block takes a strip of the columns in a share of the
// rows of one slab. The grid is slabs × parts × strips.

#include "ops/codegen/cuda_add_parts.cuh"

class InterleavedRows {
 public:
  __device__ InterleavedRows(const Geometry& geometry, const Parts& parts)
      : rows_(rows_of_slab(geometry)),
        row_step_(static_cast<Index>(parts.parts) * kTeams),
        part_(kWholeRows ? blockIdx.x : blockIdx.x / parts.strips),
        slab_(kSlabAxes > 0 ? part_ / parts.parts : 0),
        strip_start_(kWholeRows ? 0 : static_cast<Index>(blockIdx.x % parts.strips) * kStrip),
        first_row_(static_cast<Index>(part_ - slab_ * parts.parts) * kTeams) {}

  __device__ bool has_rows() const { return first_row_ < rows_; }
  __device__ void advance() { first_row_ += kRowRuns * row_step_; }

  __device__ bool has_row(int i) const { return turn_of_row(i) < rows_; }
  // Without sums the last rows go first, which the kernel before has just left in the L2 cache.
  __device__ Index nearest_row(int i) const {
    const Index turn = has_row(i) ? turn_of_row(i) : rows_ - 1;
    return slab_ * rows_ + (kSums == 0 ? rows_ - 1 - turn : turn);
  }

  __device__ Index strip_start() const { return strip_start_; }
  __device__ unsigned slab() const { return slab_; }
  __device__ unsigned part() const { return part_; }
  __device__ static void synchronize() { __syncthreads(); }

 private:
  __device__ static Index rows_of_slab(const Geometry& geometry) {
    Index rows = 1;
#pragma unroll
    for (int axis = kSlabAxes; axis + 1 < kRank; ++axis) {
      rows *= static_cast<Index>(geometry.sizes[axis]);
    }
    return rows;
  }

  __device__ Index turn_of_row(int i) const { return first_row_ + team() + i * row_step_; }

  Index rows_;
  Index row_step_;
  unsigned part_;
  unsigned slab_;
  Index strip_start_;
  Index first_row_;
};

using Table = TableOf<InterleavedRows>;

__device__ __forceinline__ void evaluate(Table& at, const Constants& constants);

extern "C" __global__ __launch_bounds__(kThreads, kResidentBlocks) void reprise_elementwise(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants constants, const __grid_constant__ Parts parts) {
  await_predecessors();
  Table table({geometry, parts}, addresses, geometry, parts);
  evaluate(table, constants);
}
