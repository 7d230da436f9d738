// Some lanes of a block share a row and hold it in their registers, so it is read once. A row too
// wide for a whole block goes through them in chunks, and is read again for each pass.

#include <algorithm>
#include <bit>

#include "ops/kernel/walk.h"
#include "ops/norm/cuda_run.cuh"
#include "ops/norm/layer_norm.h"

namespace reprise::ops::norm {
namespace {

constexpr int kThreads = 256;
/// A thread holds `kRuns` runs of `kWidth` elements.
constexpr int kRuns = 4;
constexpr int kWidth = 4;
/// The gradient's blocks are all resident, since each leaves a row of sums for a second launch.
constexpr int kGradientBlocksPerProcessor = 2;
constexpr std::int64_t kMostBlocks = 1 << 20;

struct Tiling {
  std::int64_t rows;
  std::int64_t width;
  int lanes;  ///< The threads of one row. A power of two.
  bool centered;
  bool packed;

  Tiling(std::int64_t row_count, std::int64_t row_width, bool is_centered, bool aligned)
      : rows(row_count), width(row_width), centered(is_centered) {
    const auto needed = std::min<std::int64_t>(divide_up(width, kRuns * kWidth), kThreads);
    lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(needed)));
    packed = aligned && width % kWidth == 0;
  }

  [[nodiscard]] __host__ __device__ int rows_per_block() const { return kThreads / lanes; }
  [[nodiscard]] __device__ int chunk() const { return lanes * kRuns * kWidth; }
  [[nodiscard]] __device__ bool chunked() const { return width > chunk(); }

  /// Where a run of this thread lies within a chunk.
  [[nodiscard]] __device__ int column(int run) const {
    return (run * lanes + (static_cast<int>(threadIdx.x) & (lanes - 1))) * kWidth;
  }

  [[nodiscard]] unsigned blocks(std::int64_t most) const {
    return static_cast<unsigned>(std::min(divide_up(rows, rows_per_block()), most));
  }
};

/// This thread's share of a chunk, of which `left` elements exist.
template <class T, bool kPacked>
struct Share {
  using OneRun = Run<T, kWidth, kPacked>;

  OneRun runs[kRuns];

  __device__ void load(const Tiling& tiling, const T* chunk, int left) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      runs[run].load(chunk + tiling.column(run), left - tiling.column(run));
    }
  }
};

/// Calls `visit(start, left)` for each chunk of a row. Nothing is left of a row past the last.
template <class Visit>
__device__ void for_each_chunk(const Tiling& tiling, std::int64_t row, const Visit& visit) {
  std::int64_t start = 0;
#pragma unroll 1
  do {
    const std::int64_t left = row < tiling.rows ? tiling.width - start : 0;
    visit(start, left < tiling.chunk() ? static_cast<int>(left) : tiling.chunk());
    start += tiling.chunk();
  } while (start < tiling.width);
}

/// Turns each lane's sums into means over its row. The whole block must call it.
template <int kCount>
__device__ void average_over_row(const Tiling& tiling, float (&sums)[kCount]) {
  for (int distance = min(tiling.lanes, kWarpSize) / 2; distance > 0; distance /= 2) {
    for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  if (tiling.lanes > kWarpSize) {
    __shared__ float of_warps[kCount][kThreads / kWarpSize];
    const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
    const int warps = tiling.lanes / kWarpSize;
    if (threadIdx.x % kWarpSize == 0) {
      for (int k = 0; k < kCount; ++k) of_warps[k][warp] = sums[k];
    }
    __syncthreads();
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (int other = 0; other < warps; ++other) {
      for (int k = 0; k < kCount; ++k) sums[k] += of_warps[k][(warp & -warps) + other];
    }
    __syncthreads();
  }
  for (float& sum : sums) sum /= static_cast<float>(tiling.width);
}

/// One run of a weight or a bias, which is `absent` throughout if there is none.
template <bool kPacked>
class Parameter {
 public:
  __device__ Parameter(const float* values, std::int64_t column, int left, float absent)
      : present_(values != nullptr), absent_(absent) {
    run_.load(present_ ? values + column : nullptr, present_ ? left : 0);
  }

  [[nodiscard]] __device__ float operator[](int i) const { return present_ ? run_[i] : absent_; }

 private:
  Run<float, kWidth, kPacked> run_;
  bool present_;
  float absent_;
};

template <class T, bool kPacked>
__global__ __launch_bounds__(kThreads, 4) void normalize(
    Tiling tiling, float epsilon, const T* __restrict__ x, const float* __restrict__ weight,
    const float* __restrict__ bias, T* __restrict__ result, RowStatistics* statistics) {
  using OneRun = Run<T, kWidth, kPacked>;
  const int together = tiling.rows_per_block();
  for (std::int64_t first = std::int64_t{blockIdx.x} * together; first < tiling.rows;
       first += std::int64_t{gridDim.x} * together) {
    const std::int64_t row = first + threadIdx.x / tiling.lanes;
    const std::int64_t offset = row * tiling.width;
    Share<T, kPacked> xs = {};

    float mean[1] = {};
    if (tiling.centered) {
      for_each_chunk(tiling, row, [&](std::int64_t start, int left) {
        xs.load(tiling, x + offset + start, left);
#pragma unroll
        for (int i = 0; i < kRuns * kWidth; ++i) mean[0] += xs.runs[i / kWidth][i % kWidth];
      });
      average_over_row(tiling, mean);
    }

    float variance[1] = {};
    for_each_chunk(tiling, row, [&](std::int64_t start, int left) {
      if (!tiling.centered || tiling.chunked()) xs.load(tiling, x + offset + start, left);
#pragma unroll
      for (int i = 0; i < kRuns * kWidth; ++i) {
        if (!OneRun::has(i % kWidth, left - tiling.column(i / kWidth))) continue;
        const float distance = xs.runs[i / kWidth][i % kWidth] - mean[0];
        variance[0] = fmaf(distance, distance, variance[0]);
      }
    });
    average_over_row(tiling, variance);
    const float scale = 1 / sqrtf(variance[0] + epsilon);
    if (row < tiling.rows && tiling.column(0) == 0) statistics[row] = {mean[0], scale};

    for_each_chunk(tiling, row, [&](std::int64_t start, int left) {
      if (tiling.chunked()) xs.load(tiling, x + offset + start, left);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const int column = tiling.column(run);
        const Parameter<kPacked> weights(weight, start + column, left - column, 1);
        const Parameter<kPacked> biases(bias, start + column, left - column, 0);
        OneRun::store(result + offset + start + column, left - column, [&](int i) {
          return fmaf((xs.runs[run][i] - mean[0]) * scale, weights[i], biases[i]);
        });
      }
    });
  }
}

