// A convolution of narrow groups, with the channels last. A thread has `kOwn` neighbouring channels
// of the result, or of the image for that one's gradient, and takes tiles of their pixels. It loads
// each pixel of the other tensor once for a tile, and uses it with every tap that links the two.
// `kLanes` threads side by side are a team, and cover a strip of the channels.

#include "ops/convolution/cuda_tiles.cuh"

constexpr int kTeams = kThreads / kLanes;
constexpr int kStrip = kLanes * kOwn;
constexpr int kStrips = (kOwnChannels + kStrip - 1) / kStrip;
constexpr int kChunks = kTapRows / kChunkRows;
/// The channels that a thread reads: those of its own channels' groups.
constexpr int kRead = (kOwn > kOwnOfGroup ? kOwn / kOwnOfGroup : 1) * kReadOfGroup;
constexpr int kReadChannels = kOwnChannels / kOwnOfGroup * kReadOfGroup;

__device__ constexpr int alignment_of(int bytes) {
  return (bytes & -bytes) < 16 ? bytes & -bytes : 16;
}

/// Neighbouring channels of one pixel. They stay whole words until they are used, since splitting
/// them as they arrive would wait for each load before the next.
template <int kCount>
class Channels {
 public:
  __device__ void load(const T* from, bool exists) {
    words_ = {};
    if (exists) words_ = *reinterpret_cast<const Words*>(from);
  }

  __device__ float operator[](int i) const {
    const auto word = words_.lane[i / kInWord];
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(word);
    } else if constexpr (kInWord == 2 && REPRISE_BFLOAT16) {
      return __uint_as_float(i % 2 == 0 ? word << 16U : word & 0xffff0000U);
    } else {
      const auto bits = static_cast<unsigned short>(word >> (i % kInWord * 16));
      return widen(*reinterpret_cast<const T*>(&bits));
    }
  }

  __device__ static void store(T* to, const float (&values)[kCount]) {
    struct alignas(alignof(Words)) {
      T lane[kCount];
    } elements;
#pragma unroll
    for (int i = 0; i < kCount; ++i) narrow(elements.lane[i], values[i]);
    *reinterpret_cast<decltype(elements)*>(to) = elements;
  }

 private:
  static constexpr int kInWord = sizeof(T) == 2 && kCount % 2 == 0 && kAligned ? 2 : 1;

  template <class Word>
  struct alignas(kAligned ? alignment_of(kCount * sizeof(T)) : sizeof(T)) WordsOf {
    Word lane[kCount / kInWord];
  };
  template <int kBytes, int = 0>
  struct Choose {
    using Type = WordsOf<unsigned>;
  };
  template <int kUnused>
  struct Choose<2, kUnused> {
    using Type = WordsOf<unsigned short>;
  };
  using Words = typename Choose<sizeof(T) * kInWord>::Type;

  Words words_;
};

/// The place of one thread in the grid.
struct Thread {
  int lane = threadIdx.x % kLanes;
  int team = threadIdx.x / kLanes;
  int strip_start = blockIdx.x % kStrips * kStrip;
  int part = blockIdx.x / kStrips;
  int channel = strip_start + lane * kOwn;

  /// Calls `visit(image, vertical, horizontal)` for each of its tiles.
  template <class Visit>
  __device__ void for_each_tile(const Geometry& geometry, const Visit& visit) const {
    if (channel < kOwnChannels) ::for_each_tile(geometry, part, team, kTeams, visit);
  }
};

