// What the frames share in which each thread keeps its columns and goes through many rows. The
// generated source defines the constants of a `TableTiling`, `evaluate` and `store_sum`.
//
// A team of `kLanes` threads beside each other covers a strip of the columns, which is the whole
// row if rows are reduced. A thread holds `kColumnRuns` runs of `kWidth` neighbours in each of
// `kRowRuns` rows.
//
// Past the last row or column, a thread loads what another one does and drops it: a branch between
// loads would wait for each before the next.

#include "ops/codegen/cuda_values.cuh"

constexpr int kWarp = 32;
constexpr int kTeams = kThreads / kLanes;
constexpr int kRuns = kRowRuns * kColumnRuns;
constexpr int kCells = kRuns * kWidth;
constexpr int kRowCells = kColumnRuns * kWidth;
constexpr int kStrip = kRowCells * kLanes;

/// Each slab has `parts` × `strips` pieces. `partials` is [slabs, parts, kSums, columns], or null
/// if one part has all of a sum.
struct Parts {
  float* partials;
  unsigned parts;
  unsigned strips;
};

/// Of the output of that number among those that reduce columns.
__device__ inline Merge merge_of(int which) {
  return {(kMaxima >> which & 1U) != 0};
}

/// One serves all of a thread's columns if its terms do not differ among them.
template <bool kByColumn>
__device__ auto no_sums(int which) {
  Values<float, kByColumn ? kRowCells : 1> sums;
#pragma unroll
  for (float& sum : sums.lane) sum = merge_of(which).identity();
  return sums;
}

__device__ inline unsigned lane() {
  return threadIdx.x % kLanes;
}
__device__ inline unsigned team() {
  return threadIdx.x / kLanes;
}

/// Of the first row of `slab`, in an operand.
__device__ inline Index slab_offset(const Geometry& geometry, int operand, Index slab) {
  Index result = 0;
  if constexpr (kSlabAxes > 0) {
    constexpr int kAxes = longest(kSlabAxes);
    const Position<kAxes> position(geometry, slab);
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      result += position.along[axis] * static_cast<Index>(geometry.strides[operand][axis]);
    }
  }
  return result;
}

__device__ __forceinline__ void store_sum(const Addresses& addresses, const Geometry& geometry,
                                          int which, Index slab, Index column, float total);

template <class T>
__device__ void store_column(const Addresses& addresses, const Geometry& geometry, int operand,
                             Index slab, Index column, float total) {
  const Index step = step_of<Access::strided>(geometry, operand);
  T* const row = static_cast<T*>(addresses.of[operand]) + slab_offset(geometry, operand, slab);
  narrow(row[column * step], total);
}

__device__ inline auto& sums_of_teams() {
  __shared__ float sums[kTeams][kStrip];
  return sums;
}

/// A `Sweep` says which rows and which strip the first `kThreads` threads of a block are at:
///
///   has_rows(), advance()          the same for all those threads
///   has_row(i), nearest_row(i)     for each `i` below `kRowRuns`
///   strip_start(), slab(), part()  the last among those of all slabs
///   synchronize()                  a barrier of those threads
template <class Sweep>
class TableOf : public Sweep {
 public:
  __device__ TableOf(const Sweep& sweep, const Addresses& addresses, const Geometry& geometry,
                     const Parts& parts)
      : Sweep(sweep),
        addresses_(addresses),
        geometry_(geometry),
        parts_(parts),
        columns_(static_cast<Index>(geometry.sizes[kRank - 1])) {}

  template <class T, Access kAccess, bool kByRow>
  __device__ auto load(int operand) const {
    constexpr int kRows = kByRow ? kRowRuns : 1;
    constexpr bool kSingle = kAccess == Access::repeated && kRows == 1;
    constexpr int kLoads = kSingle ? 1 : kRows * kColumnRuns;
    constexpr int kEach = kSingle ? 1 : kWidth;
    const Index step = step_of<kAccess>(geometry_, operand);
    Pack<T, kEach> runs[kLoads];
#pragma unroll
    for (int run = 0; run < kLoads; ++run) {
      const T* const row = start_of_row<T, kByRow>(operand, run);
      runs[run] = load_run<T, kAccess, kEach>(has_column(run) ? in_row(row, run, step) : row, step);
    }
    return widened(runs);
  }

