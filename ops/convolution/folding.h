#pragma once

// Tensor cores need 16 bytes of channels, and the first layer of a network has three. If that layer
// has a stride, each block of stride × stride pixels can be taken as one pixel with all their
// channels, and the convolution becomes one of stride 1 with a smaller filter.

#include <array>

#include "ops/convolution/convolution.h"

namespace reprise::ops {

[[nodiscard]] bool gains_from_folding(const Device& device, const Convolution& op, DType dtype,
                                      const Shape& image, const Shape& filter);

/// The image and the filter in `dtype` that give `result` without stride or padding. Gradients pass
/// through them. Zeros fill the filter up to whole blocks, so a NaN may reach one result further.
[[nodiscard]] std::array<Tensor, 2> fold_strides(const Sweep& sweep, const Tensor& image,
                                                 const Tensor& filter, const Shape& result,
                                                 DType dtype, SourceLine where);

}  // namespace reprise::ops
