#pragma once

// What all generated kernels share. NVRTC compiles them without any of the toolkit's headers.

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
__device__ inline int64 widen(int32 element) {
  return element;
}
__device__ inline int64 widen(int64 element) {
  return element;
}
__device__ inline int64 widen(uint8 element) {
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
__device__ inline void narrow(T& element, int64 value) {
  element = static_cast<T>(value);
}

/// Every kernel starts with this, since it may be launched while its predecessors still run.
__device__ inline void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Adds two numbers, or takes the larger one and any NaN.
struct Merge {
  bool takes_larger = false;

  __device__ float identity() const {
    constexpr unsigned kMinusInfinity = 0xff800000U;
    return takes_larger ? __uint_as_float(kMinusInfinity) : 0.0f;
  }

  __device__ float operator()(float a, float b) const {
    if (!takes_larger) return a + b;
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
};

/// Merges `parts` numbers that are `step` apart, which the threads of one lane in all warps of the
/// block share. Those of the first warp get the result.
__device__ inline float add_parts(const float* first, unsigned parts, unsigned long long step,
                                  Merge merge = {}) {
  constexpr int kWarp = 32;
  __shared__ float of_warps[kWarp][kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  const unsigned warp = threadIdx.x / kWarp;
  const unsigned warps = blockDim.x / kWarp;
  float total = merge.identity();
#pragma unroll 4
  for (unsigned part = warp; part < parts; part += warps) total = merge(total, first[part * step]);
  of_warps[warp][lane] = total;
  __syncthreads();
  if (warp == 0) {
    for (unsigned other = 1; other < warps; ++other) total = merge(total, of_warps[other][lane]);
  }
  return total;
}
