// A matmul in one short launch. A block makes a tile of 32 × 32, and its warps share the inner
// axis: each loads its stretches of both operands from memory straight into the registers of the
// tensor cores' instruction. Where there are few tiles, the blocks of a cluster share that axis
// too.
//
// That instruction fixes which thread holds which element, but any order of the rows, of the
// columns and of the inner axis will do if it is kept to. Here thread 4g + t has rows, and columns,
// 4g to 4g + 3 at places 4t to 4t + 3 of a stretch, which is whole packs in either layout of an
// operand.

#include <cooperative_groups.h>

#include <cstdint>

#include "device/device_state.h"
#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/index_map.h"
#include "ops/matmul/matmul.h"

namespace reprise::ops {
namespace {

constexpr int kWarpSize = 32;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTile = 32;
constexpr int kStretch = 16;
constexpr int kStretchesInFlight = 2;
constexpr unsigned kLargestCluster = 8;

using Four = Pack<float, 4>;

/// An operand, as `count` lines along the inner axis: the left one's rows or the right one's
/// columns.
struct Lines {
  const float* data = nullptr;
  int count = 0;
  int line_stride = 0;
  int inner_stride = 0;
};

enum class Packing : std::uint8_t { along_inner_axis, across_lines, none };

struct Job {
  Lines left;
  Lines right;
  int inner = 0;
  const float* bias = nullptr;
  float* result = nullptr;
  bool relu = false;
};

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

/// `number` is 32 (4i + c) + 4g + t, in the terms of `add_products`.
__device__ void store(const Job& job, int number, Four total) {
  const int lane = number % kWarpSize;
  const int row = static_cast<int>(blockIdx.y) * kTile + lane / 4 * 4 + number / (2 * kWarpSize);
  const int column =
      static_cast<int>(blockIdx.x) * kTile + lane % 4 * 8 + number / kWarpSize % 2 * 4;
  const int columns = job.right.count;
  if (row >= job.left.count || column >= columns) return;
  float* const to = job.result + row * columns + column;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    if (job.bias != nullptr && column + j < columns) total.lane[j] += job.bias[column + j];
    if (job.relu && total.lane[j] <= 0) total.lane[j] = 0;
  }
  if (columns % 4 == 0) {
    *reinterpret_cast<Four*>(to) = total;
    return;
  }
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    if (column + j < columns) to[j] = total.lane[j];
  }
}

template <Packing kLeft, Packing kRight>
__global__ void __launch_bounds__(kThreads, 2) multiply_tile(const __grid_constant__ Job job) {
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarpSize;
  const int sharers = static_cast<int>(gridDim.z);
#if __CUDA_ARCH__ >= 900
  // No block may write to another's memory before that one has started.
  const cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
  if (sharers > 1) cluster.barrier_arrive();
#endif
  await_predecessors();

  Four sums[2][4] = {};
  const int step = sharers * kWarps * kStretch;
  for (int start = (static_cast<int>(blockIdx.z) * kWarps + thread / kWarpSize) * kStretch;
       start < job.inner; start += kStretchesInFlight * step) {
    Patch<kLeft> left[kStretchesInFlight];
    Patch<kRight> right[kStretchesInFlight];
#pragma unroll
    for (int i = 0; i < kStretchesInFlight; ++i) {
      const int place = start + i * step + lane % 4 * 4;
      left[i].load(job.left, static_cast<int>(blockIdx.y) * kTile + lane / 4 * 4, place, job.inner);
      right[i].load(job.right, static_cast<int>(blockIdx.x) * kTile + lane / 4 * 4, place,
                    job.inner);
    }
#pragma unroll
    for (int i = 0; i < kStretchesInFlight; ++i) add_products(sums, left[i], right[i]);
  }

  __shared__ Four of_warps[kWarps][kThreads];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    of_warps[thread / kWarpSize][i * kWarpSize + lane] = sums[i / 4][i % 4];
  }
  __syncthreads();
  const Four total = add_up(&of_warps[0][thread], kWarps, kThreads);
  if (sharers == 1) {
    store(job, thread, total);
    return;
  }
