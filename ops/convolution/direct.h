#pragma once

// Convolutions whose groups have a few channels, as depthwise ones do, have no use for tensor
// cores. Their kernels are generated from cuda_direct.cuh. Nothing here needs a GPU.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "ops/convolution/convolution.h"

namespace reprise::ops {

inline constexpr const char* kDirectKernelName = "reprise_convolve";
/// The second launch of a filter's gradient.
inline constexpr const char* kFinishFilterKernelName = "reprise_finish_filter";

struct DirectConvolution {
  /// The template's `Extent`, along the height or the width.
  struct Extent {
    int read = 1;
    int own = 1;
    int padding = 0;
    int tiles = 1;
  };
  /// The template's `Geometry`.
  struct Geometry {
    std::array<Extent, 2> extents;
    int tiles = 1;
    int turns = 1;
    int parts = 1;
  };

  /// Holds the filter's sizes, but none of the image's.
  std::string source;
  Geometry geometry;
  int threads = 1;
  unsigned blocks = 1;
  unsigned chunks = 1;  ///< The second axis of the grid.
  std::size_t workspace_bytes = 0;

  /// There is none for wide groups and for a few unusual sweeps. `problem` is not empty.
  [[nodiscard]] static std::optional<DirectConvolution> of(const ConvolutionProblem& problem,
                                                           bool aligned, int processors);

  /// For a GPU only.
  [[nodiscard]] Kernel kernel(const Device& device, const ConvolutionProblem& problem) const;
};

}  // namespace reprise::ops