/// A thread's running sums for its columns of the weight's or the bias's gradient.
struct ColumnSums {
  float values[kRuns][kWidth] = {};

  /// For chunked rows, whose sums do not fit in registers. Each address of `chunk` belongs to one
  /// thread, and holds nothing yet if `fresh`.
  template <bool kPacked>
  __device__ void spill(const Tiling& tiling, float* chunk, int left, bool fresh) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int column = tiling.column(run);
      Run<float, kWidth, kPacked> before;
      before.load(chunk + column, fresh ? 0 : left - column);
      Run<float, kWidth, kPacked>::store(chunk + column, left - column,
                                         [&](int i) { return before[i] + values[run][i]; });
    }
  }

  /// For other rows: writes the sums of all the block's rows. The whole block must call it.
  __device__ void gather(const Tiling& tiling, float* to) const {
    __shared__ float of_rows[kThreads * kRuns * kWidth];
    float* own = of_rows + threadIdx.x / tiling.lanes * tiling.chunk();
#pragma unroll
    for (int i = 0; i < kRuns * kWidth; ++i) {
      own[tiling.column(i / kWidth) + i % kWidth] = values[i / kWidth][i % kWidth];
    }
    __syncthreads();
    const int width = static_cast<int>(tiling.width);
    for (int column = static_cast<int>(threadIdx.x); column < width; column += kThreads) {
      float total = 0;
      for (int i = column; i < kThreads * kRuns * kWidth; i += tiling.chunk()) total += of_rows[i];
      to[column] = total;
    }
    __syncthreads();
  }
};

/// `partials` is [gridDim.x, sums, width]: the terms of the weight's gradient, then the bias's.
template <class T, bool kPacked>
__global__ __launch_bounds__(kThreads, kGradientBlocksPerProcessor) void pull_back(
    Tiling tiling, const T* __restrict__ x, const T* __restrict__ gradient,
    const RowStatistics* __restrict__ statistics, const float* __restrict__ weight,
    T* __restrict__ result, float* partials, int sums) {
  const int together = tiling.rows_per_block();
  float* partial = partials + std::int64_t{blockIdx.x} * sums * tiling.width;
  ColumnSums of_weight;
  ColumnSums of_bias;
  const std::int64_t begin = std::int64_t{blockIdx.x} * together;
  for (std::int64_t first = begin; first < tiling.rows;
       first += std::int64_t{gridDim.x} * together) {
    const std::int64_t row = first + threadIdx.x / tiling.lanes;
    const std::int64_t offset = row * tiling.width;
    const RowStatistics own = row < tiling.rows ? statistics[row] : RowStatistics{};
    Share<T, kPacked> xs;
    Share<T, kPacked> gradients;
    const auto load = [&](std::int64_t start, int left) {
      xs.load(tiling, x + offset + start, left);
      gradients.load(tiling, gradient + offset + start, left);
    };
    const auto normalized = [&](int run, int i) {
      return __fmul_rn(xs.runs[run][i] - own.mean, own.scale);
    };

    float means[2] = {};
    for_each_chunk(tiling, row, [&](std::int64_t start, int left) {
      load(start, left);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const int column = tiling.column(run);
        const Parameter<kPacked> weights(weight, start + column, left - column, 1);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          const float weighted = __fmul_rn(gradients.runs[run][i], weights[i]);
          means[0] += weighted;
          means[1] = fmaf(weighted, normalized(run, i), means[1]);
        }
      }
    });
    average_over_row(tiling, means);
    const float shift = tiling.centered ? means[0] : 0;

    for_each_chunk(tiling, row, [&](std::int64_t start, int left) {
      if (tiling.chunked()) load(start, left);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const int column = tiling.column(run);
        const Parameter<kPacked> weights(weight, start + column, left - column, 1);
        const auto& terms = gradients.runs[run];
        Run<T, kWidth, kPacked>::store(result + offset + start + column, left - column, [&](int i) {
          return fmaf(-normalized(run, i), means[1], fmaf(terms[i], weights[i], -shift)) *
                 own.scale;
        });
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          of_weight.values[run][i] = fmaf(terms[i], normalized(run, i), of_weight.values[run][i]);
          of_bias.values[run][i] += terms[i];
        }
      }
      if (!tiling.chunked()) return;
      const bool fresh = first == begin;
      if (sums > 0) of_weight.spill<kPacked>(tiling, partial + start, left, fresh);
      if (sums > 1) of_bias.spill<kPacked>(tiling, partial + tiling.width + start, left, fresh);
      of_weight = {};
      of_bias = {};
    });
  }
  if (tiling.chunked()) return;
  if (sums > 0) of_weight.gather(tiling, partial);
  if (sums > 1) of_bias.gather(tiling, partial + tiling.width);
}

