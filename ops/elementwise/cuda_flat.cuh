// The frame of a generated kernel in which each thread takes one pack of elements. The generated
// source defines `evaluate`.

#include "ops/elementwise/cuda_values.cuh"

/// `kLanes` neighbours along the inner axis, from a number in the walk that is a multiple of
/// `kLanes`.
template <int kLanes>
class Elements {
 public:
  __device__ Elements(const Addresses& addresses, const Geometry& geometry, Index first)
      : addresses_(addresses), geometry_(geometry), first_(first), position_(geometry, first) {}

  template <class T, Access kAccess>
  __device__ auto load(int operand) const {
    constexpr int kCount = kAccess == Access::repeated ? 1 : kLanes;
    static_assert(kAccess == Access::packed || kCount == 1);
    const auto elements = *reinterpret_cast<const Pack<T, kCount>*>(address<T, kAccess>(operand));
    Values<decltype(widen(T{})), kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.lane[i] = widen(elements.lane[i]);
    return values;
  }

  template <class T, Access kAccess, class Value, int kCount>
  __device__ void store(int operand, const Values<Value, kCount>& values) const {
    constexpr int kStored = kAccess == Access::repeated ? 1 : kLanes;
    Pack<T, kStored> elements;
#pragma unroll
    for (int i = 0; i < kStored; ++i) narrow(elements.lane[i], values[i]);
    *reinterpret_cast<Pack<T, kStored>*>(address<T, kAccess>(operand)) = elements;
  }

  __device__ Values<float, kLanes> uniform(int operand, Word offset) const {
    Values<float, kLanes> values;
    draw<kLanes>(values.lane, addresses_.of[operand], offset, first_);
    return values;
  }

  __device__ Values<Integer, kLanes> position(int operand) const {
    const Index first = offset<Access::strided>(operand);
    const Index step = step_of<Access::strided>(geometry_, operand);
    Values<Integer, kLanes> values;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) values.lane[i] = first + i * step;
    return values;
  }

 private:
  template <Access kAccess>
  __device__ Index offset(int operand) const {
    return position_.row_offset(geometry_, operand) +
           position_.along[kRank - 1] * step_of<kAccess>(geometry_, operand);
  }

  template <class T, Access kAccess>
  __device__ T* address(int operand) const {
    return static_cast<T*>(addresses_.of[operand]) + offset<kAccess>(operand);
  }

  const Addresses& addresses_;
  const Geometry& geometry_;
  Index first_;
  Position<kRank> position_;
};

template <int kLanes>
__device__ __forceinline__ void evaluate(const Elements<kLanes>& at, const Constants& constants);

extern "C" __global__ void reprise_elementwise(const __grid_constant__ Addresses addresses,
                                               const __grid_constant__ Geometry geometry,
                                               const __grid_constant__ Constants constants) {
  await_predecessors();
  const Index thread = static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index packs = static_cast<Index>(geometry.count) / kWidth;
  if (thread < packs) {
    evaluate(Elements<kWidth>(addresses, geometry, thread * kWidth), constants);
  } else if constexpr (kWidth > 1 && kRank == 1) {
    // Each element after the last whole pack has a thread. With more axes there are none.
    const Index element = packs * kWidth + (thread - packs);
    if (element < geometry.count) evaluate(Elements<1>(addresses, geometry, element), constants);
  }
}
