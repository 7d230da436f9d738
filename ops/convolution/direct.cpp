#include "ops/convolution/direct.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "ops/kernel/walk.h"

namespace reprise::ops {
namespace {

int knob(const char* name, int usual) { const char* t = std::getenv(name); return t ? std::atoi(t) : usual; }

constexpr int kMostThreads = 128;
constexpr int kSharedFloats = 8192;
/// Of the code for one tile, which is unrolled. More take seconds to compile.
constexpr int kMostTerms = 1500;

/// The height or the width of a problem.
struct Side {
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;
  std::int64_t read = 1;
  std::int64_t own = 1;
  bool of_image = false;

  Side(const ConvolutionProblem& problem, std::size_t which)
      : taps(problem.shape(Role::filter)[2 + which]),
        stride(problem.op.sweep.stride[which]),
        dilation(taps == 1 ? 1 : problem.op.sweep.dilation[which]),
        padding(problem.op.sweep.padding[which]),
        read(problem.shape(Role::image)[2 + which]),
        own(problem.shape(Role::result)[2 + which]),
        of_image(problem.op.computed == Role::image) {
    if (of_image) std::swap(read, own);
  }

  [[nodiscard]] bool is_usual() const {
    constexpr std::int64_t kMostTaps = 63;
    constexpr std::int64_t kFarthest = 1 << 20;
    return taps <= kMostTaps && stride <= 4 && (stride == 1 || dilation == 1) &&
           std::max(dilation, padding) <= kFarthest && std::max(read, own) <= kFarthest << 9U;
  }

  /// A tile's size is a multiple of this.
  [[nodiscard]] int grain() const { return of_image ? static_cast<int>(stride) : 1; }

  [[nodiscard]] std::int64_t tiles(int tile) const {
    const std::int64_t covered = own + (of_image ? padding % stride : 0);
    return divide_up(covered, tile * dilation) * std::min(dilation, covered);
  }

  [[nodiscard]] std::int64_t window(int tile, std::int64_t of_taps) const {
    return of_image ? (tile - 1) / stride + (of_taps - 1) / stride + 1
                    : (tile - 1) * stride + of_taps;
  }

  [[nodiscard]] DirectConvolution::Extent extent(int tile) const {
    return {.read = static_cast<int>(read),
            .own = static_cast<int>(own),
            .padding = static_cast<int>(padding),
            .tiles = static_cast<int>(tiles(tile))};
  }
};

/// The constants of the template, each chosen from those before it.
class Design {
 public:
  explicit Design(const ConvolutionProblem& problem)
      : role_(problem.op.computed),
        dtype_(problem.dtype),
        rows_(problem, 0),
        columns_(problem, 1),
        images_(problem.shape(Role::image)[0]),
        channels_(problem.shape(rows_.of_image ? Role::image : Role::result)[1]),
        own_of_group_(channels_ / problem.op.sweep.groups),
        read_of_group_(problem.shape(rows_.of_image ? Role::result : Role::image)[1] /
                       problem.op.sweep.groups) {}

  /// Returns whether the template takes the problem.
  [[nodiscard]] bool choose() {
    constexpr std::int64_t kWidestGroup = 8;
    if (!rows_.is_usual() || !columns_.is_usual() ||
        std::max(own_of_group_, read_of_group_) > kWidestGroup) {
      return false;
    }
    choose_own_channels();
    return choose_chunk() && choose_lanes() && choose_tile();
  }

