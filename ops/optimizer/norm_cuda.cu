// One launch takes many tensors, whose addresses are its arguments. Each block adds the squares of
// one chunk, and a last launch adds the chunks.

#include <cub/block/block_reduce.cuh>

#include <vector>

#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/index_map.h"
#include "ops/optimizer/norm.h"

namespace reprise::ops {
namespace {

constexpr int kThreads = 256;
constexpr int kWidth = kPackWidth<float>;
constexpr std::int64_t kChunkSize = 16384;
/// Keeps the arguments within 4 KiB.
constexpr int kBatchSize = 160;

struct Batch {
  const float* values[kBatchSize];
  std::int64_t counts[kBatchSize];
  int first_blocks[kBatchSize];
  int size;
  int blocks;
};

// Valid in thread 0.
__device__ double block_sum(double value) {
  return cub::BlockReduce<double, kThreads>().Sum(value);
}

__device__ int tensor_of_block(const Batch& batch, int block) {
  int low = 0;
  for (int high = batch.size; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (batch.first_blocks[middle] <= block) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

__global__ void __launch_bounds__(kThreads)
    sum_squares(const __grid_constant__ Batch batch, double* parts) {
  const int block = static_cast<int>(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  const int tensor = tensor_of_block(batch, block);
  const std::int64_t begin = (block - batch.first_blocks[tensor]) * kChunkSize;
  const float* const values = batch.values[tensor] + begin;
  const std::int64_t left = batch.counts[tensor] - begin;
  const int count = static_cast<int>(left < kChunkSize ? left : kChunkSize);
  const int packs = count / kWidth;

  double sum = 0;
  const auto add = [&sum](double value) { sum = fma(value, value, sum); };
  // Both loops give a thread the same elements, so the bits do not depend on the address.
  if (reinterpret_cast<std::uintptr_t>(values) % sizeof(Pack<float, kWidth>) == 0) {
    for_each_pack<kWidth>(
        values, thread, packs, kThreads, [](std::int64_t pack) { return pack * kWidth; },
        [&](std::int64_t, const Pack<float, kWidth>& pack) {
          for (const float value : pack.lane) add(value);
        });
  } else {
    for (int pack = thread; pack < packs; pack += kThreads) {
      for (int i = 0; i < kWidth; ++i) add(values[pack * kWidth + i]);
    }
  }
  if (const int rest = packs * kWidth + thread; rest < count) add(values[rest]);
  sum = block_sum(sum);
  if (thread == 0) parts[block] = sum;
}

__global__ void __launch_bounds__(kThreads)
    root_of_sum(const double* parts, std::int64_t count, float* norm) {
  double sum = 0;
#pragma unroll 8
  for (std::int64_t i = threadIdx.x; i < count; i += kThreads) sum += parts[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *norm = static_cast<float>(::sqrt(sum));
}

}  // namespace

Kernel JointNorm::cuda(const Device& /*device*/, const Signature& signature) {
  std::vector<Batch> batches;
  std::int64_t part_count = 0;
  for (const Layout& input : signature.inputs) {
    if (batches.empty() || batches.back().size == kBatchSize) batches.emplace_back();
    Batch& batch = batches.back();
    const std::int64_t blocks = divide_up(input.element_count(), kChunkSize);
    batch.counts[batch.size] = input.element_count();
    batch.first_blocks[batch.size++] = batch.blocks;
    batch.blocks += static_cast<int>(blocks);
    part_count += blocks;
  }
  const auto run = [batches, part_count](const Launch& launch) {
    auto* parts = static_cast<double*>(launch.workspace);
    std::size_t input = 0;
    for (Batch batch : batches) {
      for (int i = 0; i < batch.size; ++i) {
        batch.values[i] = static_cast<const float*>(launch.inputs[input++]);
      }
      enqueue(launch, sum_squares, dim3(static_cast<unsigned>(batch.blocks)), kThreads, batch,
              parts);
      parts += batch.blocks;
    }
    enqueue(launch, root_of_sum, dim3(1), kThreads, static_cast<const double*>(launch.workspace),
            part_count, static_cast<float*>(launch.outputs[0]));
  };
  return {.launch = run, .workspace_bytes = static_cast<std::size_t>(part_count) * sizeof(double)};
}

}  // namespace reprise::ops
