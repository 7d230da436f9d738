#pragma once

// What the hand-written CUDA kernels share.

#include <cuda_runtime.h>

#include <cstdint>

#include "backends/cuda/check.h"
#include "ops/kernel/cuda_configuration.h"

namespace reprise::ops {

/// Neighbouring elements that one instruction moves.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T lane[kWidth];
};

/// The width of the widest pack of `T`.
template <class T>
inline constexpr int kPackWidth = runtime::kOperandAlignment / sizeof(T);

/// Calls `visit(i, pack)` with the pack at `input + offset_of(i)`, for every `step`th `i` from
/// `begin` up to `end`. Several loads are in flight at once, which is what fills the memory bus.
template <int kWidth, class T, class OffsetOf, class Visit>
__device__ void for_each_pack(const T* input, std::int64_t begin, std::int64_t end, int step,
                              const OffsetOf& offset_of, const Visit& visit) {
  constexpr int kInFlight = 4;
  for (std::int64_t first = begin; first < end; first += kInFlight * step) {
    Pack<T, kWidth> packs[kInFlight] = {};
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const std::int64_t i = first + k * step;
      if (i < end) packs[k] = *reinterpret_cast<const Pack<T, kWidth>*>(input + offset_of(i));
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * step < end) visit(first + k * step, packs[k]);
    }
  }
}

/// The start of a kernel for `enqueue_awaiting`. Such a kernel takes no `__restrict__` pointer,
/// whose loads the compiler could move in front of this.
__device__ inline void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Enqueues a kernel that may start before its predecessors end. Unlike `<<<>>>` with
/// `cudaGetLastError`, this cannot take an earlier error of the host's for its own.
template <class... Parameters, class... Arguments>
void enqueue_awaiting(const runtime::Launch& launch, void (*kernel)(Parameters...), dim3 blocks,
                      const BlockShape& shape, const Arguments&... arguments) {
  const Configuration configuration(launch, reinterpret_cast<const void*>(kernel), blocks, shape);
  cuda::check(cudaLaunchKernelEx(configuration.native(), kernel, arguments...),
              "cudaLaunchKernelEx");
}

/// Enqueues any other kernel.
template <class... Parameters, class... Arguments>
void enqueue(const runtime::Launch& launch, void (*kernel)(Parameters...), dim3 blocks, int threads,
             const Arguments&... arguments) {
  enqueue_awaiting({.stream = launch.stream}, kernel, blocks, {threads}, arguments...);
}

}  // namespace reprise::ops