  [[nodiscard]] std::optional<DirectConvolution> finish(bool aligned, int processors) const {
    DirectConvolution result{.source = source(aligned), .threads = teams() * lanes_};
    const std::int64_t tiles = images_ * rows_.tiles(tile_rows_) * columns_.tiles(tile_columns_);
    const std::int64_t strips = divide_up(channels_, std::int64_t{lanes_} * own_);
    if (role_ == Role::filter) result.chunks = static_cast<unsigned>(rows_.taps / chunk_rows_);
    // Each part of a filter's gradient is one more for the second launch to add.
    const int waves = role_ == Role::filter ? 1 : knob("DW_WAVES", 4);
    const std::int64_t wanted = std::int64_t{processors} * resident_blocks() * waves;
    const std::int64_t rounds = divide_up(tiles, teams());
    const std::int64_t turns =
        divide_up(rounds, std::max<std::int64_t>(wanted / (strips * result.chunks), 1));
    const std::int64_t parts = divide_up(rounds, turns);
    if (std::max(tiles, strips * parts) > std::numeric_limits<int>::max() / 2) return std::nullopt;
    result.geometry = {.extents = {rows_.extent(tile_rows_), columns_.extent(tile_columns_)},
                       .tiles = static_cast<int>(tiles),
                       .turns = static_cast<int>(turns),
                       .parts = static_cast<int>(parts)};
    result.blocks = static_cast<unsigned>(strips * parts);
    if (role_ == Role::filter) {
      result.workspace_bytes = parts * channels_ * weights_of_channel() * sizeof(float);
    }
    return result;
  }

 private:
  [[nodiscard]] std::int64_t weights_of_channel() const {
    return rows_.taps * columns_.taps * read_of_group_;
  }
  [[nodiscard]] std::int64_t weights_of_chunk() const {
    return chunk_rows_ * columns_.taps * read_of_group_ * own_;
  }
  [[nodiscard]] std::int64_t read_channels() const {
    return std::max<std::int64_t>(own_ / own_of_group_, 1) * read_of_group_;
  }
  [[nodiscard]] int teams() const { return kMostThreads / lanes_; }

  // Few taps leave the time to the loads, which are then worth making wider.
  void choose_own_channels() {
    constexpr std::int64_t kFewWeights = 9;
    const bool is_wide = role_ != Role::filter && read_of_group_ > 1;
    own_ = knob("DW_OWN", weights_of_channel() <= kFewWeights ? 4 : 2);
    if (is_wide) own_ = 4;
    while (channels_ % own_ != 0 || (own_ % own_of_group_ != 0 && own_of_group_ % own_ != 0)) {
      own_ /= 2;
    }
  }

  // A filter that is too large for the registers goes row by row.
  bool choose_chunk() {
    constexpr std::int64_t kMostWeights = 100;
    constexpr std::int64_t kMostOfRow = kSharedFloats / kMostThreads;
    chunk_rows_ = rows_.taps;
    const bool may_split = !rows_.of_image || rows_.stride == 1;
    const std::int64_t most = role_ == Role::filter ? kMostWeights : may_split ? 3 * kMostWeights / 2 : 4 * kMostWeights;
    if (weights_of_chunk() > most && may_split) chunk_rows_ = 1;
    if (role_ != Role::filter) return weights_of_chunk() <= 4 * kMostWeights;
    while (own_ > 1 && weights_of_chunk() / chunk_rows_ > kMostOfRow) own_ /= 2;
    return weights_of_chunk() / chunk_rows_ <= kMostOfRow;
  }

  // The number that leaves the fewest threads idle, and the fewest bytes of each sector unused.
  bool choose_lanes() {
    constexpr int kSectorBytes = 32;
    const std::int64_t all = channels_ / own_;
    std::int64_t most = std::min<std::int64_t>(all, knob("DW_LANES", 32));
    if (role_ != Role::filter) {
      most = std::min(most, kSharedFloats / (weights_of_channel() * own_) - 1);
    }
    double best = 0;
    for (int lanes = 1; lanes <= most; ++lanes) {
      const auto bytes = static_cast<int>(size_bytes(dtype_)) * lanes * own_;
      const int waste = lanes == all ? 0 : kSectorBytes / (bytes % kSectorBytes == 0 ? 4 : 1);
      const double share = static_cast<double>(all * (kMostThreads / lanes) * bytes) /
                           static_cast<double>(divide_up(all, lanes) * (bytes + waste));
      if (share >= best) lanes_ = lanes;
      best = std::max(best, share);
    }
    return most > 0;
  }

