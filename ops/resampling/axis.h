#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernel/index_map.h"

namespace reprise::ops {

/// The indices from `begin` up to `end`.
struct Interval {
  int begin = 0;
  int end = 0;

  [[nodiscard]] REPRISE_HOST_DEVICE int size() const { return end - begin; }
};

/// The inputs of one output. In an average or an interpolation, all but the first have one weight.
struct alignas(16) Window {
  Interval pixels;
  float first_weight = 0;
  float other_weight = 0;
};

/// How the outputs along the height or the width depend on the inputs along it. Every resampling
/// treats the two apart.
struct ResampledAxis {
  enum class Rule : std::uint8_t { sliding, adaptive, nearest, linear, linear_between_corners };

  /// Sums of a few numbers of at most this size fit in an int.
  static constexpr int kMaxSize = 1 << 29;

  Rule rule = Rule::sliding;
  int inputs = 1;
  int outputs = 1;
  // For sliding windows.
  int kernel = 1;
  int stride = 1;
  int padding = 0;
  bool counts_padding = true;

  bool operator==(const ResampledAxis&) const = default;

  /// The inputs that `output` reads: at least one. Neither end falls as `output` grows.
  [[nodiscard]] REPRISE_HOST_DEVICE Interval sources(int output) const {
    if (rule == Rule::sliding) {
      const int start = output * stride - padding;
      return {std::max(start, 0), std::min(start + kernel, inputs)};
    }
    if (rule == Rule::adaptive) return covering(std::int64_t{output} * inputs, inputs, outputs);
    if (rule == Rule::nearest) {
      // In float32 as in PyTorch, whose choice of pixel shows the rounding.
      const float scale = static_cast<float>(inputs) / static_cast<float>(outputs);
      const int input = std::min(static_cast<int>(static_cast<float>(output) * scale), inputs - 1);
      return {input, input + 1};
    }
    return covering(position(output), unit(), unit());
  }

  /// The outputs that read `input`, if any.
  [[nodiscard]] REPRISE_HOST_DEVICE Interval readers(int input) const {
    if (rule == Rule::sliding) {
      const int padded = input + padding;
      return {padded < kernel ? 0 : (padded - kernel) / stride + 1,
              std::min(padded / stride + 1, outputs)};
    }
    return {first_output([&](Interval read) { return read.end > input; }),
            first_output([&](Interval read) { return read.begin > input; })};
  }

  [[nodiscard]] REPRISE_HOST_DEVICE Window window(int output) const {
    const Interval pixels = sources(output);
    return {pixels, weight(output, pixels.begin), weight(output, pixels.end - 1)};
  }

  /// No output has more sources.
  [[nodiscard]] std::int64_t most_sources() const {
    if (rule == Rule::sliding) return std::min(kernel, inputs);
    if (rule == Rule::adaptive) {
      return std::min<std::int64_t>(inputs / outputs + (inputs % outputs == 0 ? 0 : 2), inputs);
    }
    return rule == Rule::nearest ? 1 : 2;
  }

 private:
  // The share of `input`, one of its sources, in an `output` that averages or interpolates.
  [[nodiscard]] REPRISE_HOST_DEVICE float weight(int output, int input) const {
    if (rule == Rule::nearest) return 1;
    if (rule == Rule::adaptive || !counts_padding) {
      return 1 / static_cast<float>(sources(output).size());
    }
    if (rule == Rule::sliding) {
      return 1 / static_cast<float>(std::min(inputs + 2 * padding - output * stride, kernel));
    }
    const std::int64_t distance = position(output) - input * unit();
    return static_cast<float>(unit() - std::max(distance, -distance)) / static_cast<float>(unit());
  }

  // The pixels of `pixel` units each that `length` units from `start` touch.
  REPRISE_HOST_DEVICE static Interval covering(std::int64_t start, std::int64_t length,
                                               std::int64_t pixel) {
    return {static_cast<int>(start / pixel), static_cast<int>(divide_up(start + length, pixel))};
  }

  // Interpolation counts in whole steps, so many to an input pixel, and so has no rounding.
  [[nodiscard]] REPRISE_HOST_DEVICE std::int64_t unit() const {
    return rule == Rule::linear ? 2 * outputs : std::max(outputs - 1, 1);
  }

  // From the first input's centre to that of `output`.
  [[nodiscard]] REPRISE_HOST_DEVICE std::int64_t position(std::int64_t output) const {
    if (rule == Rule::linear_between_corners) return output * (inputs - 1);
    const std::int64_t centre = (2 * output + 1) * inputs - outputs;
    return std::min(std::max<std::int64_t>(centre, 0), (inputs - 1) * unit());
  }

  template <class Predicate>
  [[nodiscard]] REPRISE_HOST_DEVICE int first_output(const Predicate& is_past) const {
    Interval open{0, outputs};
    while (open.size() > 0) {
      const int middle = open.begin + open.size() / 2;
      open =
          is_past(sources(middle)) ? Interval{open.begin, middle} : Interval{middle + 1, open.end};
    }
    return open.begin;
  }
};

}  // namespace reprise::ops
