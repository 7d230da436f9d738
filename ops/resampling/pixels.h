#pragma once

// The kernels of both backends. The first fills tables of each axis's windows in the workspace. The
// second writes each pixel, in bundles of neighbouring channels. Gradients gather from the outputs
// that read a pixel, so no two threads write one place.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>

#include "base/element.h"
#include "ops/resampling/resampling.h"

namespace reprise::ops::resampling {

/// Channels of one pixel that are moved together: on a GPU, by one instruction.
template <class T, int kWidth>
struct alignas(std::min<std::size_t>(sizeof(T) * kWidth, runtime::kOperandAlignment)) Bundle {
  std::array<T, kWidth> lane;
};

/// One axis, and its tables.
struct Side {
  ResampledAxis axis;
  Window* windows = nullptr;  ///< For each output.
  Window* readers = nullptr;  ///< In a gradient, for each input. They have no weights.

  [[nodiscard]] REPRISE_HOST_DEVICE int entries(bool gradient) const {
    return axis.outputs + (gradient ? axis.inputs : 0);
  }

  REPRISE_HOST_DEVICE void fill(int entry) const {
    if (entry < axis.outputs) {
      windows[entry] = axis.window(entry);
    } else {
      readers[entry - axis.outputs] = {.pixels = axis.readers(entry - axis.outputs)};
    }
  }
};

/// What one launch works on. Its tensors have fewer than 2^31 elements.
struct Job {
  Side vertical;
  Side horizontal;
  bool gradient = false;
  int images = 0;
  int bundles = 0;       ///< In a pixel.
  int most_columns = 0;  ///< Of a window. A winner's number is its row times this, plus its column.
  const void* from = nullptr;
  void* to = nullptr;
  void* winners = nullptr;

  [[nodiscard]] REPRISE_HOST_DEVICE int written(const Side& side) const {
    return gradient ? side.axis.inputs : side.axis.outputs;
  }
  [[nodiscard]] REPRISE_HOST_DEVICE int entries() const {
    return vertical.entries(gradient) + horizontal.entries(gradient);
  }
  REPRISE_HOST_DEVICE void fill(int entry) const {
    const int of_rows = vertical.entries(gradient);
    if (entry < of_rows) {
      vertical.fill(entry);
    } else {
      horizontal.fill(entry - of_rows);
    }
  }
};

/// The bundles of one pixel that one thread writes. They may repeat.
template <int kBundles>
struct Site {
  int image = 0;
  int y = 0;
  int x = 0;
  int offset = 0;  ///< Of the pixel's first bundle.
  std::array<int, kBundles> bundles{};
};

/// How a pixel that is read bears on the one that is written.
struct Link {
  float weight = 0;
  int number = 0;  ///< Of the input in the output's window.
};

/// Each pass folds the pixels that it reads into the values of one bundle.
template <class T, int kWidth>
struct Sums {
  using Values = Bundle<T, kWidth>;

  std::array<float, kWidth> sums{};

  REPRISE_HOST_DEVICE void store(const Job& job, int offset) const {
    Values rounded{};
    for (int k = 0; k < kWidth; ++k) rounded.lane[k] = from_float<T>(sums[k]);
    static_cast<Values*>(job.to)[offset] = rounded;
  }
};

template <class T, int kWidth, bool kOfGradient>
struct Blend : Sums<T, kWidth> {
  using Loaded = Bundle<T, kWidth>;
  static constexpr bool kGradient = kOfGradient;
  static constexpr int kChannels = kWidth;

  REPRISE_HOST_DEVICE static Loaded load(const Job& job, int offset) {
    return static_cast<const Loaded*>(job.from)[offset];
  }
  REPRISE_HOST_DEVICE void take(const Loaded& values, Link link) {
    for (int k = 0; k < kWidth; ++k) this->sums[k] += link.weight * to_float(values.lane[k]);
  }
};

template <class T, int kWidth, class Winner>
struct MaxGradient : Sums<T, kWidth> {
  struct Loaded {
    Bundle<T, kWidth> values;
    Bundle<Winner, kWidth> winners;
  };
  static constexpr bool kGradient = true;
  static constexpr int kChannels = kWidth;