/// Calls `link(pixel of the tile, tap, own channel, channel of its group that is read, value)` for
/// each term of one chunk of the filter's rows.
template <class Link>
__device__ void for_each_term(const Geometry& geometry, const T* from, const Thread& thread,
                              int image, int top, int left, const Link& link) {
  const int height = geometry.vertical.read;
  const int width = geometry.horizontal.read;
  const T* row = from + offset_of(image, top, left, height, width) * kReadChannels +
                 thread.channel / kOwnOfGroup * kReadOfGroup;
#pragma unroll
  for (int y = 0; y < Vertical::kWindow; ++y) {
    const int limit =
        is_within(top + y * kRowDilation, geometry.vertical.used) ? geometry.horizontal.used : 0;
    Channels<kRead> pixels[Horizontal::kWindow];
#pragma unroll
    for (int x = 0; x < Horizontal::kWindow; ++x) {
      pixels[x].load(row + static_cast<long long>(x) * kColumnDilation * kReadChannels,
                     is_within(left + x * kColumnDilation, limit));
    }
    row += static_cast<long long>(width) * kRowDilation * kReadChannels;
#pragma unroll
    for (int x = 0; x < Horizontal::kWindow; ++x) {
      float values[kRead];
#pragma unroll
      for (int i = 0; i < kRead; ++i) values[i] = pixels[x][i];
#pragma unroll
      for (int cell = 0; cell < kTileRows * kTileColumns; ++cell) {
        const int tap_row = Vertical::tap(cell / kTileColumns, y);
        const int tap_column = Horizontal::tap(cell % kTileColumns, x);
        if (tap_row < 0 || tap_column < 0) continue;
#pragma unroll
        for (int i = 0; i < kOwn * kReadOfGroup; ++i) {
          const int own = i % kOwn;
          link(cell, tap_row * kTapColumns + tap_column, own, i / kOwn,
               values[own / kOwnOfGroup * kReadOfGroup + i / kOwn]);
        }
      }
    }
  }
}

/// Calls `visit(pixel of the tile, offset of its row, offset in that, whether it exists)`.
template <class Visit>
__device__ void for_each_cell(const Geometry& geometry, const Thread& thread, int image, int top,
                              int left, const Visit& visit) {
  const int height = geometry.vertical.own;
  const int width = geometry.horizontal.own;
  long long row = offset_of(image, top, left, height, width) * kOwnChannels + thread.channel;
#pragma unroll
  for (int y = 0; y < kTileRows; ++y) {
    const int limit = is_within(top + y * kRowDilation, height) ? width : 0;
#pragma unroll
    for (int x = 0; x < kTileColumns; ++x) {
      visit(y * kTileColumns + x, row, static_cast<long long>(x) * kColumnDilation * kOwnChannels,
            is_within(left + x * kColumnDilation, limit));
    }
    row += static_cast<long long>(width) * kRowDilation * kOwnChannels;
  }
}

#if REPRISE_OF_FILTER

/// `blockIdx.y` is the chunk.
extern "C" __global__ __launch_bounds__(kThreads, kResidentBlocks) void reprise_convolve(
    const __grid_constant__ Geometry geometry, const T* images, float* partials, const T* results) {
  await_predecessors();
  const Thread thread;
  float sums[kChunkRows * kTapColumns][kReadOfGroup][kOwn] = {};
  thread.for_each_tile(geometry, [&](int image, Vertical vertical, Horizontal horizontal) {
    Channels<kOwn> given[kTileRows * kTileColumns];
    for_each_cell(geometry, thread, image, vertical.own, horizontal.own,
                  [&](int cell, long long row, long long column, bool exists) {
                    given[cell].load(results + row + column, exists);
                  });
    const int top = vertical.read + (kChunks > 1 ? blockIdx.y * kChunkRows * kRowDilation : 0);
    for_each_term(geometry, images, thread, image, top, horizontal.read,
                  [&](int cell, int tap, int own, int read, float value) {
                    sums[tap][read][own] = fmaf(value, given[cell][own], sums[tap][read][own]);
                  });
  });

  constexpr int kRowSums = kTapColumns * kReadOfGroup;
  __shared__ float of_teams[kTeams][kRowSums * kStrip];
  float* const own_part = partials + (static_cast<long long>(thread.part) * kChunks + blockIdx.y) *
                                         kChunkRows * kRowSums * kOwnChannels;
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) {
#pragma unroll
    for (int i = 0; i < kRowSums * kOwn; ++i) {
      const int sum = i / kOwn;
      of_teams[thread.team][sum * kStrip + thread.lane * kOwn + i % kOwn] =
          sums[row * kTapColumns + sum / kReadOfGroup][sum % kReadOfGroup][i % kOwn];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < kRowSums * kStrip; i += kThreads) {
      float total = 0;
#pragma unroll 4
      for (int team = 0; team < kTeams; ++team) total += of_teams[team][i];
      const int channel = thread.strip_start + i % kStrip;
      if (channel < kOwnChannels) {
        own_part[(row * kRowSums + i / kStrip) * kOwnChannels + channel] = total;
      }
    }
    __syncthreads();
  }
}

#else