  // The shape that takes the fewest instructions for the whole image.
  bool choose_tile() {
    const std::int64_t most_cells = std::max<std::int64_t>(knob("DW_SUMS", 32) / own_, rows_.grain() * columns_.grain());
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (const int height : {1, 2, 3, 4}) {
      for (const int width : {1, 2, 3, 4, 6, 7, 8, 14, 16}) {
        if (height % rows_.grain() != 0 || width % columns_.grain() != 0) continue;
        const std::int64_t terms =
            height / rows_.grain() * width / columns_.grain() * weights_of_chunk();
        const std::int64_t row = columns_.window(width, columns_.taps);
        const bool is_least = height * width == rows_.grain() * columns_.grain();
        const std::int64_t row_words = row * divide_up(read_channels() * static_cast<std::int64_t>(size_bytes(dtype_)), 4);
        if (!is_least && (height * width > most_cells || terms > knob("DW_TERMS", kMostTerms) || row_words > 48)) continue;
        constexpr std::int64_t kOfTile = 100;
        const std::int64_t loads = rows_.window(height, chunk_rows_) * row;
        const std::int64_t price = rows_.tiles(height) * columns_.tiles(width) *
                                   (terms + loads * (4 + read_channels()) + kOfTile);
        if (price >= least) continue;
        least = price;
        tile_rows_ = height;
        tile_columns_ = width;
      }
    }
    return tile_rows_ > 0;
  }

  // As many as leave a thread the registers for its sums, its weights and a few rows of pixels.
  [[nodiscard]] int resident_blocks() const {
    const std::int64_t held = std::int64_t{tile_rows_} * tile_columns_ * own_ + weights_of_chunk();
    if (held > 100) return role_ == Role::filter ? 2 : 3;
    return held > 72 ? 3 + knob("DW_MID", 0) : knob("DW_RES", 4);
  }

  [[nodiscard]] std::string source(bool aligned) const {
    return fmt::format(
        "#define T {}\n#define REPRISE_OF_FILTER {:d}\n"
        "constexpr bool kOfImage = {}, kAligned = {}, kIsBfloat16 = {};\n"
        "constexpr int kOwnChannels = {}, kOwnOfGroup = {}, kReadOfGroup = {}, kOwn = {};\n"
        "constexpr int kTeams = {}, kLanes = {}, kResidentBlocks = {}, kChunkRows = {};\n"
        "constexpr int kTapRows = {}, kRowStride = {}, kRowDilation = {}, kTileRows = {};\n"
        "constexpr int kTapColumns = {}, kColumnStride = {}, kColumnDilation = {}, "
        "kTileColumns = {};\n#include \"ops/convolution/cuda_direct.cuh\"\n",
        to_string(dtype_), role_ == Role::filter, rows_.of_image, aligned,
        dtype_ == DType::bfloat16, channels_, own_of_group_, read_of_group_, own_, teams(), lanes_,
        resident_blocks(), chunk_rows_, rows_.taps, rows_.stride, rows_.dilation, tile_rows_,
        columns_.taps, columns_.stride, columns_.dilation, tile_columns_);
  }

  Role role_;
  DType dtype_;
  Side rows_;
  Side columns_;
  std::int64_t images_;
  std::int64_t channels_;
  std::int64_t own_of_group_;
  std::int64_t read_of_group_;
  int own_ = 1;
  std::int64_t chunk_rows_ = 1;
  int lanes_ = 1;
  int tile_rows_ = 0;
  int tile_columns_ = 0;
};

}  // namespace

std::optional<DirectConvolution> DirectConvolution::of(const ConvolutionProblem& problem,
                                                       bool aligned, int processors) {
  Design design(problem);
  if (problem.op.sweep.groups == 1 || !design.choose()) return std::nullopt;
  return design.finish(aligned, processors);
}

}  // namespace reprise::ops
