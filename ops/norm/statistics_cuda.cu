// A block takes a strip of channels, one cache line wide, and a share of the rows. All blocks are
// resident at once and sweep the rows together.

#include <cub/util_ptx.cuh>

#include <algorithm>
#include <bit>

#include "ops/kernel/index_map.h"
#include "ops/norm/cuda_run.cuh"
#include "ops/norm/statistics.h"

namespace reprise::ops::norm {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kBlocksPerProcessor = 3;
constexpr int kMostColumns = 8;
constexpr int kLoadsInFlight = 4;
/// Up to this many rows for each thread, summing them all takes less than a second launch would.
constexpr int kFewRows = 8;

struct Tiling {
  std::int64_t rows;
  std::int64_t channels;
  int columns;  ///< Threads side by side, each with one run of channels. A power of two.
  bool packed;

  Tiling(const Signature& signature, int width) {
    const ChannelMatrix matrix = ChannelMatrix::of(signature.inputs[0]);
    rows = matrix.rows;
    channels = matrix.channels;
    const auto runs = std::min<std::int64_t>(divide_up(channels, width), kMostColumns);
    columns = static_cast<int>(std::bit_ceil(static_cast<unsigned>(runs)));
    // Few rows are summed in one launch, and sooner in narrow strips that leave each thread fewer.
    if (rows <= kThreads * kFewRows) {
      while (columns > 1 && rows > lanes() * kLoadsInFlight) columns /= 2;
    }
    packed = signature.aligned && channels % width == 0;
  }

  [[nodiscard]] __host__ __device__ int lanes() const { return kThreads / columns; }

  [[nodiscard]] dim3 blocks(const Device& device, int width) const {
    const std::int64_t strips = divide_up(channels, columns * width);
    const std::int64_t resident = kBlocksPerProcessor * device.properties().processors;
    const std::int64_t parts =
        std::min(resident / strips, divide_up(rows, lanes() * kLoadsInFlight));
    return {static_cast<unsigned>(strips), static_cast<unsigned>(std::max<std::int64_t>(parts, 1))};
  }

  /// The first channel of this block, and that of this thread within it.
  [[nodiscard]] __device__ std::int64_t strip_start(int width) const {
    return std::int64_t{blockIdx.x} * columns * width;
  }
  [[nodiscard]] __device__ int run_start(int width) const {
    return static_cast<int>(threadIdx.x) % columns * width;
  }
};

/// Calls `visit(x)` with this thread's run of each of its rows.
template <class T, bool kPacked, class Visit>
__device__ void for_each_row(const Tiling& tiling, const T* x, const Visit& visit) {
  constexpr int kWidth = kPackWidth<T>;
  constexpr int kRows = kPacked ? kLoadsInFlight : 1;
  const std::int64_t channel = tiling.strip_start(kWidth) + tiling.run_start(kWidth);
  const std::int64_t left = tiling.channels - channel;
  if (left <= 0) return;
  const int step = static_cast<int>(gridDim.y) * tiling.lanes();
#pragma unroll 1
  for (std::int64_t first = blockIdx.y * tiling.lanes() + threadIdx.x / tiling.columns;
       first < tiling.rows; first += kRows * step) {
    Run<T, kWidth, kPacked> xs[kRows] = {};
#pragma unroll
    for (int k = 0; k < kRows; ++k) {
      const std::int64_t row = first + k * step;
      xs[k].load(x + row * tiling.channels + channel, row < tiling.rows ? left : 0);
    }
#pragma unroll
    for (int k = 0; k < kRows; ++k) {
      if (first + k * step < tiling.rows) visit(xs[k]);
    }
  }
}

/// The mean of `count` values and the sum of their squared distances from it, which does not cancel
/// as a sum of squares does.
struct alignas(16) Partial {
  float count;
  float mean;
  float squares;
};

__device__ Partial merged(const Partial& a, const Partial& b) {
  const float count = a.count + b.count;
  const float gap = b.mean - a.mean;
  const float move = __fmul_rn(gap, __fdividef(b.count, fmaxf(count, 1)));
  return {count, a.mean + move, fmaf(move, gap * a.count, a.squares + b.squares)};
}

/// `partial` merged with that of the thread `distance` further on in the warp.
__device__ Partial merged_down(const Partial& partial, int distance) {
  return merged(partial, cub::ShuffleDown<kWarpSize>(partial, distance, kWarpSize - 1, kWholeWarp));
}

__device__ void finish(const StatisticsWriter& writer, std::int64_t channel, const Partial& total) {
  writer.write(channel, total.mean, total.squares / fmaxf(total.count, 1));
}

/// Writes `partials` [channels, gridDim.y], unless there is one part, which it then finishes.
template <class T, bool kPacked>
__global__ __launch_bounds__(kThreads, kBlocksPerProcessor) void sum_parts(Tiling tiling,
                                                                           StatisticsWriter writer,
                                                                           const T* x,
                                                                           Partial* partials) {
  await_predecessors();
  constexpr int kWidth = kPackWidth<T>;
  const std::int64_t strip = tiling.strip_start(kWidth);
  const int run = tiling.run_start(kWidth);
  float count = 0;
  float means[kWidth] = {};
  float squares[kWidth] = {};
  for_each_row<T, kPacked>(tiling, x, [&](const auto& xs) {
    count += 1;
    const float share = __frcp_rn(count);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const float gap = xs[i] - means[i];
      means[i] = fmaf(gap, share, means[i]);
      squares[i] = fmaf(gap, xs[i] - means[i], squares[i]);
    }
  });

#pragma unroll 1
  for (int distance = kWarpSize / 2; distance >= tiling.columns; distance /= 2) {
    Partial both = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      both = merged_down({count, means[i], squares[i]}, distance);
      means[i] = both.mean;
      squares[i] = both.squares;
    }
    count = both.count;
  }
  __shared__ Partial of_warps[kWarps][kMostColumns * kWidth];
  const int thread = static_cast<int>(threadIdx.x);
  if (thread % kWarpSize < tiling.columns) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      of_warps[thread / kWarpSize][run + i] = {count, means[i], squares[i]};
    }
  }
  __syncthreads();

  const std::int64_t channel = strip + thread;
  if (thread >= tiling.columns * kWidth || channel >= tiling.channels) return;
  Partial total = of_warps[0][thread];
  for (int warp = 1; warp < kWarps; ++warp) total = merged(total, of_warps[warp][thread]);
  if (gridDim.y == 1) {
    finish(writer, channel, total);
  } else {
    partials[channel * gridDim.y + blockIdx.y] = total;
  }
}

