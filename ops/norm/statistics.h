#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "base/element.h"
#include "ops/base/op_of.h"
#include "ops/index_check/index_guard.h"

namespace reprise::ops::norm {

/// From `x`, which has its channels last and no gaps, to its mean and biased variance as dense
/// float32 [channels]. The running mean and variance, if there are any, come after both the inputs
/// and the outputs.
struct BatchStatistics {
  static constexpr std::string_view kKind = "batch_norm_statistics";

  float momentum = 0;

  [[nodiscard]] static double flops(const Signature& signature) {
    return 4 * static_cast<double>(signature.inputs[0].element_count());
  }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  /// On a GPU, writes the outputs without reading `x`. Its workspace holds float32 [parts, 4,
  /// channels]: for each part of the rows their count, a number near them, the sum of their
  /// distances from that, and the sum of the squares of those.
  [[nodiscard]] Kernel from_shifted_sums(const Device& device, const Signature& signature,
                                         unsigned parts) const;

  bool operator==(const BatchStatistics&) const = default;
};

/// `x` as a dense matrix with a column for each channel.
struct ChannelMatrix {
  std::int64_t rows = 0;
  std::int64_t channels = 0;

  [[nodiscard]] static ChannelMatrix of(const Layout& x) {
    return {.rows = x.element_count() / std::max<std::int64_t>(x.shape[1], 1),
            .channels = x.shape[1]};
  }
};

/// Stores the results of a channel, on either backend. `bind` gives it the addresses of a launch.
struct StatisticsWriter {
  float momentum = 0;
  float to_unbiased = 1;
  std::int64_t running_mean_stride = 0;
  std::int64_t running_variance_stride = 0;
  float* mean = nullptr;
  float* variance = nullptr;
  float* running_mean = nullptr;
  float* running_variance = nullptr;
  const float* fault_flag = nullptr;

  StatisticsWriter(const BatchStatistics& op, const Device& device, const Signature& signature)
      : momentum(op.momentum) {
    if (signature.outputs.size() == 2) return;
    fault_flag = IndexGuard::of(device, {}).flag;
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
    // The op that made a NaN of a bad index comes before this one, and has set the flag.
    const bool is_finite = ::fabsf(its_mean) <= FLT_MAX && its_variance <= FLT_MAX;
    if (!is_finite && *fault_flag != 0) return;
    move_toward(running_mean[channel * running_mean_stride], its_mean);
    move_toward(running_variance[channel * running_variance_stride], its_variance * to_unbiased);
  }

  REPRISE_HOST_DEVICE void move_toward(float& running, float value) const {
    running = ::fmaf(momentum, value, (1 - momentum) * running);
  }
};

}  // namespace reprise::ops::norm
