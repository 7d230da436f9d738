#include <algorithm>
#include <array>

#include "ops/kernel/parallel.h"
#include "ops/norm/channels.h"

namespace reprise::ops::norm {
namespace {

/// The channels whose sums one task keeps on its stack.
constexpr std::int64_t kStrip = 256;
constexpr std::int64_t kLeastPartRows = 64;
constexpr std::int64_t kMostParts = 256;

/// With d = x - center, the sums of d and of d², or those of the gradient and of gradient × d. The
/// center of the statistics is the first row, which in float64 is near enough to any mean.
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

template <class T, class Writer>
void sum_strip(const Parts& parts, const Writer& writer, const Launch& launch, std::int64_t part,
               std::int64_t start) {
  const auto [rows, channels] = parts.matrix;
  const std::int64_t width = std::min(kStrip, channels - start);
  const T* x = static_cast<const T*>(launch.inputs[0]) + start;
  const auto* gradient = static_cast<const T*>(Writer::kReadsGradient ? launch.inputs[1] : nullptr);
  std::array<double, kStrip> center{};
  std::array<double, kStrip> first{};
  std::array<double, kStrip> second{};
  for (std::int64_t i = 0; i < width; ++i) {
    if constexpr (Writer::kReadsGradient) {
      center[i] = writer.mean[start + i];
    } else {
      center[i] = to_float(x[i]);
    }
  }
  const std::int64_t end = std::min(rows, (part + 1) * parts.rows_each);
  for (std::int64_t row = part * parts.rows_each; row < end; ++row) {
    for (std::int64_t i = 0; i < width; ++i) {
      const double distance = to_float(x[row * channels + i]) - center[i];
      const double term =
          Writer::kReadsGradient ? to_float(gradient[row * channels + start + i]) : distance;
      first[i] += term;
      second[i] += term * distance;
    }
  }
  Sums* sums = static_cast<Sums*>(launch.workspace) + part * channels + start;
  for (std::int64_t i = 0; i < width; ++i) sums[i] = {.first = first[i], .second = second[i]};
}

template <class T, class Writer>
void finish_channel(const Parts& parts, const Writer& writer, const Launch& launch,
                    std::int64_t channel) {
  const Sums* sums = static_cast<const Sums*>(launch.workspace);
  Sums total;
  for (std::int64_t part = 0; part < parts.count; ++part) {
    total.first += sums[part * parts.matrix.channels + channel].first;
    total.second += sums[part * parts.matrix.channels + channel].second;
  }
  if (!Writer::kReadsGradient && parts.matrix.rows > 0) {
    const auto rows = static_cast<double>(parts.matrix.rows);
    const double shift = total.first / rows;
    total = {.first = to_float(static_cast<const T*>(launch.inputs[0])[channel]) + shift,
             .second = std::max(total.second / rows - shift * shift, 0.0)};
  }
  writer.write(channel, static_cast<float>(total.first), static_cast<float>(total.second));
}

template <class T, class Writer>
void sum_channels(const Parts& parts, Writer writer, const Launch& launch) {
  writer.bind(launch);
  const std::int64_t channels = parts.matrix.channels;
  const std::int64_t strips = divide_up(channels, kStrip);
  parallel_for(parts.count * strips, parts.rows_each * std::min(kStrip, channels),
               [&](std::int64_t begin, std::int64_t end) noexcept {
                 for (std::int64_t task = begin; task < end; ++task) {
                   sum_strip<T>(parts, writer, launch, task / strips, task % strips * kStrip);
                 }
               });
  parallel_for(channels, parts.count, [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t i = begin; i < end; ++i) finish_channel<T>(parts, writer, launch, i);
  });
}

template <class Writer>
Kernel sum_kernel(const Writer& writer, const Signature& signature) {
  const Parts parts(signature.inputs[0]);
  return {.launch =
              [parts, writer, dtype = signature.inputs[0].dtype](const Launch& launch) {
                with_floating_type(dtype,
                                   [&]<class T>(T) { sum_channels<T>(parts, writer, launch); });
              },
          .workspace_bytes = parts.count * parts.matrix.channels * sizeof(Sums)};
}

template <class T, class Lines>
void map_channels(const ChannelMatrix& matrix, Lines lines, const Launch& launch) {
  lines.bind(launch);
  const std::int64_t channels = matrix.channels;
  // An array for each member of a `Line`, so that the inner loop takes whole vectors.
  auto* means = static_cast<float*>(launch.workspace);
  float* slopes = means + channels;
  float* offsets = slopes + channels;
  float* gains = offsets + channels;
  for (std::int64_t i = 0; i < channels; ++i) {
    const Line line = lines.at(i);
    means[i] = line.mean;
    slopes[i] = line.slope;
    offsets[i] = line.offset;
    gains[i] = line.gain;
  }
  const auto* x = static_cast<const T*>(launch.inputs[0]);
  const auto* gradient = static_cast<const T*>(Lines::kReadsGradient ? launch.inputs[1] : nullptr);
  auto* result = static_cast<T*>(launch.outputs[0]);
  parallel_for(matrix.rows, channels, [=](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t start = begin * channels; start < end * channels; start += channels) {
#pragma omp simd
      for (std::int64_t i = 0; i < channels; ++i) {
        float value = (to_float(x[start + i]) - means[i]) * slopes[i] + offsets[i];
        if (Lines::kReadsGradient) value += to_float(gradient[start + i]) * gains[i];
        result[start + i] = from_float<T>(value);
      }
    }
  });
}

template <class Lines>
Kernel map_kernel(const Lines& lines, const Signature& signature) {
  const ChannelMatrix matrix = ChannelMatrix::of(signature.inputs[0]);
  return {.launch =
              [matrix, lines, dtype = signature.inputs[0].dtype](const Launch& launch) {
                with_floating_type(dtype,
                                   [&]<class T>(T) { map_channels<T>(matrix, lines, launch); });
              },
          .workspace_bytes = matrix.channels * sizeof(Line)};
}

}  // namespace

Kernel BatchStatistics::cpu(const Device& /*device*/, const Signature& signature) const {
  return sum_kernel(StatisticsWriter(*this, signature), signature);
}

Kernel BatchNorm::cpu(const Device& /*device*/, const Signature& signature) const {
  return map_kernel(ResultLines{.op = *this}, signature);
}

Kernel BatchNormSums::cpu(const Device& /*device*/, const Signature& signature) const {
  return sum_kernel(SumsWriter{.epsilon = epsilon}, signature);
}

Kernel BatchNormGradient::cpu(const Device& /*device*/, const Signature& signature) const {
  return map_kernel(GradientLines(*this, signature), signature);
}

}  // namespace reprise::ops::norm
