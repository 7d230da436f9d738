#include <algorithm>
#include <array>

#include "ops/kernel/parallel.h"
#include "ops/kernel/wide_vectors.h"
#include "ops/norm/statistics.h"

namespace reprise::ops::norm {
namespace {

/// The channels whose sums one task keeps on its stack.
constexpr std::int64_t kStrip = 256;
constexpr std::int64_t kLeastPartRows = 64;
constexpr std::int64_t kMostParts = 256;
constexpr std::int64_t kRowsAhead = 4;

/// With d = x - center, the sums of d and of d². The center is the first row, which in float64 is
/// near enough to any mean.
struct Sums {
  double first = 0;
  double second = 0;
};

/// Cuts the rows by the shape alone, so that no sum depends on the number of threads.
struct Parts {
  ChannelMatrix matrix;
  std::int64_t rows_each;
  std::int64_t count;

  explicit Parts(const Layout& x)
      : matrix(ChannelMatrix::of(x)),
        rows_each(std::max(kLeastPartRows, divide_up(matrix.rows, kMostParts))),
        count(divide_up(matrix.rows, rows_each)) {}
};

template <class T>
void sum_strip(const Parts& parts, const Launch& launch, std::int64_t part, std::int64_t start) {
  const std::int64_t channels = parts.matrix.channels;
  const std::int64_t width = std::min(kStrip, channels - start);
  const T* x = static_cast<const T*>(launch.inputs[0]) + start;
  std::array<double, kStrip> center{};
  std::array<double, kStrip> first{};
  std::array<double, kStrip> second{};
  for (std::int64_t i = 0; i < width; ++i) center[i] = to_float(x[i]);
  const std::int64_t end = std::min(parts.matrix.rows, (part + 1) * parts.rows_each);
  with_wide_vectors([&] {
    for (std::int64_t row = part * parts.rows_each; row < end; ++row) {
      prefetch(x + std::min(row + kRowsAhead, end - 1) * channels, width);
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        const double distance = to_float(x[row * channels + i]) - center[i];
        first[i] += distance;
        second[i] += distance * distance;
      }
    }
  });
  Sums* sums = static_cast<Sums*>(launch.workspace) + part * channels + start;
  for (std::int64_t i = 0; i < width; ++i) sums[i] = {.first = first[i], .second = second[i]};
}

template <class T>
void finish_channel(const Parts& parts, const StatisticsWriter& writer, const Launch& launch,
                    std::int64_t channel) {
  const Sums* sums = static_cast<const Sums*>(launch.workspace);
  Sums total;
  for (std::int64_t part = 0; part < parts.count; ++part) {
    total.first += sums[part * parts.matrix.channels + channel].first;
    total.second += sums[part * parts.matrix.channels + channel].second;
  }
  if (parts.matrix.rows > 0) {
    const auto rows = static_cast<double>(parts.matrix.rows);
    const double shift = total.first / rows;
    total = {.first = to_float(static_cast<const T*>(launch.inputs[0])[channel]) + shift,
             .second = std::max(total.second / rows - shift * shift, 0.0)};
  }
  writer.write(channel, static_cast<float>(total.first), static_cast<float>(total.second));
}

template <class T>
void sum_channels(const Parts& parts, StatisticsWriter writer, const Launch& launch) {
  writer.bind(launch);
  const std::int64_t channels = parts.matrix.channels;
  const std::int64_t strips = divide_up(channels, kStrip);
  parallel_for(parts.count * strips, parts.rows_each * std::min(kStrip, channels),
               [&](std::int64_t begin, std::int64_t end) noexcept {
                 for (std::int64_t task = begin; task < end; ++task) {
                   sum_strip<T>(parts, launch, task / strips, task % strips * kStrip);
                 }
               });
  parallel_for(channels, parts.count, [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t i = begin; i < end; ++i) finish_channel<T>(parts, writer, launch, i);
  });
}

}  // namespace

Kernel BatchStatistics::cpu(const Device& device, const Signature& signature) const {
  const Parts parts(signature.inputs[0]);
  const auto run = [parts, writer = StatisticsWriter(*this, device, signature),
                    dtype = signature.inputs[0].dtype](const Launch& launch) {
    with_floating_type(dtype, [&]<class T>(T) { sum_channels<T>(parts, writer, launch); });
  };
  return {.launch = run, .workspace_bytes = parts.count * parts.matrix.channels * sizeof(Sums)};
}

}  // namespace reprise::ops::norm
