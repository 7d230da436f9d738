#pragma once

// The kernels of both backends. Each writes one row of one image, in bundles of neighbouring
// channels. Gradients gather from the outputs that read a pixel, so no two threads write one place.

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/element.h"
#include "ops/resampling/resampling.h"

namespace reprise::ops::resampling {

/// Channels of one pixel that one instruction moves.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Bundle {
  std::array<T, kWidth> lane;
};

template <class T, int kWidth>
REPRISE_HOST_DEVICE Bundle<T, kWidth> rounded(const std::array<float, kWidth>& values) {
  Bundle<T, kWidth> result{};
  for (int k = 0; k < kWidth; ++k) result.lane[k] = from_float<T>(values[k]);
  return result;
}

/// What one launch works on. Its tensors have fewer than 2^31 elements.
struct Job {
  ResampledAxis vertical;
  ResampledAxis horizontal;
  bool gradient = false;
  int bundles = 0;     ///< In a pixel.
  int rows = 0;        ///< Of all the written images together.
  int row_length = 0;  ///< In bundles.
  const void* from = nullptr;
  void* to = nullptr;
  void* winners = nullptr;

  [[nodiscard]] REPRISE_HOST_DEVICE int written_height() const {
    return gradient ? vertical.inputs : vertical.outputs;
  }
  /// Of the first bundle of a pixel that is read.
  [[nodiscard]] REPRISE_HOST_DEVICE int offset(int image, int y, int x) const {
    const int height = gradient ? vertical.outputs : vertical.inputs;
    const int width = gradient ? horizontal.outputs : horizontal.inputs;
    return ((image * height + y) * width + x) * bundles;
  }
  /// The pixels along `axis` that are read for the one written at `index`.
  [[nodiscard]] REPRISE_HOST_DEVICE Interval window(const ResampledAxis& axis, int index) const {
    return gradient ? axis.readers(index) : axis.sources(index);
  }
};

/// One bundle to write, and the pixels to read for it.
struct Site {
  int image = 0;
  int y = 0;
  int x = 0;
  int bundle = 0;
  int offset = 0;
  Interval rows;
  Interval columns;
};

template <class T, int kWidth>
struct Blend {
  REPRISE_HOST_DEVICE static void write(const Job& job, const Site& site) {
    const auto weight = [&](const ResampledAxis& axis, int written, int read) {
      return job.gradient ? axis.weight(read, written) : axis.weight(written, read);
    };
    const auto* const from = static_cast<const Bundle<T, kWidth>*>(job.from) + site.bundle;
    std::array<float, kWidth> sums{};
    for (int y = site.rows.begin; y < site.rows.end; ++y) {
      const float row_weight = weight(job.vertical, site.y, y);
      for (int x = site.columns.begin; x < site.columns.end; ++x) {
        const Bundle<T, kWidth> values = from[job.offset(site.image, y, x)];
        const float share = row_weight * weight(job.horizontal, site.x, x);
        for (int k = 0; k < kWidth; ++k) sums[k] += share * to_float(values.lane[k]);
      }
    }
    static_cast<Bundle<T, kWidth>*>(job.to)[site.offset] = rounded<T, kWidth>(sums);
  }
};

template <class T, int kWidth, class Winner>
struct Max {
  REPRISE_HOST_DEVICE static void write(const Job& job, const Site& site) {
    const auto* const from = static_cast<const Bundle<T, kWidth>*>(job.from) + site.bundle;
    std::array<float, kWidth> largest{};
    for (float& value : largest) value = -std::numeric_limits<float>::infinity();
    std::array<int, kWidth> numbers{};
    int number = 0;
    for (int y = site.rows.begin; y < site.rows.end; ++y) {
      for (int x = site.columns.begin; x < site.columns.end; ++x, ++number) {
        const Bundle<T, kWidth> values = from[job.offset(site.image, y, x)];
        for (int k = 0; k < kWidth; ++k) {
          const float value = to_float(values.lane[k]);
          const bool wins = value > largest[k] || std::isnan(value);
          largest[k] = wins ? value : largest[k];
          numbers[k] = wins ? number : numbers[k];
        }
      }
    }
    Bundle<Winner, kWidth> winners{};
    for (int k = 0; k < kWidth; ++k) winners.lane[k] = static_cast<Winner>(numbers[k]);
    static_cast<Bundle<T, kWidth>*>(job.to)[site.offset] = rounded<T, kWidth>(largest);
    static_cast<Bundle<Winner, kWidth>*>(job.winners)[site.offset] = winners;
  }
};

