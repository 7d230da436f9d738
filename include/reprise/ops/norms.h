#pragma once

// Normalizations of a floating tensor, with statistics in float32. `weight` and `bias` may each be
// undefined, and may be float32 beside a narrower `x`.

#include <cstdint>
#include <optional>

#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

struct BatchNormOptions {
  /// Uses the batch's statistics, and moves the running ones toward them in place.
  bool training = false;
  double momentum = 0.1;
  double epsilon = 1e-5;
};

/// For `x` [batch, channels, ...], and [channels] for the others. The running statistics are
/// float32, and may both be undefined in training. The result has its channels last in memory.
[[nodiscard]] Tensor batch_norm(const Tensor& x, const Tensor& running_mean,
                                const Tensor& running_variance, const Tensor& weight,
                                const Tensor& bias, const BatchNormOptions& options = {},
                                SourceLine where = SourceLine::current());

struct LayerNormOptions {
  int axes = 1;  ///< How many of the last axes are normalized together.
  /// By default 1e-5, and for `rms_norm` the machine epsilon of float32.
  std::optional<double> epsilon;
};

[[nodiscard]] Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                                const LayerNormOptions& options = {},
                                SourceLine where = SourceLine::current());
[[nodiscard]] Tensor rms_norm(const Tensor& x, const Tensor& weight = {},
                              const LayerNormOptions& options = {},
                              SourceLine where = SourceLine::current());

/// For `x` [batch, channels, ...], whose channels `groups` divides.
[[nodiscard]] Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight = {},
                                const Tensor& bias = {}, double epsilon = 1e-5,
                                SourceLine where = SourceLine::current());

}  // namespace reprise
