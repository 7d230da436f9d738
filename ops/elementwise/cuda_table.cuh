// The frame of a generated kernel in which each thread keeps its columns and goes through many
// rows. The generated source defines the constants of a `TableTiling`, `evaluate` and `store_sum`.
//
// A thread holds `kRuns` runs of `kWidth` neighbours. With `kWholeRows` they lie in one row, which
// the `kLanes` threads beside each other cover. Otherwise those threads cover a strip of the
// columns, and the runs are of different rows.
//
// Past the last row or column, a thread loads what another one does and drops it: a branch between
// loads would wait for each before the next.

#include "ops/elementwise/cuda_values.cuh"

constexpr int kWarp = 32;
constexpr int kTeams = kThreads / kLanes;
constexpr int kCells = kRuns * kWidth;
constexpr int kColumnRuns = kWholeRows ? kRuns : 1;
constexpr int kRowRuns = kWholeRows ? 1 : kRuns;
constexpr int kStrip = kColumnRuns * kLanes * kWidth;

/// The grid is `parts` × `strips`. With several parts, `partials` is [parts, kSums, columns].
struct Parts {
  float* partials;
  unsigned parts;
  unsigned strips;
};

using ColumnSums = Values<float, kColumnRuns * kWidth>;

__device__ __forceinline__ void store_sum(const Addresses& addresses, const Geometry& geometry,
                                          int which, Index column, float total);

template <class T>
__device__ void store_column(const Addresses& addresses, const Geometry& geometry, int operand,
                             Index column, float total) {
  const Index step = step_of<Access::strided>(geometry, operand);
  narrow(static_cast<T*>(addresses.of[operand])[column * step], total);
}

class Table {
 public:
  __device__ Table(const Addresses& addresses, const Geometry& geometry, const Parts& parts)
      : addresses_(addresses),
        geometry_(geometry),
        parts_(parts),
        columns_(static_cast<Index>(geometry.sizes[kRank - 1])),
        part_(blockIdx.x / parts.strips),
        strip_start_(static_cast<Index>(blockIdx.x % parts.strips) * kStrip),
        first_row_(static_cast<Index>(part_) * kTeams) {
#pragma unroll
    for (int axis = 0; axis + 1 < kRank; ++axis) rows_ *= static_cast<Index>(geometry.sizes[axis]);
  }

  /// The same for the whole block.
  __device__ bool has_rows() const { return first_row_ < rows_; }
  __device__ void advance() { first_row_ += kRowRuns * row_step(); }

  template <class T, Access kAccess, bool kByRow>
  __device__ auto load(int operand) const {
    constexpr bool kByColumn = kAccess != Access::repeated;
    constexpr int kLoads = (kWholeRows ? kByColumn : kByRow) ? kRuns : 1;
    constexpr int kEach = kByColumn || kLoads > 1 ? kWidth : 1;
    Pack<T, kEach> elements[kLoads];
#pragma unroll
    for (int run = 0; run < kLoads; ++run) {
      const T* const row = start_of_row<T, kByRow>(operand, run);
      if constexpr (kAccess == Access::packed) {
        elements[run] = *reinterpret_cast<const Pack<T, kEach>*>(row + nearest_column(run, 0));
      } else {
        const Index step = step_of<kAccess>(geometry_, operand);
#pragma unroll
        for (int i = 0; i < kEach; ++i) elements[run].lane[i] = row[nearest_column(run, i) * step];
      }
    }
    Values<decltype(widen(T{})), kLoads * kEach> values;
#pragma unroll
    for (int i = 0; i < kLoads * kEach; ++i) {
      values.lane[i] = widen(elements[i / kEach].lane[i % kEach]);
    }
    return values;
  }

  template <class T, Access kAccess, class Value, int kCount>
  __device__ void store(int operand, const Values<Value, kCount>& values) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      Pack<T, kWidth> elements;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) narrow(elements.lane[i], values[run * kWidth + i]);
      if (!has_row(run) || !has_column(run, 0)) continue;
      T* const row = start_of_row<T, true>(operand, run);
      if constexpr (kAccess == Access::packed) {
        *reinterpret_cast<Pack<T, kWidth>*>(row + column(run)) = elements;
      } else {
        const Index step = step_of<kAccess>(geometry_, operand);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          if (has_column(run, i)) row[(column(run) + i) * step] = elements.lane[i];
        }
      }
    }
  }

  template <class T, class Value, int kCount>
  __device__ void store_per_row(int operand, const Values<Value, kCount>& values) const {
    if (has_row(0) && lane() == 0) narrow(*start_of_row<T, true>(operand, 0), values[0]);
  }

  __device__ Values<float, kCells> uniform(int operand, Word offset) const {
    constexpr int kTogether = kRagged ? 1 : kWidth;
    Values<float, kCells> values;
#pragma unroll
    for (int i = 0; i < kCells; i += kTogether) {
      const Word first = Word{nearest_row(i / kWidth)} * columns_ + column(i / kWidth) + i % kWidth;
      draw<kTogether>(values.lane + i, addresses_.of[operand], offset, first);
    }
    return values;
  }

  template <int kCount>
  __device__ Values<float, 1> row_sum(const Values<float, kCount>& values) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kCells; ++i) sum += has_column(i / kWidth, i % kWidth) ? values[i] : 0.0f;
