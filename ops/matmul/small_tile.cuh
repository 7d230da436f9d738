#pragma once

// A matmul in one short launch. A block makes a tile of 32 × 32, and its warps share the inner
// axis: each loads its stretches of both operands from memory straight into the registers of the
// tensor cores' instruction. Where there are few tiles, the blocks of a cluster share that axis
// too.
//
// That instruction fixes which thread holds which element, but any order of the rows, of the
// columns and of the inner axis will do if it is kept to. Here thread 4g + t has rows, and columns,
// 4g to 4g + 3 at places 4t to 4t + 3 of a stretch, which is whole packs in either layout of an
// operand.
//
// NVRTC compiles this file too. Its includer defines `Pack` and `await_predecessors`.

#include "ops/matmul/small_operands.h"

namespace reprise::ops::small_tile {

constexpr int kInFlight = 2;  // Stretches of a warp.

using Four = Pack<float, 4>;

/// Four places of four lines. Beyond the operand they are zero.
template <Packing kPacking>
class Patch {
 public:
  __device__ void load(const Lines& lines, int line, int place, int inner) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own_line = line + (kAcross ? 0 : i);
      const int own_place = place + (kAcross ? i : 0);
      const float* const first =
          lines.data + own_line * lines.line_stride + own_place * lines.inner_stride;
      packs_[i] = {};
      if constexpr (kPacking == Packing::none) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (own_line < lines.count && own_place + j < inner) {
            packs_[i].lane[j] = first[j * lines.inner_stride];
          }
        }
      } else if (own_line < lines.count && own_place < inner) {
        packs_[i] = *reinterpret_cast<const Four*>(first);
      }
    }
  }

  [[nodiscard]] __device__ unsigned as_tf32(int line, int place) const {
    unsigned bits = 0;
    const float value = kAcross ? packs_[place].lane[line] : packs_[line].lane[place];
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
  }

 private:
  static constexpr bool kAcross = kPacking == Packing::across_lines;

  Four packs_[4];
};

/// A warp's stretches of the inner axis, on which the second term follows the first.
template <int kTerms>
class Stretches {
 public:
  __device__ Stretches(const Operands (&terms)[kTerms], int start)
      : terms_(terms),
        start_(start),
        first_end_((terms[0].inner + kStretch - 1) / kStretch * kStretch) {}

  [[nodiscard]] __device__ bool are_left() const {
    return start_ < (kTerms == 1 ? terms_[0].inner : first_end_ + terms_[kTerms - 1].inner);
  }
  __device__ void advance() { start_ += kInFlight * step(); }

  /// Loads this thread's part of the next ones, from four lines of one `side`.
  template <Packing kPacking>
  __device__ void load(Patch<kPacking> (&patches)[kInFlight], Lines Operands::* side,
                       int line) const {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const bool is_second = kTerms > 1 && start_ + i * step() >= first_end_;
      const int place = start_ + i * step() + 4 * static_cast<int>(threadIdx.x % 4);
      const Operands& term = terms_[is_second ? 1 : 0];
      patches[i].load(term.*side, line, place - (is_second ? first_end_ : 0), term.inner);
    }
  }

 private:
  __device__ static int step() { return static_cast<int>(gridDim.z) * kWarps * kStretch; }

  const Operands (&terms_)[kTerms];
  int start_;
  int first_end_;
};

/// `sums[i][c][j]` is of row 4g + 2i + c / 2 and column 8t + 4 (c % 2) + j.
template <class Left, class Right>
__device__ void add_products(Four (&sums)[2][4], const Left& left, const Right& right) {
#pragma unroll
  for (int place = 0; place < 4; place += 2) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[i][0].lane[j]), "+f"(sums[i][1].lane[j]), "+f"(sums[i][2].lane[j]),
              "+f"(sums[i][3].lane[j])
            : "r"(left.as_tf32(2 * i, place)), "r"(left.as_tf32(2 * i + 1, place)),
              "r"(left.as_tf32(2 * i, place + 1)), "r"(left.as_tf32(2 * i + 1, place + 1)),
              "r"(right.as_tf32(j, place)), "r"(right.as_tf32(j, place + 1)));
      }
    }
  }
}

