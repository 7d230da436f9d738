#pragma once

// What the designs of generated convolutions share. Each cuts one tensor, its own, into tiles: the
// result, or the image for that one's gradient. A tile needs a window of the tensor that is read.

#include <cstdint>
#include <optional>
#include <string>

#include "ops/convolution/generated.h"

namespace reprise::ops {

/// The height or the width of a problem.
struct TiledSide {
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;
  std::int64_t read = 1;
  std::int64_t own = 1;
  bool of_image = false;

  TiledSide(const ConvolutionProblem& problem, std::size_t which);

  /// Whether the templates take it.
  [[nodiscard]] bool is_usual() const;
  /// A tile's size is a multiple of this.
  [[nodiscard]] int grain() const { return of_image ? static_cast<int>(stride) : 1; }
  [[nodiscard]] std::int64_t tiles(int tile) const;
  [[nodiscard]] std::int64_t window(int tile, std::int64_t of_taps) const;
};

struct TiledProblem {
  Role role;
  DType dtype;
  TiledSide rows;
  TiledSide columns;
  std::int64_t images;
  std::int64_t channels;  ///< Of the tensor that is cut.
  std::int64_t own_of_group;
  std::int64_t read_of_group;
  bool with_statistics = false;

  explicit TiledProblem(const ConvolutionProblem& problem);

  [[nodiscard]] std::int64_t weights_of_channel() const {
    return rows.taps * columns.taps * read_of_group;
  }

  /// How a design covers the problem.
  struct Cover {
    int tile_rows = 1;
    int tile_columns = 1;
    std::int64_t chunk_rows = 1;  ///< Of the filter, that are taken together.
    std::int64_t strips = 1;      ///< Of the channels.
    int threads = 1;
    int tiles_at_once = 1;  ///< In one block.
    int resident_blocks = 1;
    std::int64_t wanted_blocks = 1;
  };
  /// `rest` defines the design's own constants and includes its template. There is no result for
  /// more tiles than the kernels can number.
  [[nodiscard]] std::optional<GeneratedConvolution> finish(const Cover& cover,
                                                           const std::string& rest) const;
};

/// For cuda_direct.cuh.
[[nodiscard]] std::optional<GeneratedConvolution> design_direct(const TiledProblem& problem,
                                                                bool aligned, int processors);
/// For cuda_grouped.cuh, and aligned operands.
[[nodiscard]] std::optional<GeneratedConvolution> design_grouped(const TiledProblem& problem,
                                                                 int processors);

}  // namespace reprise::ops