template <class T, int kWidth, class Winner>
struct MaxGradient {
  REPRISE_HOST_DEVICE static void write(const Job& job, const Site& site) {
    std::array<float, kWidth> sums{};
    for (int y = site.rows.begin; y < site.rows.end; ++y) {
      const int rows_above = site.y - job.vertical.sources(y).begin;
      for (int x = site.columns.begin; x < site.columns.end; ++x) {
        const int offset = job.offset(site.image, y, x) + site.bundle;
        const auto values = static_cast<const Bundle<T, kWidth>*>(job.from)[offset];
        const auto winners = static_cast<const Bundle<Winner, kWidth>*>(job.winners)[offset];
        const Interval columns = job.horizontal.sources(x);
        const int number = rows_above * columns.size() + site.x - columns.begin;
        for (int k = 0; k < kWidth; ++k) {
          sums[k] += winners.lane[k] == number ? to_float(values.lane[k]) : 0.0F;
        }
      }
    }
    static_cast<Bundle<T, kWidth>*>(job.to)[site.offset] = rounded<T, kWidth>(sums);
  }
};

/// Writes every `step`th bundle of `row`, from `first` on.
template <class Writer>
REPRISE_HOST_DEVICE void write_row(const Job& job, int row, unsigned first, unsigned step) {
  Site site{.image = row / job.written_height(), .y = row % job.written_height()};
  site.rows = job.window(job.vertical, site.y);
  const auto length = static_cast<unsigned>(job.row_length);
  for (unsigned next = first; next < length; next += step) {
    const auto index = static_cast<int>(next);
    site.x = index / job.bundles;
    site.bundle = index % job.bundles;
    site.offset = row * job.row_length + index;
    site.columns = job.window(job.horizontal, site.x);
    Writer::write(job, site);
  }
}

/// `Runner<Writer>::run(job, launch)` writes all rows on one backend.
template <template <class> class Runner, class T, int kWidth, class Winner>
Kernel kernel_of_width(const Resample& op, const Shape& written) {
  auto* run = &Runner<Blend<T, kWidth>>::run;
  if (op.pass == Resample::Pass::max) run = &Runner<Max<T, kWidth, Winner>>::run;
  if (op.pass == Resample::Pass::max_gradient) run = &Runner<MaxGradient<T, kWidth, Winner>>::run;
  const Job shared{.vertical = op.vertical,
                   .horizontal = op.horizontal,
                   .gradient = op.is_gradient(),
                   .bundles = static_cast<int>(written[1] / kWidth),
                   .rows = static_cast<int>(written[0] * written[2]),
                   .row_length = static_cast<int>(written[3] * written[1] / kWidth)};
  return {.launch = [run, shared](const Launch& launch) {
    Job job = shared;
    job.from = launch.inputs[0];
    job.to = launch.outputs[0];
    job.winners = job.gradient ? launch.inputs.back() : launch.outputs.back();
    run(job, launch);
  }};
}

template <template <class> class Runner>
Kernel kernel_of(const Resample& op, const Signature& signature) {
  const Layout& written = signature.outputs[0];
  return with_floating_type(written.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int kWidth = runtime::kOperandAlignment / sizeof(T);
    if (op.winner_dtype() == DType::int32) {
      return kernel_of_width<Runner, T, 1, std::int32_t>(op, written.shape);
    }
    return signature.aligned && written.shape[1] % kWidth == 0
               ? kernel_of_width<Runner, T, kWidth, std::uint8_t>(op, written.shape)
               : kernel_of_width<Runner, T, 1, std::uint8_t>(op, written.shape);
  });
}

}  // namespace reprise::ops::resampling