  template <class T, Access kAccess, class Value, int kCount>
  __device__ void store(int operand, const Values<Value, kCount>& values) const {
    const Index step = step_of<kAccess>(geometry_, operand);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const Pack<T, kWidth> elements = narrowed<T, kWidth>(values, run);
      if (!has_row(run) || !has_column(run)) continue;
      store_run<T, kAccess>(in_row(start_of_row<T, true>(operand, run), run, step), step, elements);
    }
  }

  template <class T, class Value, int kCount>
  __device__ void store_per_row(int operand, const Values<Value, kCount>& values) const {
    if (has_row(0) && lane() == 0) narrow(*start_of_row<T, true>(operand, 0), values[0]);
  }

  __device__ Values<float, kCells> uniform(int operand, Word offset) const {
    Values<float, kCells> values;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      draw_run<kWidth>(values.lane + run * kWidth, addresses_.of[operand], offset,
                       Word{nearest_row(run)} * columns_ + column(run));
    }
    return values;
  }

  template <class Value>
  __device__ Values<Value, kCells> bits(int operand) const {
    Values<Value, kCells> values;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      load_bits<kWidth>(values.lane + run * kWidth, addresses_.of[operand],
                        nearest_row(run) * columns_ + (has_column(run) ? column(run) : 0));
    }
    return values;
  }

  template <class Value, int kCount>
  __device__ void store_bits(int operand, const Values<Value, kCount>& values) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (!has_row(run) || !has_column(run)) continue;
      store_run_as_bits<kWidth>(addresses_.of[operand], nearest_row(run) * columns_ + column(run),
                                values, run);
    }
  }

  template <int kCount>
  __device__ Values<float, 1> row_sum(const Values<float, kCount>& values) {
    return fold_row(values, Merge{false});
  }

  template <int kCount>
  __device__ Values<float, 1> row_max(const Values<float, kCount>& values) {
    return fold_row(values, Merge{true});
  }

  template <int kOwn, int kCount>
  __device__ void add_to(int which, Values<float, kOwn>& sums,
                         const Values<float, kCount>& values) const {
#pragma unroll
    for (int i = 0; i < kCells; ++i) {
      float& sum = sums.lane[i % kOwn];
      if (i % kRowCells < kOwn && has_row(i / kWidth)) sum = merge_of(which)(sum, values[i]);
    }
  }

  /// Adds up the teams' sums, for the output of that number among the column sums.
  template <int kOwn>
  __device__ void finish(int which, const Values<float, kOwn>& sums) const {
    auto& of_teams = sums_of_teams();
#pragma unroll
    for (int i = 0; i < kRowCells; ++i) {
      of_teams[team()][column(i / kWidth) - this->strip_start() + i % kWidth] = sums[i];
    }
    Sweep::synchronize();
    // Many teams are first added up in a few groups, which more threads have a part in.
    constexpr int kGroups = kTeams > 16 ? 8 : kTeams;
    const Merge merge = merge_of(which);
    if constexpr (kGroups < kTeams) {
      for (int own = threadIdx.x; own < kGroups * kStrip; own += kThreads) {
        float total = of_teams[own / kStrip][own % kStrip];
#pragma unroll 8
        for (int other = own / kStrip + kGroups; other < kTeams; other += kGroups) {
          total = merge(total, of_teams[other][own % kStrip]);
        }
        of_teams[own / kStrip][own % kStrip] = total;
      }
      Sweep::synchronize();
    }
    for (int own = threadIdx.x; own < kStrip && this->strip_start() + own < columns_;
         own += kThreads) {
      float total = merge.identity();
#pragma unroll 8
      for (int other = 0; other < kGroups; ++other) total = merge(total, of_teams[other][own]);
      if (parts_.partials == nullptr) {
        store_sum(addresses_, geometry_, which, this->slab(), this->strip_start() + own, total);
      } else {
        parts_.partials[Word{this->part() * kSums + which} * columns_ + this->strip_start() + own] =
            total;
      }
    }
    Sweep::synchronize();
  }

 private:
  __device__ bool has_row(int run) const { return Sweep::has_row(run / kColumnRuns); }
  __device__ Index nearest_row(int run) const { return Sweep::nearest_row(run / kColumnRuns); }

  __device__ Index column(int run) const {
    return this->strip_start() + (run % kColumnRuns * kLanes + lane()) * kWidth;
  }
  __device__ bool has_column(int run) const { return run < kFullRuns || column(run) < columns_; }

  // In two steps, so that the second can be a constant of the instruction.
  template <class T>
  __device__ T* in_row(T* row, int run, Index step) const {
    return row + column(0) * step + static_cast<Word>(run % kColumnRuns * kLanes * kWidth) * step;
  }

  template <class T, bool kByRow>
  __device__ T* start_of_row(int operand, int run) const {
    T* const start = static_cast<T*>(addresses_.of[operand]);
    if constexpr (!kByRow) return start + slab_offset(geometry_, operand, this->slab());
    return start + Position<kRank - 1>(geometry_, nearest_row(run)).row_offset(geometry_, operand);
  }

  template <int kCount>
  __device__ Values<float, 1> fold_row(const Values<float, kCount>& values, Merge merge) {
    const float nothing = merge.identity();
    float total = nothing;
#pragma unroll
    for (int i = 0; i < kCells; ++i) {
      total = merge(total, has_column(i / kWidth) ? values[i] : nothing);
    }
#pragma unroll
    for (int distance = (kLanes < kWarp ? kLanes : kWarp) / 2; distance > 0; distance /= 2) {
      total = merge(total, __shfl_xor_sync(0xffffffffU, total, distance));
    }
    if constexpr (kLanes > kWarp) {
      // Folds take turns with two places, so that one barrier for each is enough.
      __shared__ float of_warps[2][kThreads / kWarp];
      float* const place = of_warps[turn_ ^= 1];
      if (threadIdx.x % kWarp == 0) place[threadIdx.x / kWarp] = total;
      __syncthreads();
      total = nothing;
#pragma unroll
      for (int warp = 0; warp < kLanes / kWarp; ++warp) {
        total = merge(total, place[team() * (kLanes / kWarp) + warp]);
      }
    }
    return {{total}};
  }

  const Addresses& addresses_;
  const Geometry& geometry_;
  const Parts& parts_;
  Index columns_;
  int turn_ = 0;
};
