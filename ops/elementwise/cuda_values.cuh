// What all generated kernels share. NVRTC compiles them without any of the toolkit's headers. The
// generated source first defines kOperands, kConstants, kRank, kWidth and the unsigned type Index.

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

/// Values of one thread. A shorter pack stands for itself, repeated.
template <class T, int kCount>
struct Values {
  T lane[kCount];

  __device__ T operator[](int i) const { return lane[i % kCount]; }
};

template <class T>
__device__ Values<T, 1> constant(T value) {
  return {{value}};
}

template <class... Counts>
__device__ constexpr int longest(Counts... counts) {
  int most = 1;
  ((most = counts > most ? counts : most), ...);
  return most;
}

template <auto kFunction, class... T, int... kCounts>
__device__ auto apply(const Values<T, kCounts>&... operands) {
  constexpr int kCount = longest(kCounts...);
  Values<decltype(kFunction(T{}...)), kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values.lane[i] = kFunction(operands[i]...);
  return values;
}

/// The indices along the first `kAxes` axes of an element, or a row, with this number.
template <int kAxes>
struct Position {
  Index along[kAxes];

  __device__ Position(const Geometry& geometry, Index number) {
#pragma unroll
    for (int axis = kAxes - 1; axis > 0; --axis) {
      Index outer;
      if constexpr (sizeof(Index) == sizeof(unsigned)) {
        const auto& reciprocal = geometry.reciprocals[axis];
        outer = (__umulhi(number, static_cast<unsigned>(reciprocal.factor)) + number) >>
                static_cast<unsigned>(reciprocal.shift);
      } else {
        outer = number / geometry.sizes[axis];
      }
      along[axis] = number - outer * static_cast<Index>(geometry.sizes[axis]);
      number = outer;
    }
    along[0] = number;
  }

  /// Of the start of its row.
  __device__ Index row_offset(const Geometry& geometry, int operand) const {
    Index result = 0;
#pragma unroll
    for (int axis = 0; axis + 1 < kRank; ++axis) {
      result += along[axis] * static_cast<Index>(geometry.strides[operand][axis]);
    }
    return result;
  }
};

/// The distance between neighbours along the last axis.
template <Access kAccess>
__device__ Index step_of(const Geometry& geometry, int operand) {
  if constexpr (kAccess == Access::strided) {
    return static_cast<Index>(geometry.strides[operand][kRank - 1]);
  } else {
    return kAccess == Access::packed ? 1 : 0;
  }
}

/// Writes the random numbers of `kCount` elements from number `first`, which is a multiple of 4
/// unless there is just one.
template <int kCount>
__device__ void draw(float* to, const void* key, Word offset, Word first) {
  static_assert(kCount == 1 || kCount % 4 == 0);
  const Word* const words = static_cast<const Word*>(key);
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const auto bits = reprise::random::random_bits(words[0], words[1] + offset, (first + i) / 4);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      // An index that is not a constant would move the words from registers to memory.
      if (kCount > 1 || word == 0 || word == first % 4) {
        to[(i + word) % kCount] = reprise::random::unit_interval(bits.word[word]);
      }
    }
  }
}

/// Every kernel starts with this, since it may be launched while its predecessors still run.
__device__ inline void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