/// The weights of a block's strip, as floats.
class Weights {
 public:
  /// The whole block calls it. It reads the filter in the order of its memory.
  __device__ Weights(const T* filter, const Thread& thread) : lane_(thread.lane) {
#pragma unroll 8
    for (int i = threadIdx.x; i < kStrip * kTaps * kReadOfGroup; i += kThreads) {
      const int own = i / (kTaps * kReadOfGroup);
      const int tap = i / kReadOfGroup % kTaps;
      const int read = i % kReadOfGroup;
      const int channel = min(thread.strip_start + own, kOwnChannels - 1);
      const int offset = filter_offset(channel / kOwnOfGroup, channel % kOwnOfGroup, tap, read);
      all()[(tap * kReadOfGroup + read) * kPitch + own / kOwn].lane[own % kOwn] =
          widen(filter[offset]);
    }
    __syncthreads();
  }

  __device__ float at(int tap, int read, int own) const {
    const Pack<float, kOwn> pack = all()[(tap * kReadOfGroup + read) * kPitch + lane_];
    return pack.lane[own];
  }

 private:
  /// An odd one spreads the taps of a channel over the banks.
  static constexpr int kPitch = kLanes | 1;

  __device__ static Pack<float, kOwn>* all() {
    __shared__ Pack<float, kOwn> packs[kTaps * kReadOfGroup * kPitch];
    return packs;
  }

  int lane_;
};

/// Of the results that a thread has stored, as sums of their distances from the first.
class Statistics {
 public:
  /// The first `cell` of a tile exists if any does.
  __device__ void add(int cell, const float (&results)[kOwn]) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      T stored;
      narrow(stored, results[i]);
      if (cell == 0 && count_ == 0) first_[i] = widen(stored);
      const float distance = widen(stored) - first_[i];
      distances_[i] += distance;
      squares_[i] = fmaf(distance, distance, squares_[i]);
    }
    ++count_;
  }

  /// The whole block calls it, and leaves its part of what `BatchStatistics::from_shifted_sums`
  /// takes.
  __device__ void finish(const Thread& thread, float* partials) const {
    __shared__ float4 of_teams[kTeams][kStrip];
    const auto count = static_cast<float>(count_);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float shift = distances_[i] / fmaxf(count, 1);
      of_teams[thread.team][thread.lane * kOwn + i] = {count, first_[i], shift,
                                                       fmaf(-shift, distances_[i], squares_[i])};
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kStrip && thread.strip_start + i < kOwnChannels; i += kThreads) {
      float totals[4] = {};
#pragma unroll 4
      for (int team = 0; team < kTeams; ++team) {
        const auto [its_count, first, shift, squares] = of_teams[team][i];
        if (totals[0] == 0) totals[1] = first + shift;
        const float gap = first - totals[1] + shift;
        totals[0] += its_count;
        totals[2] += its_count * gap;
        totals[3] += squares + its_count * gap * gap;
      }
#pragma unroll
      for (int which = 0; which < 4; ++which) {
        partials[(thread.part * 4LL + which) * kOwnChannels + thread.strip_start + i] =
            totals[which];
      }
    }
  }

 private:
  unsigned count_ = 0;
  float first_[kOwn] = {};
  float distances_[kOwn] = {};
  float squares_[kOwn] = {};
};

extern "C" __global__ __launch_bounds__(kThreads, kResidentBlocks) void reprise_convolve(
    const __grid_constant__ Geometry geometry, T* images, const T* filter, T* results,
    float* partials) {
  await_predecessors();
  const Thread thread;
  const Weights weights(filter, thread);
  const T* const from = kOfImage ? results : images;
  T* const to = kOfImage ? images : results;
  Statistics statistics;
  thread.for_each_tile(geometry, [&](int image, Vertical vertical, Horizontal horizontal) {
    float sums[kTileRows * kTileColumns][kOwn] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int top = vertical.read + (kOfImage ? -chunk : chunk) * kChunkRows * kRowDilation;
      for_each_term(geometry, from, thread, image, top, horizontal.read,
                    [&](int cell, int tap, int own, int read, float value) {
                      const float weight =
                          weights.at(chunk * kChunkRows * kTapColumns + tap, read, own);
                      sums[cell][own] = fmaf(value, weight, sums[cell][own]);
                    });
    }
    for_each_cell(geometry, thread, image, vertical.own, horizontal.own,
                  [&](int cell, long long row, long long column, bool exists) {
                    if (exists) Channels<kOwn>::store(to + row + column, sums[cell]);
                    if (kHasStatistics && exists) statistics.add(cell, sums[cell]);
                  });
  });
  if constexpr (kHasStatistics) statistics.finish(thread, partials);
}

#endif
