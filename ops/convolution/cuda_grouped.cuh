// A convolution of 16-bit groups that are whole packs of 8 channels, on tensor cores. A block takes
// `kGroups` groups and one tile after another, which it holds in shared memory with its window. A
// warp keeps its part of one group's filter, or of that one's gradient, in registers.
//
// The fragments are those of PTX's mma.m16n8k8 and mma.m16n8k16.

#include "ops/convolution/cuda_tiles.cuh"

#if REPRISE_BFLOAT16
#define REPRISE_TYPE "bf16"
#else
#define REPRISE_TYPE "f16"
#endif

constexpr int kWarp = 32;
constexpr int kPack = 8;
constexpr int kOwnPacks = kOwnOfGroup / kPack;
constexpr int kReadPacks = kReadOfGroup / kPack;
constexpr int kAllGroups = kOwnChannels / kOwnOfGroup;
constexpr int kStrips = (kAllGroups + kGroups - 1) / kGroups;
constexpr int kWarpsOfGroup = kThreads / kWarp / kGroups;

/// An image's gradient has several phases, each a pixel of every cell, with taps of their own.
constexpr int kPhaseRows = kOfImage ? kRowStride : 1;
constexpr int kPhaseColumns = kOfImage ? kColumnStride : 1;
constexpr int kCellColumns = kTileColumns / kPhaseColumns;
constexpr int kCells = kTileRows / kPhaseRows * kCellColumns;

using Packed = Pack<unsigned, 4>;

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Four matrices of 8 × 8. Each lane gives the address of one row.
template <bool kTransposed>
__device__ Packed load_matrices(const Packed* row) {
  Packed r;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.lane[0]), "=r"(r.lane[1]), "=r"(r.lane[2]), "=r"(r.lane[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.lane[0]), "=r"(r.lane[1]), "=r"(r.lane[2]), "=r"(r.lane[3])
                 : "r"(shared_address(row)));
  }
  return r;
}

/// The images of one tensor.
struct Plane {
  int height;
  int width;
  int used_height = height;
  int used_width = width;

  __device__ static Plane of_own(const Geometry& geometry) {
    return {geometry.vertical.own, geometry.horizontal.own};
  }
  __device__ static Plane of_read(const Geometry& geometry) {
    return {geometry.vertical.read, geometry.horizontal.read, geometry.vertical.used,
            geometry.horizontal.used};
  }
};

/// `kRows` × `kColumns` pixels of a block's groups in shared memory, and then zeros up to `kHeld`.
template <int kRows, int kColumns, int kPacksOfGroup, int kHeld = kRows * kColumns>
struct Patch {
  static constexpr int kPacks = kGroups * kPacksOfGroup;
  /// An odd one puts neighbouring pixels into different banks.
  static constexpr int kPitch = kPacks | 1;

  Packed packs[kHeld * kPitch];

  /// Calls `visit(pack, its offset in the tensor, whether it is there)`, in the whole block.
  template <class Visit>
  __device__ void for_each(int image, int top, int left, Plane plane, const Visit& visit) {
    const int first = blockIdx.x % kStrips * kPacks;
    constexpr int kOfPixel = kAllGroups * kPacksOfGroup;
    const long long corner =
        offset_of(image, top, left, plane.height, plane.width) * kOfPixel + first;
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < kHeld * kPacks; i += kThreads) {
      const int pixel = i / kPacks;
      const int pack = i % kPacks;
      const int y = i / (kPacks * kColumns) * kRowDilation;
      const int x = i / kPacks % kColumns * kColumnDilation;
      const bool exists = (kHeld == kRows * kColumns || pixel < kRows * kColumns) &&
                          is_within(top + y, plane.used_height) &&
                          is_within(left + x, plane.used_width) &&
                          (kAllGroups % kGroups == 0 || first + pack < kOfPixel);
      visit(packs[pixel * kPitch + pack],
            corner + (static_cast<long long>(y) * plane.width + x) * kOfPixel + pack, exists);
    }
  }

  /// Starts to copy the pixels, with zeros for those outside the image.
  __device__ void fetch(const T* from, int image, int top, int left, Plane plane) {
    for_each(image, top, left, plane, [&](Packed& pack, long long offset, bool exists) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&pack)),
                   "l"(reinterpret_cast<const Packed*>(from) + (exists ? offset : 0)),
                   "r"(exists ? 16 : 0)
                   : "memory");
    });
  }
};

