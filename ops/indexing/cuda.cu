#include <cub/device/device_radix_sort.cuh>

#include <algorithm>
#include <bit>

#include "base/layout.h"
#include "device/device_state.h"
#include "ops/indexing/indexing.h"
#include "ops/kernel/cuda_launch.cuh"

namespace reprise::ops {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kMaxBlocks = std::int64_t{1} << 20;
/// The floats of the widest atomic addition.
constexpr int kAtomicWidth = 4;

dim3 blocks_for(std::int64_t count) {
  return {static_cast<unsigned>(std::min(divide_up(count, kThreads), kMaxBlocks))};
}

template <class Visit>
__device__ void for_each_item(std::int64_t count, const Visit& visit) {
  const std::int64_t step = std::int64_t{gridDim.x} * kThreads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += step) {
    visit(i);
  }
}

template <class T, int kWidth>
__global__ void gather_packs(const __grid_constant__ Runs runs, const T* table, const void* indices,
                             T outside, T* output) {
  using Packed = Pack<T, kWidth>;
  const std::int64_t packs = runs.width / kWidth;
  for_each_item(runs.count() * packs, [&](std::int64_t i) {
    const std::int64_t run = i / packs;
    const std::int64_t start = runs.start(indices, run);
    Packed pack;
    if (start == Runs::kOutside) {
      for (T& lane : pack.lane) lane = outside;
    } else {
      pack = reinterpret_cast<const Packed*>(table + start)[i - run * packs];
    }
    reinterpret_cast<Packed*>(output)[i] = pack;
  });
}

template <class T, int kWidth>
__device__ void add_atomically(SumOf<T>* sums, const Pack<T, kWidth>& pack) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kWidth == kAtomicWidth && !std::is_integral_v<T>) {
    atomicAdd(reinterpret_cast<float4*>(sums),
              make_float4(to_float(pack.lane[0]), to_float(pack.lane[1]), to_float(pack.lane[2]),
                          to_float(pack.lane[3])));
  } else
#endif
  {
#pragma unroll
    for (int k = 0; k < kWidth; ++k) atomicAdd(sums + k, as_term(pack.lane[k]));
  }
}

template <class T, int kWidth>
__global__ void add_packs(const __grid_constant__ Runs runs, const T* updates, const void* indices,
                          SumOf<T>* output) {
  const std::int64_t packs = runs.width / kWidth;
  for_each_item(runs.count() * packs, [&](std::int64_t i) {
    const std::int64_t run = i / packs;
    const Pack<T, kWidth> pack = reinterpret_cast<const Pack<T, kWidth>*>(updates)[i];
    const std::int64_t start = runs.start(indices, run);
    if (start != Runs::kOutside) add_atomically(output + start + (i - run * packs) * kWidth, pack);
  });
}

// A run's key is one more than its start, so that zero stands for an index out of range.
__global__ void list_runs(const __grid_constant__ Runs runs, const void* indices,
                          std::uint64_t* keys, std::int64_t* numbers) {
  static_assert(Runs::kOutside == -1);
  for_each_item(runs.count(), [&](std::int64_t run) {
    keys[run] = static_cast<std::uint64_t>(runs.start(indices, run) + 1);
    numbers[run] = run;
  });
}

// The threads of the first run of each key add all the runs of that key.
template <class T>
__global__ void add_sorted(std::int64_t count, std::int64_t width, const std::uint64_t* keys,
                           const std::int64_t* numbers, const T* updates, float* output) {
  for_each_item(count * width, [&](std::int64_t i) {
    const std::int64_t first = i / width;
    const std::int64_t column = i - first * width;
    const std::uint64_t key = keys[first];
    if (key == 0 || (first > 0 && keys[first - 1] == key)) return;
    float sum = output[key - 1 + column];
    for (std::int64_t at = first; at < count && keys[at] == key; ++at) {
      sum += to_float(updates[numbers[at] * width + column]);
    }
    output[key - 1 + column] = sum;
  });
}

template <class T, int kWidth>
Kernel gather_kernel(const Runs& runs, T outside) {
  return {.launch = [runs, outside](const Launch& launch) {
    enqueue(launch, gather_packs<T, kWidth>, blocks_for(runs.count() * runs.width / kWidth),
            kThreads, runs, static_cast<const T*>(launch.inputs[0]), launch.inputs[1], outside,
            static_cast<T*>(launch.outputs[0]));
  }};
}

