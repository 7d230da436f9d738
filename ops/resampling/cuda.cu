#include <algorithm>

#include "ops/kernel/cuda_launch.cuh"
#include "ops/resampling/rows.h"

namespace reprise::ops {
namespace {

constexpr int kThreads = 128;
/// Enough bundles for a thread to repay what it works out about its row.
constexpr int kBundlesPerThread = 8;
constexpr std::int64_t kMaxBlocksPerRow = 65535;

template <class Writer>
__global__ void __launch_bounds__(kThreads) write_rows(const resampling::Job job) {
  resampling::write_row<Writer>(job, static_cast<int>(blockIdx.x),
                                blockIdx.y * kThreads + threadIdx.x, gridDim.y * kThreads);
}

template <class Writer>
struct OnGpu {
  static void run(const resampling::Job& job, const Launch& launch) {
    const std::int64_t blocks_per_row =
        std::min(divide_up(job.row_length, kThreads * kBundlesPerThread), kMaxBlocksPerRow);
    enqueue(launch, write_rows<Writer>,
            dim3(static_cast<unsigned>(job.rows), static_cast<unsigned>(blocks_per_row)), kThreads,
            job);
  }
};

}  // namespace

Kernel Resample::cuda(const Device& /*device*/, const Signature& signature) const {
  return resampling::kernel_of<OnGpu>(*this, signature);
}

}  // namespace reprise::ops
