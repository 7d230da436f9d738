#pragma once

// Ops that rearrange elements. Views share their operand's memory and launch nothing.

#include <cstdint>
#include <optional>
#include <vector>

#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// One size may be -1, and is inferred. It is a view if the strides allow one, and else a copy.
[[nodiscard]] Tensor reshape(const Tensor& x, const Shape& shape,
                             SourceLine where = SourceLine::current());
/// Reshapes the axes from `first` to `last`, both included, into one.
[[nodiscard]] Tensor flatten(const Tensor& x, int first = 0, int last = -1,
                             SourceLine where = SourceLine::current());
/// Drops `axis` if its size is 1 or, if none is given, all axes of that size.
[[nodiscard]] Tensor squeeze(const Tensor& x, std::optional<int> axis = {},
                             SourceLine where = SourceLine::current());
/// Adds an axis of size 1, which is `axis` of the view.
[[nodiscard]] Tensor unsqueeze(const Tensor& x, int axis, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor transpose(const Tensor& x, int axis0 = -2, int axis1 = -1,
                               SourceLine where = SourceLine::current());
/// Axis `i` of the view is axis `axes[i]` of `x`.
[[nodiscard]] Tensor permute(const Tensor& x, const std::vector<int>& axes,
                             SourceLine where = SourceLine::current());
/// The indices from `begin` up to `end` along `axis`, with 0 <= begin <= end <= its size.
[[nodiscard]] Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end,
                           SourceLine where = SourceLine::current());
/// Every `step`th of those indices, starting with `begin`.
[[nodiscard]] Tensor strided_slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end,
                                   std::int64_t step, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor broadcast_to(const Tensor& x, const Shape& shape,
                                  SourceLine where = SourceLine::current());
/// Views of `size` indices each along `axis`. The last may be shorter.
[[nodiscard]] std::vector<Tensor> split(const Tensor& x, std::int64_t size, int axis = 0,
                                        SourceLine where = SourceLine::current());
/// A view for each index along `axis`, without that axis.
[[nodiscard]] std::vector<Tensor> unbind(const Tensor& x, int axis = 0,
                                         SourceLine where = SourceLine::current());

/// `x` in row-major order without gaps: `x` itself if it is so, and else a copy.
[[nodiscard]] Tensor contiguous(const Tensor& x, SourceLine where = SourceLine::current());
/// Likewise with the channels of [batch, channels, ...] innermost, as convolutions take them.
[[nodiscard]] Tensor to_channels_last(const Tensor& x, SourceLine where = SourceLine::current());

// Copies.

/// It has no gaps, and the order of axes in memory that `x` has.
[[nodiscard]] Tensor clone(const Tensor& x, SourceLine where = SourceLine::current());
/// Like `clone`, with the indices along each of `axes` in reverse order.
[[nodiscard]] Tensor flip(const Tensor& x, const std::vector<int>& axes,
                          SourceLine where = SourceLine::current());
[[nodiscard]] Tensor concat(const std::vector<Tensor>& parts, int axis = 0,
                            SourceLine where = SourceLine::current());
/// Joins tensors of one shape along a new axis.
[[nodiscard]] Tensor stack(const std::vector<Tensor>& parts, int axis = 0,
                           SourceLine where = SourceLine::current());

/// Adds `value` before and after axes. `widths` has a pair for each of the last axes, starting with
/// the last: {left, right, top, bottom}. A negative width crops.
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<std::int64_t>& widths, double value = 0,
                         SourceLine where = SourceLine::current());

}  // namespace reprise
