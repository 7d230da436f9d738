#pragma once

// The instructions of compute capability 9.0 that a matmul needs, as the PTX manual describes them.
// Addresses in shared memory are `unsigned`.

#include "ops/codegen/elements.cuh"

struct alignas(64) TensorMap {
  unsigned long long words[16];
};

/// An `mbarrier`. A phase ends when all its arrivals, and all bytes that they announce, have come.
struct Barrier {
  unsigned address;

  __device__ void start(unsigned arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  __device__ void arrive_with(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Until the latest phase of that parity has ended. One with parity 1 ends before the first.
  __device__ void wait(unsigned parity) const {
    for (unsigned ended = 0; ended == 0;) {
      asm volatile(
          "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;"
          "  selp.b32 %0, 1, 0, ended; }"
          : "=r"(ended)
          : "r"(address), "r"(parity)
          : "memory");
    }
  }
};

/// Shows started barriers to all threads of the block, and to the copy engine.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

/// Copies the box at those coordinates, and counts its bytes on `barrier`. Beyond the tensor it has
/// zeros.
__device__ inline void copy_box(unsigned to, const TensorMap& map, unsigned inner, unsigned outer,
                                Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(inner), "r"(outer), "r"(barrier.address)
      : "memory");
}

/// Starts to copy a box the other way, as far as it lies within the tensor.
__device__ inline void store_box(const TensorMap& map, unsigned inner, unsigned outer,
                                 unsigned from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(inner), "r"(outer), "r"(from)
      : "memory");
}

/// Until the boxes that this thread stores may be overwritten.
__device__ inline void await_stored_boxes() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// How `wgmma` finds an operand that was copied with the 128-byte swizzle. Its lines of 128 bytes
/// come in groups of eight. Where they run across the inner axis, boxes are `box_bytes` apart.
__device__ inline unsigned long long describe_operand(unsigned address, unsigned box_bytes) {
  constexpr unsigned long long kGroupBytes = 8 * 128;
  constexpr unsigned long long kSwizzle = 1;
  return (address & 0x3ffffU) >> 4U | box_bytes >> 4U << 16U | kGroupBytes >> 4U << 32U |
         kSwizzle << 62U;
}

/// Shows what the threads of a warpgroup have stored in shared memory to its `wgmma` and the copy
/// engine. No others use the barrier of that number.
__device__ inline void publish_operand(unsigned barrier) {
  asm volatile("fence.proxy.async.shared::cta; bar.sync %0, 128;" ::"r"(barrier) : "memory");
}

__device__ inline void begin_multiplying() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int kCount>
__device__ void finish_multiplying(float (&sums)[kCount]) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // No use of a sum may move in front of the wait.
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

__device__ inline unsigned pair_of(bfloat16 /*type*/, float first, float second) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}
__device__ inline unsigned pair_of(float16 /*type*/, float first, float second) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

/// Stores four matrices of 8 × 8. Lane 8i + j has the address of row j of matrix i.
__device__ inline void store_matrices(unsigned row, const unsigned (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

/// For all threads of a warpgroup, which start with `kFrom`. More come from what others give up.
template <int kFrom, int kTo>
__device__ void set_registers() {
  if constexpr (kTo > kFrom) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kTo));
  if constexpr (kTo < kFrom) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kTo));
}