#pragma unroll
    for (int distance = (kLanes < kWarp ? kLanes : kWarp) / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(0xffffffffU, sum, distance);
    }
    if constexpr (kLanes > kWarp) {
      // Sums take turns with two places, so that one barrier for each is enough.
      __shared__ float of_warps[2][kThreads / kWarp];
      float* const place = of_warps[turn_ ^= 1];
      if (threadIdx.x % kWarp == 0) place[threadIdx.x / kWarp] = sum;
      __syncthreads();
      sum = 0;
#pragma unroll
      for (int warp = 0; warp < kLanes / kWarp; ++warp) {
        sum += place[team() * (kLanes / kWarp) + warp];
      }
    }
    return {{sum}};
  }

  template <int kCount>
  __device__ void add_to(ColumnSums& sums, const Values<float, kCount>& values) const {
#pragma unroll
    for (int i = 0; i < kCells; ++i) {
      if (has_row(i / kWidth)) sums.lane[i % (kColumnRuns * kWidth)] += values[i];
    }
  }

  /// Adds up the teams' sums, for the output of that number among the column sums.
  __device__ void finish(int which, const ColumnSums& sums) const {
    __shared__ float of_teams[kTeams][kStrip];
#pragma unroll
    for (int i = 0; i < kColumnRuns * kWidth; ++i) {
      of_teams[team()][column(i / kWidth) - strip_start_ + i % kWidth] = sums[i];
    }
    __syncthreads();
    for (int own = threadIdx.x; own < kStrip && strip_start_ + own < columns_; own += kThreads) {
      float total = 0;
#pragma unroll 8
      for (int other = 0; other < kTeams; ++other) total += of_teams[other][own];
      if (parts_.parts == 1) {
        store_sum(addresses_, geometry_, which, strip_start_ + own, total);
      } else {
        parts_.partials[Word{part_ * kSums + which} * columns_ + strip_start_ + own] = total;
      }
    }
    __syncthreads();
  }

 private:
  __device__ static unsigned lane() { return threadIdx.x % kLanes; }
  __device__ static unsigned team() { return threadIdx.x / kLanes; }
  __device__ Index row_step() const { return static_cast<Index>(parts_.parts) * kTeams; }

  __device__ Index turn_of_row(int run) const {
    return first_row_ + team() + run % kRowRuns * row_step();
  }
  __device__ bool has_row(int run) const { return turn_of_row(run) < rows_; }
  // Without sums the last rows go first, which the kernel before has just left in the L2 cache.
  __device__ Index nearest_row(int run) const {
    const Index turn = has_row(run) ? turn_of_row(run) : rows_ - 1;
    return kSums == 0 ? rows_ - 1 - turn : turn;
  }

  __device__ Index column(int run) const {
    return strip_start_ + (run % kColumnRuns * kLanes + lane()) * kWidth;
  }
  __device__ bool has_column(int run, int i) const {
    return column(run) + (kRagged ? i : 0) < columns_;
  }
  __device__ Index nearest_column(int run, int i) const {
    return has_column(run, i) ? column(run) + i : 0;
  }

  template <class T, bool kByRow>
  __device__ T* start_of_row(int operand, int run) const {
    T* const start = static_cast<T*>(addresses_.of[operand]);
    if constexpr (!kByRow) return start;
    return start + Position<kRank - 1>(geometry_, nearest_row(run)).row_offset(geometry_, operand);
  }

  const Addresses& addresses_;
  const Geometry& geometry_;
  const Parts& parts_;
  Index rows_ = 1;
  Index columns_;
  unsigned part_;
  Index strip_start_;
  Index first_row_;
  int turn_ = 0;
};

__device__ __forceinline__ void evaluate(Table& at, const Constants& constants);

extern "C" __global__ __launch_bounds__(kThreads, kResidentBlocks) void reprise_elementwise(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants constants, const __grid_constant__ Parts parts) {
  await_predecessors();
  Table table(addresses, geometry, parts);
  evaluate(table, constants);
}

/// A block of `kWarp` warps adds up the parts of `kWarp` columns of the sum `blockIdx.y`.
extern "C" __global__ __launch_bounds__(kWarp* kWarp) void reprise_add_parts(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants /*constants*/, const __grid_constant__ Parts parts) {
  await_predecessors();
  if constexpr (kSums > 0) {
    __shared__ float of_warps[kWarp][kWarp];
    const unsigned lane = threadIdx.x % kWarp;
    const unsigned warp = threadIdx.x / kWarp;
    const Word columns = geometry.sizes[kRank - 1];
    const Word column = Word{blockIdx.x} * kWarp + lane;
    const float* const first = parts.partials + blockIdx.y * columns + column;
    float total = 0;
    if (column < columns) {
#pragma unroll 4
      for (unsigned part = warp; part < parts.parts; part += kWarp) {
        total += first[part * kSums * columns];
      }
    }
    of_warps[warp][lane] = total;
    __syncthreads();
    if (warp > 0 || column >= columns) return;
    for (int other = 1; other < kWarp; ++other) total += of_warps[other][lane];
    store_sum(addresses, geometry, blockIdx.y, static_cast<Index>(column), total);
  }
}