using Window = Patch<Vertical::kWindow, Horizontal::kWindow, kReadPacks>;

__device__ inline void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

/// The place of one thread in the grid.
struct Thread {
  int lane = threadIdx.x % kWarp;
  int warp = threadIdx.x / kWarp % kWarpsOfGroup;   ///< Within its group.
  int group = threadIdx.x / kWarp / kWarpsOfGroup;  ///< Within the block.
  int part = blockIdx.x / kStrips;
  /// Among all. Past the last group, a warp works on zeros.
  int global_group = blockIdx.x % kStrips * kGroups + group;

  /// The first pack that this lane's cell reads in the window, among 32 cells from `first`.
  __device__ const Packed* start_in(const Window& window, int first) const {
    const unsigned cell = min(first + lane, kCells - 1);
    const int y = cell / kCellColumns * (kRowStride / kPhaseRows);
    const int x = cell % kCellColumns * (kColumnStride / kPhaseColumns);
    return window.packs + (y * Horizontal::kWindow + x) * Window::kPitch + group * kReadPacks;
  }
};

/// Calls `visit(tap, its distance in the window)` for each tap of a phase.
template <class Visit>
__device__ void for_each_tap(int phase_row, int phase_column, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kTaps; ++i) {
    const int y = i / kTapColumns;
    const int x = i % kTapColumns;
    const int row = Vertical::tap(phase_row, y);
    const int column = Horizontal::tap(phase_column, x);
    if (row < 0 || column < 0) continue;
    visit(row * kTapColumns + column, (y * Horizontal::kWindow + x) * Window::kPitch);
  }
}

#if REPRISE_OF_FILTER

/// A warp has 16 of its group's own channels, and `kWarpPacks` of those that are read.
extern "C" __global__ __launch_bounds__(kThreads, kResidentBlocks) void reprise_convolve(
    const __grid_constant__ Geometry geometry, const T* images, float* partials, const T* results) {
  using Given = Patch<kTileRows, kTileColumns, kOwnPacks, (kCells + kWarp - 1) / kWarp * kWarp>;
  __shared__ Window window;
  __shared__ Given given;
  await_predecessors();
  const Thread thread;
  constexpr int kReaders = kReadPacks / kWarpPacks;
  const int first_own = thread.warp / kReaders * 2;
  const int first_read = thread.warp % kReaders * kWarpPacks;
  // The last of an odd number of packs stands in for its partner too.
  const Packed* const own_row =
      given.packs + (thread.lane / 16 * 8 + thread.lane % 8) * Given::kPitch +
      thread.group * kOwnPacks + min(first_own + thread.lane / 8 % 2, kOwnPacks - 1);
  float sums[kTaps][kWarpPacks][4] = {};
  for_each_tile(geometry, thread.part, 0, 1, [&](int image, Vertical rows, Horizontal columns) {
    window.fetch(images, image, rows.read, columns.read, Plane::of_read(geometry));
    given.fetch(results, image, rows.own, columns.own, Plane::of_own(geometry));
    await_copies();
#pragma unroll 1
    for (int first = 0; first < kCells; first += kWarp) {
      const Packed a[2] = {load_matrices<true>(own_row + first * Given::kPitch),
                           load_matrices<true>(own_row + (first + 16) * Given::kPitch)};
      const Packed* const start = thread.start_in(window, first) + first_read;
      for_each_tap(0, 0, [&](int tap, int distance) {
#pragma unroll
        for (int pack = 0; pack < kWarpPacks; ++pack) {
          const Packed b = load_matrices<true>(start + distance + pack);
          float (&c)[4] = sums[tap][pack];
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            asm("mma.sync.aligned.m16n8k16.row.col.f32." REPRISE_TYPE "." REPRISE_TYPE
                ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                : "r"(a[half].lane[0]), "r"(a[half].lane[1]), "r"(a[half].lane[2]),
                  "r"(a[half].lane[3]), "r"(b.lane[2 * half]), "r"(b.lane[2 * half + 1]));
          }
        }
      });
    }
    __syncthreads();
  });

  if (thread.global_group >= kAllGroups) return;
  const int read = first_read * kPack + thread.lane % 4 * 2;
  float* const to =
      partials +
      (static_cast<long long>(thread.part) * kTaps * kReadOfGroup + read) * kOwnChannels +
      thread.global_group * kOwnOfGroup + first_own * kPack + thread.lane / 4;
