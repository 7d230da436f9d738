// The frame of a small TF32 matmul with an epilogue. The generated source defines `kTerms`
// and the packings of the operands as numbers, `kLeftPacking` and `kRightPacking`.

#include "ops/epilogue/cuda_staged.cuh"
#include "ops/matmul/small_tile.cuh"

namespace small_tile = reprise::ops::small_tile;

/// The rows of its tile that a block finishes, which it has staged from the start of `staged`.
class OwnRows {
 public:
  __device__ OwnRows(const Product* staged, unsigned all_rows)
      : staged_(staged),
        first_(part() * small_tile::own_rows()),
        last_(all_rows - 1),
        end_(min(first_ + small_tile::own_rows(), all_rows)) {}

  __device__ bool has_rows() const { return first_ + row_ < end_; }
  __device__ void advance() { row_ += kTeams; }

  __device__ bool has_row(int /*i*/) const { return first_ + row_ + team() < end_; }
  __device__ Index nearest_row(int /*i*/) const { return min(first_ + row_ + team(), last_); }

  __device__ static Index strip_start() { return blockIdx.x * kStrip; }
  __device__ static unsigned slab() { return 0; }
  __device__ static unsigned part() { return blockIdx.y * gridDim.z + blockIdx.z; }
  __device__ static void synchronize() { __syncthreads(); }

  __device__ auto staged(int segment) const {
    return staged_runs<1>(staged_ + (has_row(0) ? row_ + team() : 0) * kPitch, segment);
  }
  __device__ auto first_staged_row() const { return staged_runs<1>(staged_, 0); }

 private:
  const Product* staged_;
  unsigned first_;
  unsigned last_;
  unsigned end_;
  unsigned row_ = 0;
};

using Table = TableOf<OwnRows>;

__device__ __forceinline__ void evaluate(Table& at, const Constants& constants);

extern "C" __global__ __launch_bounds__(kThreads, 2) void reprise_matmul(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants constants, const __grid_constant__ Parts parts,
    const __grid_constant__ small_tile::Job<kTerms> job) {
  using small_tile::Four;
  using small_tile::Packing;
  __shared__ Four staged[small_tile::kTile][kPitch / 4];
  small_tile::multiply<Packing{kLeftPacking}, Packing{kRightPacking}>(
      job.terms,
      [&](int place) { return static_cast<int>(column_in_product(geometry, blockIdx.x, place)); },
      [&](const small_tile::Cell& cell) {
        staged[cell.row % small_tile::own_rows()][cell.place / 4] = cell.sums;
      });
  __syncthreads();
  Table table({staged[0][0].lane, static_cast<unsigned>(job.terms[0].left.count)}, addresses,
              geometry, parts);
  evaluate(table, constants);
}
