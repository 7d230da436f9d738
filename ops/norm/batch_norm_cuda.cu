// A block takes a strip of channels, one cache line wide, and a share of the rows. All blocks are
// resident at once and sweep the rows together.

#include <algorithm>
#include <bit>

#include "ops/kernel/walk.h"
#include "ops/norm/channels.h"
#include "ops/norm/cuda_run.cuh"

namespace reprise::ops::norm {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kBlocksPerProcessor = 3;
constexpr int kMostColumns = 8;
constexpr int kLoadsInFlight = 4;
/// Up to this many rows for each thread, summing them all takes less than a second launch would.
constexpr int kFewRows = 16;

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

/// Calls `visit(offset, x, gradient)` with this thread's run of each of its rows.
template <class T, bool kPacked, bool kReadsGradient, bool kLastFirst, class Visit>
__device__ void for_each_row(const Tiling& tiling, const T* x, const T* gradient,
                             const Visit& visit) {
  constexpr int kWidth = kPackWidth<T>;
  constexpr int kRows = kPacked ? kLoadsInFlight / (kReadsGradient ? 2 : 1) : 1;
  const std::int64_t channel = tiling.strip_start(kWidth) + tiling.run_start(kWidth);
  const std::int64_t left = tiling.channels - channel;
  if (left <= 0) return;
  const int step = static_cast<int>(gridDim.y) * tiling.lanes();
  const auto offset_of = [&](std::int64_t row) {
    return (kLastFirst ? tiling.rows - 1 - row : row) * tiling.channels + channel;
  };
#pragma unroll 1
  for (std::int64_t first = blockIdx.y * tiling.lanes() + threadIdx.x / tiling.columns;
       first < tiling.rows; first += kRows * step) {
    Run<T, kWidth, kPacked> xs[kRows] = {};
    Run<T, kWidth, kPacked> gradients[kRows] = {};
#pragma unroll
    for (int k = 0; k < kRows; ++k) {
      const std::int64_t row = first + k * step;
      const std::int64_t present = row < tiling.rows ? left : 0;
      xs[k].load(x + offset_of(row), present);
      if constexpr (kReadsGradient) gradients[k].load(gradient + offset_of(row), present);
    }
#pragma unroll
    for (int k = 0; k < kRows; ++k) {
      const std::int64_t row = first + k * step;
      if (row < tiling.rows) visit(offset_of(row), xs[k], gradients[k]);
    }
  }
}

/// For statistics, the mean of `count` values and the sum of their squared distances from it, which
/// does not cancel as a sum of squares does. For gradients, the two sums of `SumsWriter`.
struct alignas(16) Partial {
  float count;
  float first;
  float second;
};

template <class Writer>
__device__ Partial merged(const Partial& a, const Partial& b) {
  if constexpr (Writer::kReadsGradient) {
    return {0, a.first + b.first, a.second + b.second};
  } else {
    const float count = a.count + b.count;
    const float gap = b.first - a.first;
    const float move = __fmul_rn(gap, b.count / fmaxf(count, 1));
    return {count, a.first + move, fmaf(move, gap * a.count, a.second + b.second)};
  }
}

/// `partial` merged with that of the thread `distance` further on in the warp.
template <class Writer>
__device__ Partial merged_down(const Partial& partial, int distance) {
  return merged<Writer>(partial, {__shfl_down_sync(kWholeWarp, partial.count, distance),
                                  __shfl_down_sync(kWholeWarp, partial.first, distance),
                                  __shfl_down_sync(kWholeWarp, partial.second, distance)});
}

template <class Writer>
__device__ void finish(const Writer& writer, std::int64_t channel, const Partial& total) {
  writer.write(channel, total.first,
               Writer::kReadsGradient ? total.second : total.second / fmaxf(total.count, 1));
}

/// Writes `partials` [channels, gridDim.y], unless there is one part, which it then finishes.
template <class T, bool kPacked, class Writer>
__global__ __launch_bounds__(kThreads,
                             kBlocksPerProcessor) void sum_parts(Tiling tiling, Writer writer,
                                                                 const T* x, const T* gradient,
                                                                 Partial* partials) {
  constexpr int kWidth = kPackWidth<T>;
  const std::int64_t strip = tiling.strip_start(kWidth);
  const int run = tiling.run_start(kWidth);
  float count = 0;
  float first[kWidth] = {};
  float second[kWidth] = {};
  if constexpr (Writer::kReadsGradient) {
    float mean[kWidth] = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (strip + run + i < tiling.channels) mean[i] = writer.mean[strip + run + i];
    }
    const auto add = [&](std::int64_t, const auto& xs, const auto& gradients) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        first[i] += gradients[i];
        second[i] = fmaf(gradients[i], xs[i] - mean[i], second[i]);
      }
    };
    for_each_row<T, kPacked, true, false>(tiling, x, gradient, add);
  } else {
    const auto add = [&](std::int64_t, const auto& xs, const auto&) {
      count += 1;
      const float share = __frcp_rn(count);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float gap = xs[i] - first[i];
        first[i] = fmaf(gap, share, first[i]);
        second[i] = fmaf(gap, xs[i] - first[i], second[i]);
      }
    };
    for_each_row<T, kPacked, false, false>(tiling, x, gradient, add);
  }

