#pragma once

// Kernels of Reprise's own for convolutions whose groups have few channels, where cuDNN's take many
// times their floor or seconds to compile. Only `kernel` needs a GPU.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "ops/convolution/convolution.h"

namespace reprise::ops {

struct GeneratedConvolution {
  /// The `Extent` of cuda_tiles.cuh, along the height or the width.
  struct Extent {
    int read = 1;
    int used = 1;
    int own = 1;
    int padding = 0;
    int tiles = 1;
  };
  /// Its `Geometry`.
  struct Geometry {
    std::array<Extent, 2> extents;
    int tiles = 1;
    int turns = 1;
    int parts = 1;
  };

  /// Holds the filter's sizes and the tile's, but none of the image's.
  std::string source;
  Geometry geometry;
  int threads = 1;
  unsigned blocks = 1;
  unsigned chunks = 1;  ///< The second axis of the grid.
  std::size_t workspace_bytes = 0;

  /// There is none for wide groups and for a few unusual sweeps. `problem` is not empty.
  [[nodiscard]] static std::optional<GeneratedConvolution> of(const ConvolutionProblem& problem,
                                                              bool aligned, int processors);
  /// For the result of a depthwise convolution. Its kernel also leaves in the workspace what
  /// `BatchStatistics::from_shifted_sums` takes.
  [[nodiscard]] static std::optional<GeneratedConvolution> with_statistics(
      const ConvolutionProblem& problem, bool aligned, int processors);

  [[nodiscard]] Kernel kernel(const Device& device, const ConvolutionProblem& problem) const;
};

}  // namespace reprise::ops