/// A block adds a warp's width of the columns of `partials`, for the output that is `blockIdx.y`.
__global__ __launch_bounds__(kWarpSize* kWarpSize) void add_parts(const float* partials, int parts,
                                                                  std::int64_t width,
                                                                  float* of_weight,
                                                                  float* of_bias) {
  __shared__ float of_warps[kWarpSize][kWarpSize];
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  const std::int64_t column = std::int64_t{blockIdx.x} * kWarpSize + lane;
  float total = 0;
  for_each_pack<1>(
      partials, warp, column < width ? parts : 0, kWarpSize,
      [&](std::int64_t part) { return (part * gridDim.y + blockIdx.y) * width + column; },
      [&](std::int64_t, const Pack<float, 1>& term) { total += term.lane[0]; });
  of_warps[warp][lane] = total;
  __syncthreads();
  if (warp > 0 || column >= width) return;
  for (int other = 1; other < kWarpSize; ++other) total += of_warps[other][lane];
  (blockIdx.y == 0 ? of_weight : of_bias)[column] = total;
}

template <class T>
Kernel prepare(const LayerNorm& op, const Signature& signature) {
  const Tiling tiling(signature.outputs[1].shape[0], op.width, op.centered, signature.aligned);
  return {.launch = [op, tiling](const Launch& launch) {
    enqueue(launch, tiling.packed ? normalize<T, true> : normalize<T, false>,
            tiling.blocks(kMostBlocks), kThreads, tiling, op.epsilon,
            static_cast<const T*>(launch.inputs[0]), op.affine.weight(launch),
            op.affine.bias(launch), static_cast<T*>(launch.outputs[0]),
            static_cast<RowStatistics*>(launch.outputs[1]));
  }};
}

template <class T>
Kernel prepare(const LayerNormGradient& op, const Device& device, const Signature& signature) {
  const Tiling tiling(signature.inputs[2].shape[0], op.width, op.centered, signature.aligned);
  const int sums = static_cast<int>(signature.outputs.size()) - 1;
  const unsigned parts = tiling.blocks(
      sums == 0 ? kMostBlocks : kGradientBlocksPerProcessor * device.properties().processors);
  const auto run = [op, tiling, sums, parts](const Launch& launch) {
    auto* partials = static_cast<float*>(launch.workspace);
    if (parts > 0) {
      enqueue(launch, tiling.packed ? pull_back<T, true> : pull_back<T, false>, parts, kThreads,
              tiling, static_cast<const T*>(launch.inputs[0]),
              static_cast<const T*>(launch.inputs[1]),
              static_cast<const RowStatistics*>(launch.inputs[2]), op.affine.weight(launch),
              static_cast<T*>(launch.outputs[0]), partials, sums);
    }
    if (sums == 0) return;
    const dim3 blocks(static_cast<unsigned>(divide_up(op.width, kWarpSize)),
                      static_cast<unsigned>(sums));
    enqueue(launch, add_parts, blocks, kWarpSize * kWarpSize, partials, static_cast<int>(parts),
            op.width, static_cast<float*>(launch.outputs[1]),
            static_cast<float*>(launch.outputs.back()));
  };
  return {.launch = run, .workspace_bytes = op.width * parts * sums * sizeof(float)};
}

}  // namespace

Kernel LayerNorm::cuda(const Device& /*device*/, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype,
                            [&]<class T>(T) { return prepare<T>(*this, signature); });
}

Kernel LayerNormGradient::cuda(const Device& device, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype,
                            [&]<class T>(T) { return prepare<T>(*this, device, signature); });
}

}  // namespace reprise::ops::norm