#pragma unroll
  for (int i = 0; i < kTaps * kWarpPacks * 4; ++i) {
    const int tap = i / (kWarpPacks * 4);
    const int pack = i / 4 % kWarpPacks;
    const int half = i / 2 % 2;
    if (half == 1 && first_own + 1 == kOwnPacks) continue;
    to[(tap * kReadOfGroup + pack * kPack + i % 2) * kOwnChannels + half * kPack] =
        sums[tap][pack][i % 4];
  }
}

#else

__device__ inline unsigned pair_of(T low, T high) {
  return low.bits | static_cast<unsigned>(high.bits) << 16U;
}

/// A warp has `kWarpPacks` of its group's own channels.
extern "C" __global__ __launch_bounds__(kThreads, kResidentBlocks) void reprise_convolve(
    const __grid_constant__ Geometry geometry, T* images, const T* filter, T* results) {
  using Made = Patch<kTileRows, kTileColumns, kOwnPacks>;
  __shared__ Window window;
  __shared__ Made made;
  await_predecessors();
  const Thread thread;
  const int first_own = thread.warp * kWarpPacks;
  unsigned weights[kTaps][kReadPacks][kWarpPacks];
  const T* const own_weights =
      filter + filter_offset(min(thread.global_group, kAllGroups - 1),
                             first_own * kPack + thread.lane / 4, 0, thread.lane % 4 * 2);
#pragma unroll
  for (int i = 0; i < kTaps * kReadPacks * kWarpPacks; ++i) {
    const int tap = i / (kReadPacks * kWarpPacks);
    const int read = i / kWarpPacks % kReadPacks;
    const T* const pair = own_weights + filter_offset(0, i % kWarpPacks * kPack, tap, read * kPack);
    weights[tap][read][i % kWarpPacks] = kOfImage
                                             ? pair_of(pair[0], pair[filter_offset(0, 0, 0, 1)])
                                             : *reinterpret_cast<const unsigned*>(pair);
  }

  const auto convolve_cells = [&](int first, int phase_row, int phase_column) {
    const Packed* const start = thread.start_in(window, first);
    float sums[kWarpPacks][2][4] = {};
    for_each_tap(phase_row, phase_column, [&](int tap, int distance) {
#pragma unroll
      for (int read = 0; read < kReadPacks; ++read) {
        const Packed a = load_matrices<false>(start + distance + read);
#pragma unroll
        for (int i = 0; i < kWarpPacks * 2; ++i) {
          float (&c)[4] = sums[i / 2][i % 2];
          asm("mma.sync.aligned.m16n8k8.row.col.f32." REPRISE_TYPE "." REPRISE_TYPE
              ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
              : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
              : "r"(a.lane[i % 2 * 2]), "r"(a.lane[i % 2 * 2 + 1]), "r"(weights[tap][read][i / 2]));
        }
      }
    });
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const unsigned cell = first + quarter * 8 + thread.lane / 4;
      const int pixel = (cell / kCellColumns * kPhaseRows + phase_row) * kTileColumns +
                        cell % kCellColumns * kPhaseColumns + phase_column;
#pragma unroll
      for (int pack = 0; pack < kWarpPacks; ++pack) {
        T rounded[2];
        narrow(rounded[0], sums[pack][quarter / 2][quarter % 2 * 2]);
        narrow(rounded[1], sums[pack][quarter / 2][quarter % 2 * 2 + 1]);
        if (cell >= kCells) continue;
        made.packs[pixel * Made::kPitch + thread.group * kOwnPacks + first_own + pack]
            .lane[thread.lane % 4] = pair_of(rounded[0], rounded[1]);
      }
    }
  };

  Packed* const to = reinterpret_cast<Packed*>(kOfImage ? images : results);
  for_each_tile(geometry, thread.part, 0, 1, [&](int image, Vertical rows, Horizontal columns) {
    window.fetch(kOfImage ? results : images, image, rows.read, columns.read,
                 Plane::of_read(geometry));
    await_copies();
#pragma unroll 1
    for (int first = 0; first < kCells; first += kWarp) {
#pragma unroll
      for (int phase = 0; phase < kPhaseRows * kPhaseColumns; ++phase) {
        convolve_cells(first, phase / kPhaseColumns, phase % kPhaseColumns);
      }
    }
    __syncthreads();
    made.for_each(image, rows.own, columns.own, Plane::of_own(geometry),
                  [&](const Packed& pack, long long offset, bool exists) {
                    if (exists) to[offset] = pack;
                  });
  });
}

#endif
