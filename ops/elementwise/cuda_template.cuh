// The frame of every generated elementwise kernel, which NVRTC compiles without any of the
// toolkit's headers. The generated source defines kOperands, kConstants, kRank, kWidth and the
// unsigned type Index, includes this file, and then defines `evaluate`.

#include "ops/elementwise/scalar.h"
#include "random/philox.h"

namespace scalar = reprise::ops::scalar;
using scalar::Integer;
using Word = unsigned long long;

// The element types, under their dtypes' names.
using float32 = float;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using boolean = unsigned char;
struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};

// The kernel's parameters, which cuda.cpp fills.
struct Addresses {
  void* of[kOperands];
};
struct Geometry {
  Word count;
  Word sizes[kRank];
  struct {
    Word factor;
    Word shift;
  } reciprocals[kRank];
  Word strides[kOperands][kRank];
};
struct Constant {
  Integer integer;
  float real;
};
struct Constants {
  Constant of[kConstants];
};

/// How the neighbouring elements of one thread lie in an operand.
enum class Access { packed, repeated, strided };

template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes < 16 ? sizeof(T) * kLanes : 16) Pack {
  T lane[kLanes];
};

__device__ inline float widen(float32 element) {
  return element;
}
__device__ inline float widen(bfloat16 element) {
  return __uint_as_float(static_cast<unsigned>(element.bits) << 16U);
}
__device__ inline float widen(float16 element) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element.bits));
  return value;
}
__device__ inline Integer widen(int32 element) {
  return element;
}
__device__ inline Integer widen(int64 element) {
  return element;
}
__device__ inline Integer widen(uint8 element) {
  return element;
}

__device__ inline void narrow(float32& element, float value) {
  element = value;
}
__device__ inline void narrow(bfloat16& element, float value) {
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(element.bits) : "f"(value));
}
__device__ inline void narrow(float16& element, float value) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element.bits) : "f"(value));
}
template <class T>
__device__ inline void narrow(T& element, Integer value) {
  element = static_cast<T>(value);
}

/// `kLanes` neighbours along the inner axis, from a number in the walk that is a multiple of
/// `kLanes`.
template <int kLanes>
class Elements {
 public:
  __device__ Elements(const Addresses& addresses, const Geometry& geometry, Index first)
      : addresses_(addresses), geometry_(geometry), first_(first) {
#pragma unroll
    for (int axis = kRank - 1; axis > 0; --axis) {
      const Index outer = quotient(first, axis);
      position_[axis] = first - outer * static_cast<Index>(geometry.sizes[axis]);
      first = outer;
    }
    position_[0] = first;
  }

  template <class T, Access kAccess>
  __device__ auto load(int operand) const {
    const T* const from = address<T, kAccess>(operand);
    Pack<T, kLanes> elements;
    if constexpr (kAccess == Access::packed) {
      elements = *reinterpret_cast<const Pack<T, kLanes>*>(from);
    } else {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) elements.lane[i] = from[i * step<kAccess>(operand)];
    }
    Pack<decltype(widen(T{})), kLanes> values;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) values.lane[i] = widen(elements.lane[i]);
    return values;
  }

  template <class T, Access kAccess, class Value>
  __device__ void store(int operand, const Pack<Value, kLanes>& values) const {
    T* const to = address<T, kAccess>(operand);
    Pack<T, kLanes> elements;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) narrow(elements.lane[i], values.lane[i]);
    if constexpr (kAccess == Access::packed) {
      *reinterpret_cast<Pack<T, kLanes>*>(to) = elements;
    } else {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) to[i * step<kAccess>(operand)] = elements.lane[i];
    }
  }

  template <class Value>
  __device__ Pack<Value, kLanes> repeat(Value value) const {
    Pack<Value, kLanes> values;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) values.lane[i] = value;
    return values;
  }

  template <auto kFunction, class... Values>
  __device__ auto apply(const Pack<Values, kLanes>&... operands) const {
    Pack<decltype(kFunction(Values{}...)), kLanes> values;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) values.lane[i] = kFunction(operands.lane[i]...);
    return values;
  }

  __device__ Pack<float, kLanes> uniform(int operand, Word offset) const {
    static_assert(kLanes == 1 || kLanes % 4 == 0);
    const Word* const key = static_cast<const Word*>(addresses_.of[operand]);
    Pack<float, kLanes> values;
#pragma unroll
    for (int i = 0; i < kLanes; i += 4) {
      const auto bits = reprise::random::random_bits(key[0], key[1] + offset, (first_ + i) / 4);
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        // An index that is not a constant would move the words from registers to memory.
        if (kLanes > 1 || word == 0 || word == first_ % 4) {
          values.lane[(i + word) % kLanes] = reprise::random::unit_interval(bits.word[word]);
        }
      }
    }
    return values;
  }

  __device__ Pack<Integer, kLanes> position(int operand) const {
    const Index first = offset<Access::strided>(operand);
    Pack<Integer, kLanes> values;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) values.lane[i] = first + i * step<Access::strided>(operand);
    return values;
  }

 private:
  __device__ Index quotient(Index number, int axis) const {
    if constexpr (sizeof(Index) == sizeof(unsigned)) {
      const auto& reciprocal = geometry_.reciprocals[axis];
      return (__umulhi(number, static_cast<unsigned>(reciprocal.factor)) + number) >>
             static_cast<unsigned>(reciprocal.shift);
    } else {
      return number / geometry_.sizes[axis];
    }
  }

  template <Access kAccess>
  __device__ Index step(int operand) const {
    if constexpr (kAccess == Access::strided) {
      return static_cast<Index>(geometry_.strides[operand][kRank - 1]);
    } else {
      return kAccess == Access::packed ? 1 : 0;
    }
  }

  template <Access kAccess>
  __device__ Index offset(int operand) const {
    Index result = position_[kRank - 1] * step<kAccess>(operand);
#pragma unroll
    for (int axis = 0; axis + 1 < kRank; ++axis) {
      result += position_[axis] * static_cast<Index>(geometry_.strides[operand][axis]);
    }
    return result;
  }

  template <class T, Access kAccess>
  __device__ T* address(int operand) const {
    return static_cast<T*>(addresses_.of[operand]) + offset<kAccess>(operand);
  }

  const Addresses& addresses_;
  const Geometry& geometry_;
  Index first_;
  Index position_[kRank];
};

template <int kLanes>
__device__ __forceinline__ void evaluate(const Elements<kLanes>& at, const Constants& constants);

extern "C" __global__ void reprise_elementwise(const __grid_constant__ Addresses addresses,
                                               const __grid_constant__ Geometry geometry,
                                               const __grid_constant__ Constants constants) {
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