  REPRISE_HOST_DEVICE static Loaded load(const Job& job, int offset) {
    return {static_cast<const Bundle<T, kWidth>*>(job.from)[offset],
            static_cast<const Bundle<Winner, kWidth>*>(job.winners)[offset]};
  }
  REPRISE_HOST_DEVICE void take(const Loaded& loaded, Link link) {
    for (int k = 0; k < kWidth; ++k) {
      this->sums[k] +=
          loaded.winners.lane[k] == link.number ? to_float(loaded.values.lane[k]) : 0.0F;
    }
  }
};

/// For a result that needs no gradient.
template <class T, int kWidth>
struct Max : Sums<T, kWidth> {
  using Loaded = Bundle<T, kWidth>;
  static constexpr bool kGradient = false;
  static constexpr int kChannels = kWidth;

  REPRISE_HOST_DEVICE Max() {
    for (float& value : this->sums) value = -std::numeric_limits<float>::infinity();
  }
  REPRISE_HOST_DEVICE static Loaded load(const Job& job, int offset) {
    return static_cast<const Loaded*>(job.from)[offset];
  }
  REPRISE_HOST_DEVICE void take(const Loaded& values, Link /*link*/) {
    for (int k = 0; k < kWidth; ++k) {
      const float value = to_float(values.lane[k]);
      float& largest = this->sums[k];
#ifdef __CUDA_ARCH__
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(value));
#else
      largest = wins(value, largest) ? value : largest;
#endif
    }
  }
  // Both at once, since `||` would become a branch for each channel.
  REPRISE_HOST_DEVICE static bool wins(float value, float largest) {
    return std::bit_or<bool>()(value > largest, std::isnan(value));
  }
};

template <class T, int kWidth, class Winner>
struct NumberedMax : Max<T, kWidth> {
  using Loaded = Bundle<T, kWidth>;

  std::array<int, kWidth> numbers{};

  REPRISE_HOST_DEVICE void take(const Loaded& values, Link link) {
    for (int k = 0; k < kWidth; ++k) {
      const float value = to_float(values.lane[k]);
      const bool wins = this->wins(value, this->sums[k]);
      this->sums[k] = wins ? value : this->sums[k];
      numbers[k] = wins ? link.number : numbers[k];
    }
  }
  REPRISE_HOST_DEVICE void store(const Job& job, int offset) const {
    Sums<T, kWidth>::store(job, offset);
    Bundle<Winner, kWidth> winners{};
    for (int k = 0; k < kWidth; ++k) winners.lane[k] = static_cast<Winner>(numbers[k]);
    static_cast<Bundle<Winner, kWidth>*>(job.winners)[offset] = winners;
  }
};

/// The pixels along one axis that are read for the one written at `written`.
template <bool kGradient>
struct Reach {
  const Side* side;
  int written;
  Window own = (kGradient ? side->readers : side->windows)[written];

  /// Of the tensor that is read.
  [[nodiscard]] REPRISE_HOST_DEVICE int size() const {
    return kGradient ? side->axis.outputs : side->axis.inputs;
  }

  [[nodiscard]] REPRISE_HOST_DEVICE Link link(int read) const {
    const Window window = kGradient ? side->windows[read] : own;
    const int number = (kGradient ? written : read) - window.pixels.begin;
    return {.weight = number == 0 ? window.first_weight : window.other_weight, .number = number};
  }
};

