// What the frames of matmuls with an epilogue share. The generated source defines the element type
// `REPRISE_PRODUCT`, and `kSegments`: a tile has the same strip of so many equal ranges of the
// columns.

#include "ops/codegen/cuda_add_parts.cuh"

using Product = REPRISE_PRODUCT;

constexpr int kTileColumns = kSegments * kStrip;
/// The padding spreads neighbouring rows over the banks.
constexpr int kPitch = kTileColumns + 16 / sizeof(Product);

/// The column of the product that is at `place` in the tiles of a strip.
__device__ inline unsigned column_in_product(const Geometry& geometry, unsigned strip, int place) {
  const auto segment_columns = static_cast<unsigned>(geometry.sizes[kRank - 1]);
  return place / kStrip * segment_columns + strip * kStrip + place % kStrip;
}

/// This thread's run of a segment, in `kRows` rows of a staged tile that are `kTeams` apart.
template <int kRows>
__device__ Values<float, kRows * kWidth> staged_runs(const Product* first_row, int segment) {
  Pack<Product, kWidth> runs[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    runs[i] = *reinterpret_cast<const Pack<Product, kWidth>*>(first_row + i * kTeams * kPitch +
                                                              segment * kStrip + lane() * kWidth);
  }
  return widened(runs);
}

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class T>
__device__ void prefetch(const Addresses& addresses, const Geometry& geometry, int operand,
                         Index row, Index column) {
  prefetch(static_cast<const T*>(addresses.of[operand]) +
           Position<kRank - 1>(geometry, row).row_offset(geometry, operand) + column);
}

__device__ inline void prefetch_bits(const Addresses& addresses, const Geometry& geometry,
                                     int operand, Index row, Index column) {
  const Index number = row * static_cast<Index>(geometry.sizes[kRank - 1]) + column;
  prefetch(static_cast<const uint8*>(addresses.of[operand]) + number / 8);
}

/// Has the L2 cache fetch that place of each input that differs from row to row.
__device__ __forceinline__ void prefetch_inputs(const Addresses& addresses,
                                                const Geometry& geometry, Index row, Index column);
