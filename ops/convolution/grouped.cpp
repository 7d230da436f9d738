// Chooses the constants of cuda_grouped.cuh.

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "ops/convolution/tiles.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {
namespace {

constexpr int kWarp = 32;
constexpr std::int64_t kPackChannels = 8;
constexpr std::int64_t kPackBytes = 16;
constexpr std::int64_t kSharedBytes = 48 << 10;

/// How a block's warps share its groups.
struct WarpShare {
  std::int64_t packs =
      1;  ///< Of one warp: its own, or for a filter's gradient those that it reads.
  std::int64_t warps = 1;  ///< Of one group.
  std::int64_t groups = 1;
  std::int64_t registers = 0;  ///< That hold a thread's weights or their gradients.

  [[nodiscard]] static std::optional<WarpShare> of(const TiledProblem& p) {
    constexpr std::int64_t kMostRegisters = 84;
    constexpr std::int64_t kMostWarps = 16;
    const bool of_filter = p.role == Role::filter;
    const std::int64_t taps = p.rows.taps * p.columns.taps;
    const std::int64_t own = p.own_of_group / kPackChannels;
    const std::int64_t read = p.read_of_group / kPackChannels;
    const std::int64_t all = of_filter ? read : own;
    const std::int64_t of_pack = taps * (of_filter ? 4 : read);
    WarpShare share{.packs = std::min<std::int64_t>({all, kMostRegisters / of_pack, 3})};
    if (of_filter && of_pack <= 100) share.packs = std::max<std::int64_t>(share.packs, 1);
    if (share.packs == 0) return std::nullopt;
    while (all % share.packs != 0) --share.packs;
    share.registers = share.packs * of_pack;
    share.warps = all / share.packs * (of_filter ? divide_up(own, 2) : 1);
    if (share.warps > kMostWarps) return std::nullopt;
    // About a cache line of channels, in strips of equal width. Gradients of wide filters take half
    // of that, which leaves half as many sums for the second launch.
    const std::int64_t most_packs = of_filter && read > 2 ? 5 : 9;
    const std::int64_t groups = p.channels / p.own_of_group;
    const std::int64_t most =
        std::clamp<std::int64_t>(most_packs / std::max(own, read), 1, kMostWarps / share.warps);
    share.groups = divide_up(groups, divide_up(groups, most));
    return share;
  }
};

// The tile that moves the fewest packs and leaves the fewest rows of its matrices idle, among those
// that shared memory holds. Returns whether there is one.
bool choose_tile(const TiledProblem& p, std::int64_t groups, TiledProblem::Cover& cover) {
  constexpr std::int64_t kOfAnyTile = 48;
  const auto pitch = [&](std::int64_t of_group) {
    return (groups * of_group / kPackChannels | 1) * kPackBytes;
  };
  const std::int64_t phases = std::int64_t{p.rows.grain()} * p.columns.grain();
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const int cell_rows : {1, 2, 4, 7, 8}) {
    for (const int cell_columns : {4, 7, 8, 14, 16, 32, 64}) {
      const int height = cell_rows * p.rows.grain();
      const int width = cell_columns * p.columns.grain();
      const std::int64_t window =
          p.rows.window(height, p.rows.taps) * p.columns.window(width, p.columns.taps);
      const std::int64_t cells = divide_up(std::int64_t{cell_rows} * cell_columns, kWarp) * kWarp;
      const std::int64_t held = p.role == Role::filter ? cells : std::int64_t{height} * width;
      const std::int64_t bytes = window * pitch(p.read_of_group) + held * pitch(p.own_of_group);
      const std::int64_t price = p.rows.tiles(height) * p.columns.tiles(width) *
                                 (window + cells * (1 + phases) + kOfAnyTile);
      if (bytes > kSharedBytes || price >= least) continue;
      least = price;
      cover.tile_rows = height;
      cover.tile_columns = width;
    }
  }
  return least < std::numeric_limits<std::int64_t>::max();
}

}  // namespace

std::optional<GeneratedConvolution> design_grouped(const TiledProblem& problem, int processors) {
  // Above this, cuDNN's kernels fill their tiles.
  constexpr std::int64_t kWidestGroup = 56;
  constexpr std::int64_t kRegisters = 1 << 16;
  constexpr std::int64_t kOtherRegisters = 64;
  const auto suits = [&](std::int64_t group) {
    return group % kPackChannels == 0 && group <= kWidestGroup;
  };
  if (problem.dtype == DType::float32 || !suits(problem.own_of_group) ||
      !suits(problem.read_of_group)) {
    return std::nullopt;
  }
  const std::optional<WarpShare> share = WarpShare::of(problem);
  if (!share) return std::nullopt;
  TiledProblem::Cover cover{
      .chunk_rows = problem.rows.taps,
      .strips = divide_up(problem.channels / problem.own_of_group, share->groups),
      .threads = static_cast<int>(share->groups * share->warps * kWarp)};
  if (!choose_tile(problem, share->groups, cover)) return std::nullopt;
  cover.resident_blocks = static_cast<int>(std::clamp<std::int64_t>(
      kRegisters / (cover.threads * (share->registers + kOtherRegisters)), 1, 4));
  cover.wanted_blocks = std::int64_t{processors} * cover.resident_blocks;
  return problem.finish(cover, fmt::format("constexpr int kGroups = {}, kWarpPacks = {};\n"
                                           "#include \"ops/convolution/cuda_grouped.cuh\"\n",
                                           share->groups, share->packs));
}

}  // namespace reprise::ops
