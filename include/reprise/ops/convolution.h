#pragma once

// Convolutions of one floating dtype, which like PyTorch's do not flip the filter. Shapes are
// [batch, channels, height, width], or without the height in 1-D. Results have their channels last
// in memory, and an input that does too is not copied.

#include <cstdint>

#include "reprise/ops/size2d.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// `Size` is one number in 1-D, and a `Size2d` in 2-D.
template <class Size>
struct ConvOptions {
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;
  std::int64_t groups = 1;
  /// For a transposed convolution: added to one side of the result. It is below the stride or
  /// the dilation.
  Size output_padding = 0;
};

using Conv1dOptions = ConvOptions<std::int64_t>;
using Conv2dOptions = ConvOptions<Size2d>;

/// `weight` is [out, in / groups, kernel...], and `bias` is [out] or undefined.
[[nodiscard]] Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                            const Conv1dOptions& options = {},
                            SourceLine where = SourceLine::current());
[[nodiscard]] Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                            const Conv2dOptions& options = {},
                            SourceLine where = SourceLine::current());

/// `weight` is [in, out / groups, kernel...].
[[nodiscard]] Tensor conv_transpose1d(const Tensor& x, const Tensor& weight,
                                      const Tensor& bias = {}, const Conv1dOptions& options = {},
                                      SourceLine where = SourceLine::current());
[[nodiscard]] Tensor conv_transpose2d(const Tensor& x, const Tensor& weight,
                                      const Tensor& bias = {}, const Conv2dOptions& options = {},
                                      SourceLine where = SourceLine::current());

}  // namespace reprise