/// A warp for each channel.
__global__ void finish_parts(StatisticsWriter writer, const Partial* partials,
                             std::int64_t channels, int parts) {
  await_predecessors();
  const std::int64_t channel = std::int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpSize;
  if (channel >= channels) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  Partial total = {};
  for_each_pack<1>(
      partials + channel * parts, lane, parts, kWarpSize, [](std::int64_t part) { return part; },
      [&](std::int64_t, const Pack<Partial, 1>& part) { total = merged(total, part.lane[0]); });
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    total = merged_down(total, distance);
  }
  if (lane == 0) finish(writer, channel, total);
}

/// A block for a warp's width of channels, whose warps share the parts.
__global__ void finish_shifted_sums(StatisticsWriter writer, const float* sums,
                                    std::int64_t channels, unsigned parts) {
  await_predecessors();
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  const std::int64_t channel = std::int64_t{blockIdx.x} * kWarpSize + lane;
  Partial total = {};
#pragma unroll 4
  for (unsigned part = warp; part < parts; part += kWarpSize) {
    const float* const own = sums + std::int64_t{part} * 4 * channels + min(channel, channels - 1);
    const float count = own[0];
    const float near = own[channels];
    const float distances = own[2 * channels];
    const float squares = own[3 * channels];
    const float shift = distances / fmaxf(count, 1);
    const float spread = fmaf(-shift, distances, squares);
    if (count > 0) total = merged(total, {count, near + shift, spread < 0 ? 0 : spread});
  }
  __shared__ Partial of_warps[kWarpSize][kWarpSize + 1];
  of_warps[warp][lane] = total;
  __syncthreads();
  total = of_warps[lane][warp];
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    total = merged_down(total, distance);
  }
  const std::int64_t turned = channel - lane + warp;
  if (lane == 0 && turned < channels) finish(writer, turned, total);
}

template <class T>
Kernel prepare(const StatisticsWriter& unbound, const Device& device, const Signature& signature) {
  const Tiling tiling(signature, kPackWidth<T>);
  dim3 blocks = tiling.blocks(device, kPackWidth<T>);
  if (tiling.rows <= tiling.lanes() * kFewRows) blocks.y = 1;
  const auto run = [unbound, tiling, blocks](const Launch& launch) {
    StatisticsWriter writer = unbound;
    writer.bind(launch);
    auto* partials = static_cast<Partial*>(launch.workspace);
    enqueue_awaiting(launch, tiling.packed ? sum_parts<T, true> : sum_parts<T, false>, blocks,
                     {kThreads}, tiling, writer, static_cast<const T*>(launch.inputs[0]), partials);
    if (blocks.y == 1) return;
    enqueue_awaiting(launch, finish_parts,
                     static_cast<unsigned>(divide_up(tiling.channels, kWarps)), {kThreads}, writer,
                     partials, tiling.channels, static_cast<int>(blocks.y));
  };
  return {.launch = run,
          .workspace_bytes = blocks.y == 1 ? 0 : tiling.channels * blocks.y * sizeof(Partial)};
}

}  // namespace

Kernel BatchStatistics::cuda(const Device& device, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return prepare<T>(StatisticsWriter(*this, device, signature), device, signature);
  });
}

Kernel BatchStatistics::from_shifted_sums(const Device& device, const Signature& signature,
                                          unsigned parts) const {
  const std::int64_t channels = ChannelMatrix::of(signature.inputs[0]).channels;
  return {.launch = [=,
                     unbound = StatisticsWriter(*this, device, signature)](const Launch& launch) {
    StatisticsWriter writer = unbound;
    writer.bind(launch);
    enqueue_awaiting(launch, finish_shifted_sums,
                     static_cast<unsigned>(divide_up(channels, kWarpSize)), {kWarpSize * kWarpSize},
                     writer, static_cast<const float*>(launch.workspace), channels, parts);
  }};
}

}  // namespace reprise::ops::norm
