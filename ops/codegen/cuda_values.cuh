// What the frames of elementwise kernels share. The generated source first defines kOperands,
// kConstants, kRank, kWidth and the unsigned type Index.

#include "ops/codegen/elements.cuh"
#include "ops/codegen/scalar.h"
#include "random/philox.h"

namespace scalar = reprise::ops::scalar;
using scalar::Integer;
using Word = unsigned long long;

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

/// How the neighbouring elements of one thread lie in an operand. A `dense` one has all elements in
/// the order of their numbers, and a `transposed` one goes through shared memory.
enum class Access { dense, packed, repeated, strided, transposed };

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
  if constexpr (kAccess == Access::strided || kAccess == Access::transposed) {
    return static_cast<Index>(geometry.strides[operand][kRank - 1]);
  } else {
    return kAccess == Access::repeated ? 0 : 1;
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

/// `draw` for any number of elements, from a `first` that is a multiple of that.
template <int kCount>
__device__ void draw_run(float* to, const void* key, Word offset, Word first) {
  constexpr int kTogether = kCount % 4 == 0 ? kCount : 1;
#pragma unroll
  for (int i = 0; i < kCount; i += kTogether) draw<kTogether>(to + i, key, offset, first + i);
}

/// Writes 1 or 0 for the bits of `kCount` elements, from a number `first` that is a multiple of
/// that.
template <int kCount, class Value>
__device__ void load_bits(Value* to, const void* bits, Index first) {
#pragma unroll
  for (int i = 0; i < kCount; i += 8) {
    const unsigned byte = static_cast<const uint8*>(bits)[(first + i) / 8];
    const unsigned own = kCount < 8 ? byte >> (first % 8) : byte;
#pragma unroll
    for (int bit = 0; bit < 8 && bit < kCount; ++bit) to[i + bit] = (own & 1U << bit) != 0 ? 1 : 0;
  }
}

/// Likewise for run number `run` of `values`. Shorter runs than a byte have no elements here.
template <int kCount, class Value, int kAll>
__device__ void store_run_as_bits(void* bits, Index first, const Values<Value, kAll>& values,
                                  int run) {
  static_assert(kWidth % 8 == 0 || sizeof(Value) == 0);
#pragma unroll
  for (int i = 0; i + 8 <= kCount; i += 8) {
    unsigned byte = 0;
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) byte |= values[run * kCount + i + bit] != 0 ? 1U << bit : 0;
    static_cast<uint8*>(bits)[(first + i) / 8] = static_cast<uint8>(byte);
  }
}

/// `kCount` elements from `first` on, which are `step` apart unless `kAccess` says otherwise.
template <class T, Access kAccess, int kCount>
__device__ Pack<T, kCount> load_run(const T* first, Index step) {
  if constexpr (kAccess == Access::dense || kAccess == Access::packed) {
    return *reinterpret_cast<const Pack<T, kCount>*>(first);
  } else {
    Pack<T, kCount> elements;
#pragma unroll
    for (int i = 0; i < kCount; ++i) elements.lane[i] = first[i * step];
    return elements;
  }
}

template <class T, Access kAccess, int kCount>
__device__ void store_run(T* first, Index step, const Pack<T, kCount>& elements) {
  if constexpr (kAccess == Access::dense || kAccess == Access::packed) {
    *reinterpret_cast<Pack<T, kCount>*>(first) = elements;
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) first[i * step] = elements.lane[i];
  }
}

template <class T, int kCount>
__device__ auto widen_lane(const Pack<T, kCount>& run, int i) {
  return widen(run.lane[i]);
}

// The compiler would shift the upper half of a word down, and then up again.
template <int kCount>
__device__ float widen_lane(const Pack<bfloat16, kCount>& run, int i) {
  if (i % 2 == 0) return widen(run.lane[i]);
  unsigned word;
  asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(run.lane[i - 1].bits), "h"(run.lane[i].bits));
  return __uint_as_float(word & 0xffff0000U);
}

/// The values of `runs`, one after another.
template <class T, int kCount, int kRuns>
__device__ auto widened(const Pack<T, kCount> (&runs)[kRuns]) {
  Values<decltype(widen(T{})), kRuns * kCount> values;
#pragma unroll
  for (int i = 0; i < kRuns * kCount; ++i) {
    values.lane[i] = widen_lane(runs[i / kCount], i % kCount);
  }
  return values;
}

/// Run number `run` of `values`.
template <class T, int kCount, class Value, int kAll>
__device__ Pack<T, kCount> narrowed(const Values<Value, kAll>& values, int run) {
  Pack<T, kCount> elements;
#pragma unroll
  for (int i = 0; i < kCount; ++i) narrow(elements.lane[i], values[run * kCount + i]);
  return elements;
}