#if __CUDA_ARCH__ >= 900
  // Each block finishes a share of the tile, of which the others send it their sums.
  __shared__ Four of_blocks[kThreads];
  const int share = kThreads / sharers;
  const int rank = static_cast<int>(blockIdx.z);
  cluster.barrier_wait();
  cluster.map_shared_rank(of_blocks, thread / share)[rank * share + thread % share] = total;
  cluster.sync();
  if (thread < share) store(job, rank * share + thread, add_up(&of_blocks[thread], sharers, share));
#endif
}

Lines lines_of(std::int64_t count, std::int64_t leading, bool inner_axis_is_dense) {
  return {.count = static_cast<int>(count),
          .line_stride = inner_axis_is_dense ? static_cast<int>(leading) : 1,
          .inner_stride = inner_axis_is_dense ? 1 : static_cast<int>(leading)};
}

template <class Use>
auto with_packing(const Lines& lines, int inner, const Use& use) {
  if (lines.inner_stride == 1 && lines.line_stride % 4 == 0 && inner % 4 == 0) {
    return use(std::integral_constant<Packing, Packing::along_inner_axis>());
  }
  if (lines.line_stride == 1 && lines.inner_stride % 4 == 0 && lines.count % 4 == 0) {
    return use(std::integral_constant<Packing, Packing::across_lines>());
  }
  return use(std::integral_constant<Packing, Packing::none>());
}

}  // namespace

std::vector<Kernel> small_matmul_kernels(const Matmul& op, const Device& device,
                                         const MatmulProblem& p) {
  // Beyond these the library always wins, and within them every offset fits an int.
  constexpr std::int64_t kMostBlocks = 1024;
  constexpr std::int64_t kLongestInner = 8192;
  constexpr std::int64_t kLongestLeading = 32768;
  const std::int64_t tiles = divide_up(p.m, kTile) * divide_up(p.n, kTile);
  if (p.dtype != DType::float32 || !device.impl().tf32() || p.batch != 1 || !p.aligned ||
      tiles > kMostBlocks || p.k > kLongestInner ||
      std::max(p.a.leading, p.b.leading) > kLongestLeading) {
    return {};
  }
  const Job unbound{.left = lines_of(p.m, p.a.leading, !p.a.by_columns),
                    .right = lines_of(p.n, p.b.leading, p.b.by_columns),
                    .inner = static_cast<int>(p.k),
                    .relu = op.relu};
  auto* const kernel = with_packing(unbound.left, unbound.inner, [&](auto left) {
    return with_packing(unbound.right, unbound.inner, [](auto right) {
      return &multiply_tile<decltype(left)::value, decltype(right)::value>;
    });
  });
  const unsigned most_sharers =
      is_compiled_for_sm90(reinterpret_cast<const void*>(kernel)) ? kLargestCluster : 1;

  std::vector<Kernel> kernels;
  for (unsigned sharers = 1; sharers <= most_sharers; sharers *= 2) {
    if (sharers > 1 && (tiles * sharers > kMostBlocks || sharers / 2 * kWarps * kStretch >= p.k)) {
      break;
    }
    const dim3 blocks(static_cast<unsigned>(divide_up(p.n, kTile)),
                      static_cast<unsigned>(divide_up(p.m, kTile)), sharers);
    kernels.push_back({.launch = [=](const Launch& launch) {
      Job job = unbound;
      job.left.data = static_cast<const float*>(launch.inputs[0]);
      job.right.data = static_cast<const float*>(launch.inputs[1]);
      job.bias = static_cast<const float*>(p.bias ? launch.inputs[2] : nullptr);
      job.result = static_cast<float*>(launch.outputs[0]);
      enqueue_awaiting(launch, kernel, blocks, {.threads = kThreads, .cluster = sharers}, job);
    }});
  }
  return kernels;
}

}  // namespace reprise::ops