#pragma unroll 1
  for (int distance = kWarpSize / 2; distance >= tiling.columns; distance /= 2) {
    Partial both = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      both = merged_down<Writer>({count, first[i], second[i]}, distance);
      first[i] = both.first;
      second[i] = both.second;
    }
    count = both.count;
  }
  __shared__ Partial of_warps[kWarps][kMostColumns * kWidth];
  const int thread = static_cast<int>(threadIdx.x);
  if (thread % kWarpSize < tiling.columns) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      of_warps[thread / kWarpSize][run + i] = {count, first[i], second[i]};
    }
  }
  __syncthreads();

  const std::int64_t channel = strip + thread;
  if (thread >= tiling.columns * kWidth || channel >= tiling.channels) return;
  Partial total = of_warps[0][thread];
  for (int warp = 1; warp < kWarps; ++warp) total = merged<Writer>(total, of_warps[warp][thread]);
  if (gridDim.y == 1) {
    finish(writer, channel, total);
  } else {
    partials[channel * gridDim.y + blockIdx.y] = total;
  }
}

/// A warp for each channel.
template <class Writer>
__global__ void finish_parts(Writer writer, const Partial* partials, std::int64_t channels,
                             int parts) {
  const std::int64_t channel = std::int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpSize;
  if (channel >= channels) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  Partial total = {};
  for_each_pack<1>(
      partials + channel * parts, lane, parts, kWarpSize, [](std::int64_t part) { return part; },
      [&](std::int64_t, const Pack<Partial, 1>& part) {
        total = merged<Writer>(total, part.lane[0]);
      });
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    total = merged_down<Writer>(total, distance);
  }
  if (lane == 0) finish(writer, channel, total);
}

/// It starts with the last rows, which the sums have just left in the L2 cache.
template <class T, bool kPacked, class Lines>
__global__ __launch_bounds__(kThreads, kBlocksPerProcessor) void map_rows(Tiling tiling,
                                                                          Lines lines, const T* x,
                                                                          const T* gradient,
                                                                          T* result) {
  constexpr int kWidth = kPackWidth<T>;
  __shared__ Line of_strip[kMostColumns * kWidth];
  const std::int64_t strip = tiling.strip_start(kWidth);
  const int thread = static_cast<int>(threadIdx.x);
  if (thread < tiling.columns * kWidth) {
    of_strip[thread] = strip + thread < tiling.channels ? lines.at(strip + thread) : Line{};
  }
  __syncthreads();
  const int run = tiling.run_start(kWidth);
  Line own[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) own[i] = of_strip[run + i];

  const auto write = [&](std::int64_t offset, const auto& xs, const auto& gradients) {
    Run<T, kWidth, kPacked>::store(result + offset, tiling.channels - strip - run, [&](int i) {
      const float value = fmaf(xs[i] - own[i].mean, own[i].slope, own[i].offset);
      return Lines::kReadsGradient ? fmaf(gradients[i], own[i].gain, value) : value;
    });
  };
  for_each_row<T, kPacked, Lines::kReadsGradient, true>(tiling, x, gradient, write);
}

template <class T>
const T* gradient_of(const Launch& launch, bool reads_gradient) {
  return reads_gradient ? static_cast<const T*>(launch.inputs[1]) : nullptr;
}

template <class T, class Writer>
Kernel typed_sum_kernel(const Writer& unbound, const Device& device, const Signature& signature) {
  const Tiling tiling(signature, kPackWidth<T>);
  dim3 blocks = tiling.blocks(device, kPackWidth<T>);
  if (tiling.rows <= tiling.lanes() * kFewRows) blocks.y = 1;
  const auto run = [unbound, tiling, blocks](const Launch& launch) {
    Writer writer = unbound;
    writer.bind(launch);
    auto* partials = static_cast<Partial*>(launch.workspace);
    enqueue(launch, tiling.packed ? sum_parts<T, true, Writer> : sum_parts<T, false, Writer>,
            blocks, kThreads, tiling, writer, static_cast<const T*>(launch.inputs[0]),
            gradient_of<T>(launch, Writer::kReadsGradient), partials);
    if (blocks.y == 1) return;
    enqueue(launch, finish_parts<Writer>, static_cast<unsigned>(divide_up(tiling.channels, kWarps)),
            kThreads, writer, partials, tiling.channels, static_cast<int>(blocks.y));
  };
  return {.launch = run,
          .workspace_bytes = blocks.y == 1 ? 0 : tiling.channels * blocks.y * sizeof(Partial)};
}

template <class T, class Lines>
Kernel typed_map_kernel(const Lines& unbound, const Device& device, const Signature& signature) {
  const Tiling tiling(signature, kPackWidth<T>);
  const dim3 blocks = tiling.blocks(device, kPackWidth<T>);
  return {.launch = [unbound, tiling, blocks](const Launch& launch) {
    Lines lines = unbound;
    lines.bind(launch);
    enqueue(launch, tiling.packed ? map_rows<T, true, Lines> : map_rows<T, false, Lines>, blocks,
            kThreads, tiling, lines, static_cast<const T*>(launch.inputs[0]),
            gradient_of<T>(launch, Lines::kReadsGradient), static_cast<T*>(launch.outputs[0]));
  }};
}

template <class Writer>
Kernel sum_kernel(const Writer& writer, const Device& device, const Signature& signature) {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return typed_sum_kernel<T>(writer, device, signature);
  });
}

template <class Lines>
Kernel map_kernel(const Lines& lines, const Device& device, const Signature& signature) {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return typed_map_kernel<T>(lines, device, signature);
  });
}

}  // namespace

Kernel BatchStatistics::cuda(const Device& device, const Signature& signature) const {
  return sum_kernel(StatisticsWriter(*this, signature), device, signature);
}

Kernel BatchNorm::cuda(const Device& device, const Signature& signature) const {
  return map_kernel(ResultLines{.op = *this}, device, signature);
}

Kernel BatchNormSums::cuda(const Device& device, const Signature& signature) const {
  return sum_kernel(SumsWriter{.epsilon = epsilon}, device, signature);
}

Kernel BatchNormGradient::cuda(const Device& device, const Signature& signature) const {
  return map_kernel(GradientLines(*this, signature), device, signature);
}

}  // namespace reprise::ops::norm
