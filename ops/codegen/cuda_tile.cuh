// The frame of a generated kernel for operands whose axes are in two orders. A block takes a tile,
// whose columns follow the last axis and whose rows follow axis `kAcross`. Threads compute on runs
// of `kWidth` neighbours in a row. They move a `transposed` operand in runs of `kCrossWidth` down a
// column, and exchange its elements through shared memory.
//
// Past the last row or column, a thread loads what another one does and drops it.

#include "ops/codegen/cuda_values.cuh"

constexpr int kCells = kTileRows * kTileColumns / kThreads;
constexpr int kBanks = 32;
/// The padding spreads a column's elements over the banks.
constexpr int kPitch = kTileColumns + (kTileRows < kBanks ? kBanks / kTileRows : 1);

struct alignas(kSlotBytes) Slot {
  char bytes[kSlotBytes];
};

class Tile {
 public:
  __device__ Tile(const Addresses& addresses, const Geometry& geometry)
      : addresses_(addresses), geometry_(geometry) {
    unsigned block = blockIdx.x;
    const auto take = [&](int axis, int extent) {
      const auto tiles = static_cast<unsigned>((geometry.sizes[axis] + extent - 1) / extent);
      corner_[axis] = static_cast<Index>(block % tiles) * extent;
      block /= tiles;
      const Index left = static_cast<Index>(geometry.sizes[axis]) - corner_[axis];
      return left < extent ? static_cast<int>(left) : extent;
    };
    columns_ = take(kRank - 1, kTileColumns);
    rows_ = take(kAcross, kTileRows);
#pragma unroll
    for (int axis = kRank - 2; axis >= 0; --axis) {
      if (axis != kAcross) take(axis, 1);
    }
  }

  template <class T, Access kAccess>
  __device__ auto load(int operand) const {
    const T* const start = static_cast<const T*>(addresses_.of[operand]);
    Pack<T, kWidth> runs[kRuns];
    if constexpr (kAccess == Access::transposed) {
      Pack<T, kCrossWidth> crossing[kCrossRuns];
#pragma unroll
      for (int run = 0; run < kCrossRuns; ++run) {
        crossing[run] = load_run<T, Access::packed, kCrossWidth>(
            start + nearest_offset<kAccess>(operand, cross_place(run)), 1);
      }
      exchange<true>(crossing, runs);
    } else {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        runs[run] =
            load_run<T, kAccess, kWidth>(start + nearest_offset<kAccess>(operand, own_place(run)),
                                         step_of<kAccess>(geometry_, operand));
      }
    }
    return widened(runs);
  }

  template <class T, Access kAccess, class Value, int kCount>
  __device__ void store(int operand, const Values<Value, kCount>& values) const {
    T* const start = static_cast<T*>(addresses_.of[operand]);
    Pack<T, kWidth> runs[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) runs[run] = narrowed<T, kWidth>(values, run);
    if constexpr (kAccess == Access::transposed) {
      Pack<T, kCrossWidth> crossing[kCrossRuns];
      exchange<false>(crossing, runs);
#pragma unroll
      for (int run = 0; run < kCrossRuns; ++run) {
        const Place place = cross_place(run);
        if (!exists(place)) continue;
        store_run<T, Access::packed>(start + offset<kAccess>(operand, place), 1, crossing[run]);
      }
    } else {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const Place place = own_place(run);
        if (!exists(place)) continue;
        store_run<T, kAccess>(start + offset<kAccess>(operand, place),
                              step_of<kAccess>(geometry_, operand), runs[run]);
      }
    }
  }

  __device__ Values<float, kCells> uniform(int operand, Word offset) const {
    Values<float, kCells> values;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const Place place = own_place(run);
      Word number = 0;
#pragma unroll
      for (int axis = 0; axis < kRank; ++axis) {
        number = number * geometry_.sizes[axis] + corner_[axis] + (axis == kAcross ? place.row : 0);
      }
      draw_run<kWidth>(values.lane + run * kWidth, addresses_.of[operand], offset,
                       number + place.column);
    }
    return values;
  }

  __device__ Values<Integer, kCells> position(int operand) const {
    const Index step = step_of<Access::strided>(geometry_, operand);
    Values<Integer, kCells> values;
#pragma unroll
    for (int i = 0; i < kCells; ++i) {
      values.lane[i] = offset<Access::strided>(operand, own_place(i / kWidth)) + i % kWidth * step;
    }
    return values;
  }

 private:
  static constexpr int kRuns = kCells / kWidth;
  static constexpr int kCrossRuns = kCells / kCrossWidth;

  /// Where a run starts within the tile.
  struct Place {
    int row;
    int column;
  };

  // The sizes are powers of two, so a later run lies a constant away from the first.
  __device__ static Place place_in(unsigned length, unsigned width, int run) {
    const unsigned first = threadIdx.x * width;
    const unsigned ahead = run * kThreads * width;
    return {static_cast<int>(first / length + ahead / length),
            static_cast<int>(first % length + ahead % length)};
  }
  __device__ static Place own_place(int run) { return place_in(kTileColumns, kWidth, run); }
  __device__ static Place cross_place(int run) {
    const Place turned = place_in(kTileRows, kCrossWidth, run);
    return {turned.column, turned.row};
  }

  __device__ bool exists(Place place) const { return place.row < rows_ && place.column < columns_; }

  template <Access kAccess>
  __device__ Index nearest_offset(int operand, Place place) const {
    const Index own = offset<kAccess>(operand, place);
    return exists(place) ? own : offset<kAccess>(operand, {0, 0});
  }

  template <Access kAccess>
  __device__ Index offset(int operand, Place place) const {
    const auto stride = [&](int axis) {
      return static_cast<Index>(geometry_.strides[operand][axis]);
    };
    Index result = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) result += corner_[axis] * stride(axis);
    return result + place.row * (kAccess == Access::transposed ? 1 : stride(kAcross)) +
           place.column * step_of<kAccess>(geometry_, operand);
  }

  __device__ static Slot* slots() {
    __shared__ Slot tile[kTileRows * kPitch];
    return tile;
  }

  /// Fills `runs` from `crossing` if `kLoads`, and else the other way round.
  template <bool kLoads, class T>
  __device__ static void exchange(Pack<T, kCrossWidth> (&crossing)[kCrossRuns],
                                  Pack<T, kWidth> (&runs)[kRuns]) {
    const auto move = [](bool leaves, T& own, Place place, int ahead) {
      T& shared = *reinterpret_cast<T*>(slots() + place.row * kPitch + place.column + ahead);
      if (leaves) {
        shared = own;
      } else {
        own = shared;
      }
    };
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kCells; ++i) {
        if ((turn == 0) == kLoads) {
          move(kLoads, crossing[i / kCrossWidth].lane[i % kCrossWidth],
               cross_place(i / kCrossWidth), i % kCrossWidth * kPitch);
        } else {
          move(!kLoads, runs[i / kWidth].lane[i % kWidth], own_place(i / kWidth), i % kWidth);
        }
      }
    }
  }

  const Addresses& addresses_;
  const Geometry& geometry_;
  Index corner_[kRank];
  int rows_;
  int columns_;
};

__device__ __forceinline__ void evaluate(const Tile& at, const Constants& constants);

extern "C" __global__ __launch_bounds__(kThreads, 2) void reprise_elementwise(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants constants) {
  await_predecessors();
  evaluate(Tile(addresses, geometry), constants);
}
