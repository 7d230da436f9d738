#include "ops/convolution/tiles.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/kernel/index_map.h"

namespace reprise::ops {
namespace {

GeneratedConvolution::Extent extent_of(const TiledSide& side, int tile) {
  const std::int64_t reach =
      (side.own - 1) * side.stride + (side.taps - 1) * side.dilation + 1 - side.padding;
  const std::int64_t used =
      side.of_image ? side.read : std::clamp<std::int64_t>(reach, 0, side.read);
  return {.read = static_cast<int>(side.read),
          .used = static_cast<int>(used),
          .own = static_cast<int>(side.own),
          .padding = static_cast<int>(side.padding),
          .tiles = static_cast<int>(side.tiles(tile))};
}

}  // namespace

TiledSide::TiledSide(const ConvolutionProblem& problem, std::size_t which)
    : taps(problem.shape(Role::filter)[2 + which]),
      stride(problem.op.sweep.stride[which]),
      dilation(taps == 1 ? 1 : problem.op.sweep.dilation[which]),
      padding(problem.op.sweep.padding[which]),
      read(problem.shape(Role::image)[2 + which]),
      own(problem.shape(Role::result)[2 + which]),
      of_image(problem.op.computed == Role::image) {
  if (of_image) std::swap(read, own);
}

// The last two keep every index of a pixel within 32 bits.
bool TiledSide::is_usual() const {
  constexpr std::int64_t kMostTaps = 63;
  constexpr std::int64_t kFarthest = 1 << 20;
  constexpr std::int64_t kLongest = 1 << 29;
  return taps <= kMostTaps && stride <= 4 && (stride == 1 || dilation == 1) &&
         std::max(dilation, padding) <= kFarthest && std::max(read, own) <= kLongest;
}

std::int64_t TiledSide::tiles(int tile) const {
  const std::int64_t covered = own + (of_image ? padding % stride : 0);
  return divide_up(covered, tile * dilation) * std::min(dilation, covered);
}

std::int64_t TiledSide::window(int tile, std::int64_t of_taps) const {
  return of_image ? (tile - 1) / stride + (of_taps - 1) / stride + 1
                  : (tile - 1) * stride + of_taps;
}

TiledProblem::TiledProblem(const ConvolutionProblem& problem)
    : role(problem.op.computed),
      dtype(problem.dtype),
      rows(problem, 0),
      columns(problem, 1),
      images(problem.shape(Role::image)[0]),
      channels(problem.shape(rows.of_image ? Role::image : Role::result)[1]),
      own_of_group(channels / problem.op.sweep.groups),
      read_of_group(problem.shape(rows.of_image ? Role::result : Role::image)[1] /
                    problem.op.sweep.groups) {}

std::optional<GeneratedConvolution> TiledProblem::finish(const Cover& cover,
                                                         const std::string& rest) const {
  const bool of_filter = role == Role::filter;
  const std::int64_t tiles =
      images * rows.tiles(cover.tile_rows) * columns.tiles(cover.tile_columns);
  const std::int64_t chunks = of_filter ? rows.taps / cover.chunk_rows : 1;
  const std::int64_t rounds = divide_up(tiles, cover.tiles_at_once);
  const std::int64_t turns =
      divide_up(rounds, std::max<std::int64_t>(cover.wanted_blocks / (cover.strips * chunks), 1));
  const std::int64_t parts = divide_up(rounds, turns);
  if (std::max(tiles, cover.strips * parts) > std::numeric_limits<int>::max() / 2) {
    return std::nullopt;
  }
  std::string source = fmt::format(
      "#define T {}\n#define REPRISE_OF_FILTER {:d}\n#define REPRISE_BFLOAT16 {:d}\n"
      "constexpr bool kOfImage = {};\n"
      "constexpr int kOwnChannels = {}, kOwnOfGroup = {}, kReadOfGroup = {};\n"
      "constexpr int kThreads = {}, kResidentBlocks = {}, kChunkRows = {};\n"
      "constexpr int kTapRows = {}, kRowStride = {}, kRowDilation = {}, kTileRows = {};\n"
      "constexpr int kTapColumns = {}, kColumnStride = {}, kColumnDilation = {}, "
      "kTileColumns = {};\n{}",
      to_string(dtype), of_filter, dtype == DType::bfloat16, rows.of_image, channels, own_of_group,
      read_of_group, cover.threads, cover.resident_blocks, cover.chunk_rows, rows.taps, rows.stride,
      rows.dilation, cover.tile_rows, columns.taps, columns.stride, columns.dilation,
      cover.tile_columns, rest);
  constexpr std::int64_t kShiftedSums = 4;
  std::int64_t partials = with_statistics ? kShiftedSums : 0;
  if (of_filter) partials = weights_of_channel();
  return GeneratedConvolution{.source = std::move(source),
                              .geometry = {.extents = {extent_of(rows, cover.tile_rows),
                                                       extent_of(columns, cover.tile_columns)},
                                           .tiles = static_cast<int>(tiles),
                                           .turns = static_cast<int>(turns),
                                           .parts = static_cast<int>(parts)},
                              .threads = cover.threads,
                              .blocks = static_cast<unsigned>(cover.strips * parts),
                              .chunks = static_cast<unsigned>(chunks),
                              .workspace_bytes = parts * channels * partials * sizeof(float)};
}

std::optional<GeneratedConvolution> GeneratedConvolution::of(const ConvolutionProblem& problem,
                                                             bool aligned, int processors) {
  const TiledProblem tiled(problem);
  if (problem.op.sweep.groups == 1 || !tiled.rows.is_usual() || !tiled.columns.is_usual()) {
    return std::nullopt;
  }
  if (aligned) {
    if (auto grouped = design_grouped(tiled, processors)) return grouped;
  }
  return design_direct(tiled, aligned, processors);
}

std::optional<GeneratedConvolution> GeneratedConvolution::with_statistics(
    const ConvolutionProblem& problem, bool aligned, int processors) {
  TiledProblem tiled(problem);
  tiled.with_statistics = true;
  if (!tiled.rows.is_usual() || !tiled.columns.is_usual()) return std::nullopt;
  return design_direct(tiled, aligned, processors);
}

}  // namespace reprise::ops