/// Loads `kAbreast` pixels of a row before it uses any, the last one again where there are fewer.
template <class Fold, int kAbreast, int kBundles>
REPRISE_HOST_DEVICE void write_site(const Job& job, const Site<kBundles>& site) {
  const Reach<Fold::kGradient> rows{&job.vertical, site.y};
  const Reach<Fold::kGradient> columns{&job.horizontal, site.x};
  const int end = columns.own.pixels.end;

  std::array<Fold, kBundles> folds{};
  for (int y = rows.own.pixels.begin; y < rows.own.pixels.end; ++y) {
    const Link row = rows.link(y);
    const int row_start = (site.image * rows.size() + y) * columns.size();
    for (int first = columns.own.pixels.begin; first < end; first += kAbreast) {
      std::array<typename Fold::Loaded, kAbreast * kBundles> loaded;  // NOLINT(*-member-init)
      for (int i = 0; i < kAbreast * kBundles; ++i) {
        const int x = std::min(first + i / kBundles, end - 1);
        loaded[i] = Fold::load(job, (row_start + x) * job.bundles + site.bundles[i % kBundles]);
      }
      for (int i = 0; i < kAbreast; ++i) {
        if (first + i >= end) continue;
        const Link column = columns.link(first + i);
        const Link link{.weight = row.weight * column.weight,
                        .number = row.number * job.most_columns + column.number};
        for (int k = 0; k < kBundles; ++k) folds[k].take(loaded[i * kBundles + k], link);
      }
    }
  }
  for (int k = 0; k < kBundles; ++k) folds[k].store(job, site.offset + site.bundles[k]);
}

/// `Runner<Fold>::run(job, launch)` fills the tables and writes all pixels on one backend.
template <template <class> class Runner, class T, int kWidth, class Winner>
Kernel kernel_of_width(const Resample& op, const Signature& signature) {
  const Shape& written = signature.outputs[0].shape;
  auto* run = &Runner<Blend<T, kWidth, false>>::run;
  if (op.pass == Resample::Pass::blend_gradient) run = &Runner<Blend<T, kWidth, true>>::run;
  if (op.pass == Resample::Pass::max) run = &Runner<Max<T, kWidth>>::run;
  if (signature.outputs.size() == 2) run = &Runner<NumberedMax<T, kWidth, Winner>>::run;
  if (op.pass == Resample::Pass::max_gradient) run = &Runner<MaxGradient<T, kWidth, Winner>>::run;
  const Job shared{.vertical = {op.vertical},
                   .horizontal = {op.horizontal},
                   .gradient = op.is_gradient(),
                   .images = static_cast<int>(written[0]),
                   .bundles = static_cast<int>(written[1] / kWidth),
                   .most_columns = static_cast<int>(op.horizontal.most_sources())};
  const auto launch_job = [run, shared](const Launch& launch) {
    Job job = shared;
    auto* table = static_cast<Window*>(launch.workspace);
    for (Side* const side : {&job.vertical, &job.horizontal}) {
      side->windows = table;
      side->readers = table + side->axis.outputs;
      table += side->entries(job.gradient);
    }
    job.from = launch.inputs[0];
    job.to = launch.outputs[0];
    job.winners = job.gradient ? launch.inputs.back() : launch.outputs.back();
    run(job, launch);
  };
  return {.launch = launch_job, .workspace_bytes = shared.entries() * sizeof(Window)};
}

template <template <class> class Runner>
Kernel kernel_of(const Resample& op, const Signature& signature) {
  const Layout& written = signature.outputs[0];
  return with_floating_type(written.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int kWidth = runtime::kOperandAlignment / sizeof(T);
    if (op.winner_dtype() == DType::int32) {
      return kernel_of_width<Runner, T, 1, std::int32_t>(op, signature);
    }
    return signature.aligned && written.shape[1] % kWidth == 0
               ? kernel_of_width<Runner, T, kWidth, std::uint8_t>(op, signature)
               : kernel_of_width<Runner, T, 1, std::uint8_t>(op, signature);
  });
}

}  // namespace reprise::ops::resampling
