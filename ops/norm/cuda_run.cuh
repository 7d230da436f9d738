#pragma once

// A thread takes the same elements whether or not one instruction can move them, and the kernels
// spell out every fused multiply-add, so no result depends on the operands' alignment.

#include <cstdint>

#include "base/element.h"
#include "ops/kernel/cuda_launch.cuh"

namespace reprise::ops::norm {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffU;

/// `kWidth` neighbouring elements, of which only the first `left` may exist. With `kPacked` they
/// are aligned, and all exist or none.
template <class T, int kWidth, bool kPacked>
class Run {
 public:
  /// Those that do not exist read as zero.
  __device__ void load(const T* from, std::int64_t left) {
    words_ = {};
    if constexpr (kPacked) {
      if (left > 0) words_ = *reinterpret_cast<const Words*>(from);
    } else {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        if (i >= left) continue;
        if constexpr (sizeof(T) == 4) {
          words_.lane[i] = __float_as_uint(from[i]);
        } else {
          words_.lane[i / 2] |= std::uint32_t{from[i].bits} << (i % 2 * 16);
        }
      }
    }
  }

  [[nodiscard]] __device__ float operator[](int i) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words_.lane[i]);
    } else {
      return to_float(T{static_cast<std::uint16_t>(words_.lane[i / 2] >> (i % 2 * 16))});
    }
  }

 private:
  // Whole words, since splitting them as they arrive would wait for each load before the next.
  using Words = Pack<std::uint32_t, kWidth * sizeof(T) / 4>;

  Words words_;
};

}  // namespace reprise::ops::norm
