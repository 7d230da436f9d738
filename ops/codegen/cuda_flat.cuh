// The frame of a generated kernel in which each thread takes `kRuns` runs of `kWidth` neighbours,
// and neighbouring threads take neighbouring runs. The generated source defines `evaluate`.

#include "ops/codegen/cuda_values.cuh"

/// Runs of `kLanes` neighbours along the inner axis, from a number in the index map that is a
/// multiple of `kLanes`. Past the end a thread loads its first run again and drops it: a branch
/// between loads would wait for each before the next.
template <int kLanes>
class Elements {
 public:
  __device__ Elements(const Addresses& addresses, const Geometry& geometry, Index first)
      : addresses_(addresses), geometry_(geometry), first_(first) {}

  template <class T, Access kAccess>
  __device__ auto load(int operand) const {
    constexpr int kCount = kAccess == Access::repeated && kRuns == 1 ? 1 : kLanes;
    Pack<T, kCount> runs[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      runs[run] = load_run<T, kAccess, kCount>(address<T, kAccess>(operand, run),
                                               step_of<kAccess>(geometry_, operand));
    }
    return widened(runs);
  }

  template <class T, Access kAccess, class Value, int kCount>
  __device__ void store(int operand, const Values<Value, kCount>& values) const {
    constexpr int kStored = kAccess == Access::repeated && kRuns == 1 ? 1 : kLanes;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const Pack<T, kStored> elements = narrowed<T, kStored>(values, run);
      if (!exists(run)) continue;
      store_run<T, kAccess>(address<T, kAccess>(operand, run), step_of<kAccess>(geometry_, operand),
                            elements);
    }
  }

  __device__ Values<float, kRuns * kLanes> uniform(int operand, Word offset) const {
    Values<float, kRuns * kLanes> values;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      draw_run<kLanes>(values.lane + run * kLanes, addresses_.of[operand], offset, number(run));
    }
    return values;
  }

  template <class Value>
  __device__ Values<Value, kRuns * kLanes> bits(int operand) const {
    Values<Value, kRuns * kLanes> values;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      load_bits<kLanes>(values.lane + run * kLanes, addresses_.of[operand], number(run));
    }
    return values;
  }

  template <class Value, int kCount>
  __device__ void store_bits(int operand, const Values<Value, kCount>& values) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (exists(run)) store_run_as_bits<kLanes>(addresses_.of[operand], number(run), values, run);
    }
  }

  __device__ Values<Integer, kRuns * kLanes> position(int operand) const {
    const Index step = step_of<Access::strided>(geometry_, operand);
    Values<Integer, kRuns * kLanes> values;
#pragma unroll
    for (int i = 0; i < kRuns * kLanes; ++i) {
      values.lane[i] = offset<Access::strided>(operand, i / kLanes) + i % kLanes * step;
    }
    return values;
  }

 private:
  static constexpr Index kRunStep = kThreads * kLanes;

  __device__ bool exists(int run) const {
    return run == 0 || first_ + run * kRunStep < static_cast<Index>(geometry_.count);
  }
  __device__ Index number(int run) const { return exists(run) ? first_ + run * kRunStep : first_; }

  template <Access kAccess>
  __device__ Index offset(int operand, int run) const {
    if constexpr (kAccess == Access::dense) return number(run);
    const Position<kRank> position(geometry_, number(run));
    return position.row_offset(geometry_, operand) +
           position.along[kRank - 1] * step_of<kAccess>(geometry_, operand);
  }

  template <class T, Access kAccess>
  __device__ T* address(int operand, int run) const {
    return static_cast<T*>(addresses_.of[operand]) + offset<kAccess>(operand, run);
  }

  const Addresses& addresses_;
  const Geometry& geometry_;
  Index first_;
};

template <int kLanes>
__device__ __forceinline__ void evaluate(const Elements<kLanes>& at, const Constants& constants);

__device__ __forceinline__ void evaluate_share(const Addresses& addresses, const Geometry& geometry,
                                               const Constants& constants, unsigned block) {
  const Index thread = static_cast<Index>(block) * (kThreads * kRuns) + threadIdx.x;
  const Index packs = static_cast<Index>(geometry.count) / kWidth;
  if (thread < packs) {
    evaluate(Elements<kWidth>(addresses, geometry, thread * kWidth), constants);
  } else if constexpr (kWidth > 1 && kRank == 1) {
    // Each element after the last whole pack has a thread. With more axes there are none.
    static_assert(kWidth == 1 || kRank > 1 || kRuns == 1);
    const Index element = packs * kWidth + (thread - packs);
    if (element < geometry.count) evaluate(Elements<1>(addresses, geometry, element), constants);
  }
}

#ifndef REPRISE_BATCH
extern "C" __global__ __launch_bounds__(kThreads) void reprise_elementwise(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants constants) {
  await_predecessors();
  evaluate_share(addresses, geometry, constants, blockIdx.x);
}
#endif
