// Chooses the constants of cuda_direct.cuh, each from those before it.

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "ops/convolution/tiles.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {
namespace {

constexpr int kMostThreads = 128;
constexpr int kSharedFloats = 8192;

class DirectDesign {
 public:
  explicit DirectDesign(const TiledProblem& problem)
      : p_(&problem), of_filter_(problem.role == Role::filter) {}

  /// Returns whether the template takes the problem.
  [[nodiscard]] bool choose() {
    choose_own_channels();
    return choose_chunk() && choose_lanes() && choose_tile();
  }

  [[nodiscard]] std::optional<GeneratedConvolution> finish(bool aligned, int processors) {
    cover_.strips = divide_up(p_->channels, std::int64_t{lanes_} * own_);
    cover_.tiles_at_once = kMostThreads / lanes_;
    cover_.threads = cover_.tiles_at_once * lanes_;
    // As many as leave a thread the registers for its sums, its weights and a few rows of pixels.
    const std::int64_t held =
        std::int64_t{cover_.tile_rows} * cover_.tile_columns * own_ + weights_of_chunk();
    cover_.resident_blocks = held > 72 ? 3 : 4;
    if (of_filter_ && held > 100) cover_.resident_blocks = 2;
    // Each block loads its weights first, or leaves sums for the second launch to add.
    const bool is_light =
        !of_filter_ && !p_->with_statistics && p_->weights_of_channel() <= kFewWeights;
    cover_.wanted_blocks = std::int64_t{processors} * cover_.resident_blocks * (is_light ? 8 : 1);
    return p_->finish(cover_, fmt::format("constexpr bool kAligned = {}, kHasStatistics = {};\n"
                                          "constexpr int kOwn = {}, kLanes = {};\n"
                                          "#include \"ops/convolution/cuda_direct.cuh\"\n",
                                          aligned, p_->with_statistics, own_, lanes_));
  }

 private:
  static constexpr std::int64_t kFewWeights = 9;

  [[nodiscard]] std::int64_t weights_of_row() const {
    return p_->columns.taps * p_->read_of_group * own_;
  }
  [[nodiscard]] std::int64_t weights_of_chunk() const {
    return cover_.chunk_rows * weights_of_row();
  }
  [[nodiscard]] std::int64_t read_channels() const {
    return std::max<std::int64_t>(own_ / p_->own_of_group, 1) * p_->read_of_group;
  }

  // Wider loads are worth their registers where a pixel serves few taps, or several channels.
  void choose_own_channels() {
    const bool strides = p_->role == Role::result && p_->columns.stride > 1;
    const bool is_wide =
        of_filter_ ? p_->weights_of_channel() <= kFewWeights : strides || p_->read_of_group > 1;
    own_ = is_wide ? 4 : 2;
    const std::int64_t group = p_->own_of_group;
    while (p_->channels % own_ != 0 || (own_ % group != 0 && group % own_ != 0)) own_ /= 2;
  }

  // A filter that is too large for the registers goes row by row.
  bool choose_chunk() {
    constexpr std::int64_t kMostOfRow = kSharedFloats / kMostThreads;
    cover_.chunk_rows = p_->rows.taps;
    if (weights_of_chunk() > (of_filter_ ? 100 : 150) && p_->rows.grain() == 1) {
      cover_.chunk_rows = 1;
    }
    if (!of_filter_) return weights_of_chunk() <= 400;
    while (own_ > 1 && weights_of_row() > kMostOfRow) own_ /= 2;
    return weights_of_row() <= kMostOfRow;
  }

  // The number that leaves the fewest threads idle, and the fewest bytes of each sector unused.
  bool choose_lanes() {
    constexpr int kSectorBytes = 32;
    const std::int64_t all = p_->channels / own_;
    std::int64_t most = std::min<std::int64_t>(all, 32);
    if (!of_filter_) most = std::min(most, kSharedFloats / (p_->weights_of_channel() * own_) - 1);
    double best = 0;
    for (int lanes = 1; lanes <= most; ++lanes) {
      const int bytes = static_cast<int>(size_bytes(p_->dtype)) * lanes * own_;
      int waste = bytes % kSectorBytes == 0 ? kSectorBytes / 4 : kSectorBytes;
      if (lanes == all) waste = 0;
      const std::int64_t useful = all * (kMostThreads / lanes) * bytes;
      const double share = static_cast<double>(useful) /
                           static_cast<double>(divide_up(all, lanes) * (bytes + waste));
      if (share >= best) lanes_ = lanes;
      best = std::max(best, share);
    }
    return most > 0;
  }

  // About how many instructions a tile takes, unless it is too large.
  [[nodiscard]] std::optional<std::int64_t> instructions_of(int height, int width) const {
    // The code for one tile is unrolled, and more would take seconds to compile.
    constexpr std::int64_t kMostTerms = 1500;
    constexpr std::int64_t kMostRowBytes = 192;
    constexpr std::int64_t kOfAnyTile = 100;
    const int grain = p_->rows.grain() * p_->columns.grain();
    const std::int64_t terms = height * width / grain * weights_of_chunk();
    const std::int64_t row = p_->columns.window(width, p_->columns.taps);
    const std::int64_t pixel_bytes = std::max<std::int64_t>(
        read_channels() * static_cast<std::int64_t>(size_bytes(p_->dtype)), 4);
    const bool fits = height * width * own_ <= (of_filter_ ? 32 : 56) && terms <= kMostTerms &&
                      row * pixel_bytes <= kMostRowBytes;
    if (!fits && height * width > grain) return std::nullopt;
    const std::int64_t loads = p_->rows.window(height, cover_.chunk_rows) * row;
    return terms + loads * (4 + read_channels()) + kOfAnyTile;
  }

  // The shape that takes the fewest instructions for the whole image.
  bool choose_tile() {
    constexpr std::int64_t kNone = std::numeric_limits<std::int64_t>::max();
    std::int64_t least = kNone;
    for (const int height : {1, 2, 3, 4}) {
      for (const int width : {1, 2, 3, 4, 6, 7, 8, 14, 16}) {
        if (height % p_->rows.grain() != 0 || width % p_->columns.grain() != 0) continue;
        const std::optional<std::int64_t> each = instructions_of(height, width);
        const std::int64_t price =
            each ? p_->rows.tiles(height) * p_->columns.tiles(width) * *each : kNone;
        if (price >= least) continue;
        least = price;
        cover_.tile_rows = height;
        cover_.tile_columns = width;
      }
    }
    return least != kNone;
  }

  const TiledProblem* p_;
  bool of_filter_;
  int own_ = 1;
  int lanes_ = 1;
  TiledProblem::Cover cover_;
};

}  // namespace

std::optional<GeneratedConvolution> design_direct(const TiledProblem& problem, bool aligned,
                                                  int processors) {
  // Wider groups have more terms than the time of their bytes holds.
  constexpr std::int64_t kWidestGroup = 8;
  if (std::max(problem.own_of_group, problem.read_of_group) > kWidestGroup) return std::nullopt;
  DirectDesign design(problem);
  return design.choose() ? design.finish(aligned, processors) : std::nullopt;
}

}  // namespace reprise::ops