__device__ Four add_up(const Four* first, int count, int step) {
  Four total = {};
#pragma unroll 8
  for (int term = 0; term < count; ++term) {
    const Four own = first[term * step];
    for (int j = 0; j < 4; ++j) total.lane[j] += own.lane[j];
  }
  return total;
}

/// Four neighbours in a row of a tile.
struct Cell {
  int row = 0;
  int place = 0;
  Four sums = {};
};

/// The rows of the tile that this block finishes.
__device__ inline int own_rows() {
  return kTile / static_cast<int>(gridDim.z);
}

/// Adds up the products of one or two `terms` in the tile of the rows from `kTile * blockIdx.y`,
/// and of the columns that `column_at` gives for each fourth place. Calls `finish(cell)` in one
/// thread for each cell of the block's rows.
template <Packing kLeft, Packing kRight, int kTerms, class ColumnAt, class Finish>
__device__ void multiply(const Operands (&terms)[kTerms], const ColumnAt& column_at,
                         const Finish& finish) {
  constexpr int kCellsOfRow = kTile / 4;
  const int thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarpSize;
  const int g = thread % kWarpSize / 4;
  const int t = thread % 4;
#if __CUDA_ARCH__ >= 900
  const int sharers = static_cast<int>(gridDim.z);
  // No block may write to another's memory before that one has started.
  if (sharers > 1) __cluster_barrier_arrive();
#endif

  Four sums[2][4] = {};
  Patch<kLeft> left[kInFlight];
  Patch<kRight> right[kInFlight];
  Stretches<kTerms> own(terms, (static_cast<int>(blockIdx.z) * kWarps + warp) * kStretch);
  const int row = static_cast<int>(blockIdx.y) * kTile + 4 * g;

  // Weights are on their way while the kernel before this one still runs.
  if (!terms[0].is_right_settled || !terms[kTerms - 1].is_right_settled) await_predecessors();
  own.load(right, &Operands::right, column_at(4 * g));
  await_predecessors();
  own.load(left, &Operands::left, row);

  // Asked for now, it is there when the sums are.
  Four biases[kTerms] = {};
  const int column = column_at(thread % kCellsOfRow * 4);
#pragma unroll
  for (int i = 0; i < kTerms; ++i) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (terms[i].bias == nullptr || column + j >= terms[i].right.count) continue;
      biases[i].lane[j] = terms[i].bias[column + j];
    }
  }

  while (own.are_left()) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) add_products(sums, left[i], right[i]);
    own.advance();
    if (!own.are_left()) break;
    own.load(right, &Operands::right, column_at(4 * g));
    own.load(left, &Operands::left, row);
  }

  // Every other four rows have their cells swapped in pairs, which spreads them over the banks.
  const auto slot_of = [](int row, int cell) { return row * kCellsOfRow + (cell ^ row / 4 % 2); };
  __shared__ Four of_warps[kWarps][kThreads];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    of_warps[warp][slot_of(4 * g + i / 2, 2 * t + i % 2)] = sums[i / 4][i % 4];
  }
  __syncthreads();
  Cell cell{thread / kCellsOfRow, thread % kCellsOfRow * 4};
  cell.sums = add_up(&of_warps[0][slot_of(cell.row, cell.place / 4)], kWarps, kThreads);
#if __CUDA_ARCH__ >= 900
  if (sharers > 1) {
    // The others send each block their sums of its rows.
    __shared__ Four of_blocks[kThreads];
    const int share = kThreads / sharers;
    const int rank = static_cast<int>(blockIdx.z);
    __cluster_barrier_wait();
    static_cast<Four*>(__cluster_map_shared_rank(
        of_blocks, thread / share))[rank * share + thread % share] = cell.sums;
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    if (thread >= share) return;
    cell.row += rank * own_rows();
    cell.sums = add_up(&of_blocks[thread], sharers, share);
  }
#endif
  const Four bias = add_up(biases, kTerms, 1);
#pragma unroll
  for (int j = 0; j < 4; ++j) cell.sums.lane[j] += bias.lane[j];
  finish(cell);
}

}  // namespace reprise::ops::small_tile
