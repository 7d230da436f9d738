#pragma once

// Pooling and resizing of floating images [batch, channels, height, width]. Results have their
// channels last in memory.

#include <cstdint>
#include <optional>

#include "reprise/ops/size2d.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

struct PoolOptions {
  Size2d kernel;
  std::optional<Size2d> stride;  ///< The kernel's size by default.
  Size2d padding = 0;
  /// Counts a last window that starts inside the image and ends past its padding.
  bool ceil_mode = false;
  /// For an average: whether padding counts as zeros, or is left out.
  bool count_include_pad = true;
};

/// The gradient goes to the first largest element of each window.
[[nodiscard]] Tensor max_pool2d(const Tensor& x, const PoolOptions& options,
                                SourceLine where = SourceLine::current());
[[nodiscard]] Tensor avg_pool2d(const Tensor& x, const PoolOptions& options,
                                SourceLine where = SourceLine::current());
[[nodiscard]] Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size,
                                         SourceLine where = SourceLine::current());
[[nodiscard]] Tensor adaptive_max_pool2d(const Tensor& x, Size2d size,
                                         SourceLine where = SourceLine::current());

enum class Interpolation : std::uint8_t { nearest, bilinear };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::nearest;
  /// For bilinear: puts the corner pixels' centres on each other, and not the images' edges.
  bool align_corners = false;
};

[[nodiscard]] Tensor resize(const Tensor& x, Size2d size, const ResizeOptions& options = {},
                            SourceLine where = SourceLine::current());

}  // namespace reprise