template <class T, int kWidth>
Kernel atomic_kernel(const Runs& runs, std::size_t bytes) {
  return {.launch = [runs, bytes](const Launch& launch) {
    ScatterAdd::begin(launch, bytes);
    enqueue(launch, add_packs<T, kWidth>, blocks_for(runs.count() * runs.width / kWidth), kThreads,
            runs, static_cast<const T*>(launch.inputs[0]), launch.inputs[1],
            static_cast<SumOf<T>*>(launch.outputs[0]));
  }};
}

// The sort is stable, so each sum has its terms in the order of their indices, as on the CPU.
template <class T>
Kernel ordered_kernel(const Runs& runs, std::size_t bytes) {
  const std::int64_t count = runs.count();
  const auto bits = static_cast<int>(std::bit_width(bytes / sizeof(float)));
  const std::size_t list_bytes = align_up(count * sizeof(std::int64_t), kBlockAlignment);
  std::size_t sort_bytes = 0;
  cub::DoubleBuffer<std::uint64_t> no_keys;
  cub::DoubleBuffer<std::int64_t> no_numbers;
  cuda::check(
      cub::DeviceRadixSort::SortPairs(nullptr, sort_bytes, no_keys, no_numbers, count, 0, bits),
      "cub::DeviceRadixSort::SortPairs");

  const auto run = [=](const Launch& launch) {
    const auto list = [&](std::size_t index) -> void* {
      return static_cast<std::byte*>(launch.workspace) + index * list_bytes;
    };
    cub::DoubleBuffer<std::uint64_t> keys(static_cast<std::uint64_t*>(list(0)),
                                          static_cast<std::uint64_t*>(list(1)));
    cub::DoubleBuffer<std::int64_t> numbers(static_cast<std::int64_t*>(list(2)),
                                            static_cast<std::int64_t*>(list(3)));
    ScatterAdd::begin(launch, bytes);
    enqueue(launch, list_runs, blocks_for(count), kThreads, runs, launch.inputs[1], keys.Current(),
            numbers.Current());
    std::size_t room = sort_bytes;
    cuda::check(cub::DeviceRadixSort::SortPairs(list(4), room, keys, numbers, count, 0, bits,
                                                cuda::native(launch.stream)),
                "cub::DeviceRadixSort::SortPairs");
    enqueue(launch, add_sorted<T>, blocks_for(count * runs.width), kThreads, count, runs.width,
            keys.Current(), numbers.Current(), static_cast<const T*>(launch.inputs[0]),
            static_cast<float*>(launch.outputs[0]));
  };
  return {.launch = run, .workspace_bytes = 4 * list_bytes + sort_bytes};
}

template <class T>
Kernel scatter_kernel(const Device& device, const Signature& signature, const Runs& runs) {
  const std::size_t bytes = signature.outputs[0].extent_bytes();
  if (runs.count() == 0) {
    return {.launch = [bytes](const Launch& launch) { ScatterAdd::begin(launch, bytes); }};
  }
  // A sum of integers is the same in any order.
  if constexpr (!std::is_integral_v<T>) {
    if (device.impl().deterministic()) return ordered_kernel<T>(runs, bytes);
    if (signature.aligned && runs.has_packs_of(kAtomicWidth)) {
      return atomic_kernel<T, kAtomicWidth>(runs, bytes);
    }
  }
  return atomic_kernel<T, 1>(runs, bytes);
}

}  // namespace

Kernel Gather::cuda(const Device& device, const Signature& signature) const {
  const Runs runs =
      Runs::of(signature.inputs[0], axis, signature.inputs[1], IndexGuard::of(device, site));
  return with_element_type(signature.inputs[0].dtype, [&](auto element) {
    using T = decltype(element);
    return signature.aligned && runs.has_packs_of(kPackWidth<T>)
               ? gather_kernel<T, kPackWidth<T>>(runs, this->outside_as<T>())
               : gather_kernel<T, 1>(runs, this->outside_as<T>());
  });
}

Kernel ScatterAdd::cuda(const Device& device, const Signature& signature) const {
  const Runs runs =
      Runs::of(signature.outputs[0], axis, signature.inputs[1], IndexGuard::of(device, site));
  return with_update_type(signature.inputs[0].dtype, [&](auto update) {
    return scatter_kernel<decltype(update)>(device, signature, runs);
  });
}

}  // namespace reprise::ops
