#pragma once

// What each op of batch norm does once for a channel, on either backend. Each of these structs
// is made from a signature, and `bind` gives a copy of it the addresses of one launch.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/element.h"
#include "ops/norm/batch_norm.h"

namespace reprise::ops::norm {

/// `x` as a dense matrix with a column for each channel.
struct ChannelMatrix {
  std::int64_t rows = 0;
  std::int64_t channels = 0;

  [[nodiscard]] static ChannelMatrix of(const Layout& x) {
    return {.rows = x.element_count() / std::max<std::int64_t>(x.shape[1], 1),
            .channels = x.shape[1]};
  }
};

REPRISE_HOST_DEVICE inline float inverse_deviation(float variance, float epsilon) {
  return 1 / ::sqrtf(variance + epsilon);
}

struct StatisticsWriter {
  static constexpr bool kReadsGradient = false;

  float momentum = 0;
  float to_unbiased = 1;
  std::int64_t running_mean_stride = 0;
  std::int64_t running_variance_stride = 0;
  float* mean = nullptr;
  float* variance = nullptr;
  float* running_mean = nullptr;
  float* running_variance = nullptr;

  StatisticsWriter(const BatchStatistics& op, const Signature& signature) : momentum(op.momentum) {
    if (signature.outputs.size() == 2) return;
    const auto rows = static_cast<double>(ChannelMatrix::of(signature.inputs[0]).rows);
    to_unbiased = static_cast<float>(rows / (rows - 1));
    running_mean_stride = signature.outputs[2].strides[0];
    running_variance_stride = signature.outputs[3].strides[0];
  }

  void bind(const Launch& launch) {
    mean = static_cast<float*>(launch.outputs[0]);
    variance = static_cast<float*>(launch.outputs[1]);
    if (launch.outputs.size() == 2) return;
    running_mean = static_cast<float*>(launch.outputs[2]);
    running_variance = static_cast<float*>(launch.outputs[3]);
  }

  REPRISE_HOST_DEVICE void write(std::int64_t channel, float its_mean, float its_variance) const {
    mean[channel] = its_mean;
    variance[channel] = its_variance;
    if (running_mean == nullptr) return;
    move_toward(running_mean[channel * running_mean_stride], its_mean);
    move_toward(running_variance[channel * running_variance_stride], its_variance * to_unbiased);
  }

  REPRISE_HOST_DEVICE void move_toward(float& running, float value) const {
    running = ::fmaf(momentum, value, (1 - momentum) * running);
  }
};

struct SumsWriter {
  static constexpr bool kReadsGradient = true;

  float epsilon = 0;
  const float* mean = nullptr;
  const float* variance = nullptr;
  float* weight_gradient = nullptr;
  float* bias_gradient = nullptr;

  void bind(const Launch& launch) {
    mean = static_cast<const float*>(launch.inputs[2]);
    variance = static_cast<const float*>(launch.inputs[3]);
    weight_gradient = static_cast<float*>(launch.outputs[0]);
    bias_gradient = static_cast<float*>(launch.outputs[1]);
  }

  /// From the sums of the gradient and of gradient × (x - mean).
  REPRISE_HOST_DEVICE void write(std::int64_t channel, float sum, float products) const {
    weight_gradient[channel] = products * inverse_deviation(variance[channel], epsilon);
    bias_gradient[channel] = sum;
  }
};

/// An element becomes (x - mean) × slope + offset + gradient × gain. Folding the mean into the
/// offset would lose digits where it is large. It has no initializers, to fit in shared memory.
struct Line {
  float mean;
  float slope;
  float offset;
  float gain;
};

struct ResultLines {
  static constexpr bool kReadsGradient = false;

  BatchNorm op;
  const float* mean = nullptr;
  const float* variance = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;

  void bind(const Launch& launch) {
    mean = static_cast<const float*>(launch.inputs[1]);
    variance = static_cast<const float*>(launch.inputs[2]);
    weight = op.affine.weight(launch);
    bias = op.affine.bias(launch);
  }

  [[nodiscard]] REPRISE_HOST_DEVICE Line at(std::int64_t channel) const {
    const float scale = inverse_deviation(variance[channel], op.epsilon);
    return {.mean = mean[channel],
            .slope = weight ? scale * weight[channel] : scale,
            .offset = bias ? bias[channel] : 0,
            .gain = 0};
  }
};

struct GradientLines {
  static constexpr bool kReadsGradient = true;

  BatchNormGradient op;
  float rows = 0;
  const float* mean = nullptr;
  const float* variance = nullptr;
  const float* weight_gradient = nullptr;
  const float* bias_gradient = nullptr;
  const float* weight = nullptr;

  GradientLines(const BatchNormGradient& settings, const Signature& signature)
      : op(settings), rows(static_cast<float>(ChannelMatrix::of(signature.inputs[0]).rows)) {}

  void bind(const Launch& launch) {
    mean = static_cast<const float*>(launch.inputs[2]);
    variance = static_cast<const float*>(launch.inputs[3]);
    weight_gradient = static_cast<const float*>(launch.inputs[4]);
    bias_gradient = static_cast<const float*>(launch.inputs[5]);
    weight = op.affine.weight(launch);
  }

  [[nodiscard]] REPRISE_HOST_DEVICE Line at(std::int64_t channel) const {
    const float scale = inverse_deviation(variance[channel], op.epsilon);
    const float gain = weight ? scale * weight[channel] : scale;
    return {.mean = mean[channel],
            .slope = -gain * scale * (weight_gradient[channel] / rows),
            .offset = -gain * (bias_gradient[channel] / rows),
            .gain = gain};
  }
};

}  // namespace reprise::ops::norm
