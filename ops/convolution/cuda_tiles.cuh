// What the templates of convolutions share. Their tensors have the channels last. The generated
// source defines the element type `T` and the constants of tiles.cpp.
//
// Each template has a kernel `reprise_convolve(geometry, images, filter, results)`. For a filter's
// gradient, that leaves floats [parts, taps, kReadOfGroup, kOwnChannels] in the filter's place.

#include "ops/codegen/elements.cuh"

constexpr int kTaps = kTapRows * kTapColumns;

struct Extent {
  int read;
  /// The first of those that are read. The rest count as zeros, so a NaN there reaches nothing.
  int used;
  int own;
  int padding;
  int tiles;
};
struct Geometry {
  Extent vertical;
  Extent horizontal;
  int tiles;  ///< Of all images.
  int turns;  ///< The tiles that one team takes.
  int parts;
};

/// The height or the width. Pixels of a tile and of its window are `kDilation` apart, which is 1
/// unless the stride is.
template <int kTapCount, int kStride, int kDilation, int kTile>
struct Axis {
  static constexpr int kBack = (kTapCount - 1) / kStride;
  static constexpr int kWindow =
      kOfImage ? (kTile - 1) / kStride + kBack + 1 : (kTile - 1) * kStride + kTapCount;

  int own;   ///< The tile's first pixel.
  int read;  ///< The window's.

  /// For an image's gradient, every tile starts where the first tap of a result does.
  __device__ Axis(const Extent& extent, int tile) {
    own = tile / kDilation * (kTile * kDilation) + tile % kDilation;
    if constexpr (kOfImage) {
      read = (own + extent.padding) / kStride - kBack * kDilation;
      own -= extent.padding % kStride;
    } else {
      read = own * kStride - extent.padding;
    }
  }

  /// The tap that links pixels of the tile and of the window, or else -1.
  __device__ static constexpr int tap(int in_tile, int in_window) {
    const int number =
        kOfImage ? in_tile - (in_window - kBack) * kStride : in_window - in_tile * kStride;
    return number >= 0 && number < kTapCount ? number : -1;
  }
};
using Vertical = Axis<kChunkRows, kRowStride, kRowDilation, kTileRows>;
using Horizontal = Axis<kTapColumns, kColumnStride, kColumnDilation, kTileColumns>;

__device__ inline bool is_within(int index, int size) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(size);
}

/// In pixels. It may lie outside the tensor.
__device__ inline long long offset_of(int image, int y, int x, int height, int width) {
  return (static_cast<long long>(image) * height + y) * width + x;
}

/// Of the weight that links two channels of a group.
__device__ constexpr int filter_offset(int group, int own, int tap, int read) {
  return kOfImage ? ((group * kReadOfGroup + read) * kTaps + tap) * kOwnOfGroup + own
                  : ((group * kOwnOfGroup + own) * kTaps + tap) * kReadOfGroup + read;
}

/// Calls `visit(image, vertical, horizontal)` for each tile that one of a part's teams takes.
template <class Visit>
__device__ void for_each_tile(const Geometry& geometry, unsigned part, unsigned team,
                              unsigned teams, const Visit& visit) {
  const unsigned end =
      min((part + 1) * geometry.turns * teams, static_cast<unsigned>(geometry.tiles));
#pragma unroll 1
  for (unsigned tile = part * geometry.turns * teams + team; tile < end; tile += teams) {
    const unsigned row = tile / geometry.horizontal.tiles;
    visit(static_cast<int>(row / geometry.vertical.tiles),
          Vertical(geometry.vertical, row % geometry.vertical.tiles),
          Horizontal(geometry.horizontal, tile % geometry.horizontal.tiles));
  }
}

#if REPRISE_OF_FILTER

/// A block adds up the parts of 32 weights.
extern "C" __global__ __launch_bounds__(1024) void reprise_finish_filter(const float* partials,
                                                                         int parts, T* filter) {
  await_predecessors();
  constexpr unsigned kOfChannel = kTaps * kReadOfGroup;
  constexpr unsigned kWeights = kOfChannel * kOwnChannels;
  const unsigned number = blockIdx.x * 32 + threadIdx.x % 32;
  const float total = add_parts(partials + number, number < kWeights ? parts : 0, kWeights);
  if (threadIdx.x < 32 && number < kWeights) {
    narrow(filter[number % kOwnChannels * kOfChannel + number / kOwnChannels], total);
  }
}

#endif
