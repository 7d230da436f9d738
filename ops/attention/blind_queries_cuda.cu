#include "ops/attention/blind_queries.h"
#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/index_map.h"

namespace reprise::ops {
namespace {

constexpr int kThreads = 256;
using Zeros = Pack<std::uint16_t, kPackWidth<std::uint16_t>>;

struct Query {
  std::int64_t member;
  std::int64_t head;
  std::int64_t position;

  __device__ std::int64_t offset(const Query& strides) const {
    return member * strides.member + head * strides.head + position * strides.position;
  }
};

Query first_three(const Dims& dims) {
  return {dims[0], dims[1], dims[2]};
}

struct Job {
  Query sizes;
  std::int64_t packs;
  // Their strides.
  Query looks;
  Query result;
};

__global__ void __launch_bounds__(kThreads)
    clear_queries(const __grid_constant__ Job job, const bool* looks, std::uint16_t* result) {
  const std::int64_t number = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const std::int64_t row = number / job.sizes.position;
  const Query query{row / job.sizes.head, row % job.sizes.head, number % job.sizes.position};
  await_predecessors();
  if (query.member >= job.sizes.member || looks[query.offset(job.looks)]) return;
  auto* const packs = reinterpret_cast<Zeros*>(result + query.offset(job.result));
  for (std::int64_t pack = 0; pack < job.packs; ++pack) packs[pack] = {};
}

}  // namespace

Kernel clear_blind_queries(const Signature& signature) {
  const Shape& shape = signature.outputs[0].shape;
  const Job job{.sizes = first_three(shape),
                .packs = shape[3] / kPackWidth<std::uint16_t>,
                .looks = first_three(signature.inputs.back().strides),
                .result = first_three(signature.outputs[0].strides)};
  const auto blocks =
      static_cast<unsigned>(divide_up(signature.outputs[1].element_count(), kThreads));
  return {.launch = [=](const Launch& launch) {
    enqueue_awaiting(launch, clear_queries, blocks, {kThreads}, job,
                     static_cast<const bool*>(launch.inputs.back()),
                     static_cast<std::uint16_t*>(launch.outputs[0]));
  }};
}

}  // namespace reprise::ops
