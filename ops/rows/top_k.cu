// A block takes each row. It finds the k-th largest key one digit at a time, collects the keys from
// that one up, and sorts them with a bitonic network: n + k log² k steps. No two keys are equal, so
// the order in which atomics collect them cannot show in the result.

#include <cub/warp/warp_scan.cuh>

#include <algorithm>
#include <bit>

#include "ops/rows/ranking.h"
#include "ops/rows/rows.h"
#include "ops/rows/team.cuh"

namespace reprise::ops {
namespace {

using teams::kWarp;

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;

struct Job {
  RowLayout all;
  RowLayout selected;
  std::int64_t slots = 0;  ///< For the keys of one block: k, rounded up to a power of two.
};

/// The digit that the k-th largest key has at one place.
struct Choice {
  unsigned digit;
  unsigned needed;  ///< How many of the keys with that digit are among the k.
  bool takes_all;
};

// One warp calls it, and each lane looks at a few digits, from the largest down.
__device__ void choose_digit(const unsigned* counts, unsigned needed, Choice& choice) {
  constexpr unsigned kShare = kDigits / kWarp;
  const unsigned top = kDigits - 1 - threadIdx.x * kShare;
  unsigned own = 0;
  for (unsigned i = 0; i < kShare; ++i) own += counts[top - i];
  using Scan = cub::WarpScan<unsigned>;
  __shared__ Scan::TempStorage storage;
  unsigned above = 0;
  Scan(storage).ExclusiveSum(own, above);
  for (unsigned i = 0; i < kShare; ++i) {
    const unsigned count = counts[top - i];
    if (above < needed && needed <= above + count) {
      choice = {top - i, needed - above, needed == above + count};
    }
    above += count;
  }
}

// A number that exactly `k` keys reach. The whole block calls it.
template <class Key, class ForEachKey>
__device__ Key find_threshold(int bits, unsigned k, const ForEachKey& for_each_key) {
  __shared__ unsigned counts[kDigits];
  __shared__ Choice choice;
  Key prefix = 0;
  unsigned needed = k;
  // It ends at the last digit at the latest, which only one key has.
  while (true) {
    const int width = min(bits, kDigitBits);
    bits -= width;
    for (unsigned digit = threadIdx.x; digit < kDigits; digit += blockDim.x) counts[digit] = 0;
    __syncthreads();
    for_each_key([&](Key key) {
      const Key upper = key >> bits;
      if (upper >> width == prefix) {
        atomicAdd(&counts[static_cast<unsigned>(upper) & ((1U << width) - 1)], 1U);
      }
    });
    __syncthreads();
    if (threadIdx.x < kWarp) choose_digit(counts, needed, choice);
    __syncthreads();
    prefix = (prefix << width) | choice.digit;
    needed = choice.needed;
    if (choice.takes_all || bits == 0) return prefix << bits;
  }
}

// `count` is a power of two. The whole block calls it.
template <class Key>
__device__ void sort_descending(Key* keys, std::int64_t count) {
  for (std::int64_t run = 2; run <= count; run *= 2) {
    for (std::int64_t distance = run / 2; distance > 0; distance /= 2) {
      for (std::int64_t pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
        const std::int64_t low = 2 * pair - (pair & (distance - 1));
        const Key a = keys[low];
        const Key b = keys[low + distance];
        if ((a < b) == ((low & run) == 0)) {
          keys[low] = b;
          keys[low + distance] = a;
        }
      }
      __syncthreads();
    }
  }
}

template <class T>
__global__ void __launch_bounds__(teams::kMaxThreads)
    select_rows(const __grid_constant__ Job job, Ranking<T> ranking, const T* input, T* values,
                std::int64_t* indices, void* workspace) {
  using Key = typename Ranking<T>::Key;
  __shared__ unsigned collected;
  Key* const keys = static_cast<Key*>(workspace) + blockIdx.x * job.slots;
  const std::int64_t k = job.selected.length;
  for (std::int64_t row = blockIdx.x; row < job.all.starts.count; row += gridDim.x) {
    const T* const x = input + job.all.starts.offset(row);
    const auto for_each_key = [&](const auto& visit) {
      for_each_pack<1>(
          x, threadIdx.x, job.all.length, static_cast<int>(blockDim.x),
          [&](std::int64_t i) { return i * job.all.stride; },
          [&](std::int64_t i, const Pack<T, 1>& pack) { visit(ranking.key(pack.lane[0], i)); });
    };
    if (threadIdx.x == 0) collected = 0;
    // Its barriers also keep the keys of the row before until every thread has used them.
    const Key threshold =
        find_threshold<Key>(ranking.bits(), static_cast<unsigned>(k), for_each_key);
    for_each_key([&](Key key) {
      if (key >= threshold) keys[atomicAdd(&collected, 1U)] = key;
    });
    for (std::int64_t i = k + threadIdx.x; i < job.slots; i += blockDim.x) keys[i] = 0;
    __syncthreads();
    sort_descending(keys, job.slots);
    const std::int64_t start = job.selected.starts.offset(row);
    for (std::int64_t i = threadIdx.x; i < k; i += blockDim.x) {
      const std::int64_t index = ranking.index(keys[i]);
      indices[start + i * job.selected.stride] = index;
      values[start + i * job.selected.stride] = x[index * job.all.stride];
    }
  }
}

struct Scatter {
  RowLayout values;
  RowLayout indices;
  RowLayout output;
  teams::Grid grid;
};

template <class T>
__global__ void __launch_bounds__(teams::kMaxThreads)
    scatter_rows(const __grid_constant__ Scatter job, const T* values, const std::int64_t* indices,
                 T* output) {
  const int team = job.grid.team;
  teams::for_each_row(job.output.starts.count, team, [&](std::int64_t row) {
    const bool exists = row < job.output.starts.count;
    T* const to = output + (exists ? job.output.starts.offset(row) : 0);
    for (std::int64_t i = teams::lane_in(team); exists && i < job.output.length; i += team) {
      to[i * job.output.stride] = T{};
    }
    __syncthreads();
    for (std::int64_t i = teams::lane_in(team); exists && i < job.values.length; i += team) {
      const std::int64_t index = indices[job.indices.starts.offset(row) + i * job.indices.stride];
      to[index * job.output.stride] = values[job.values.starts.offset(row) + i * job.values.stride];
    }
  });
}

}  // namespace

Kernel SelectLargest::cuda(const Device& device, const Signature& signature) const {
  Job job{.all = RowLayout::of(signature.inputs[0], axis),
          .selected = RowLayout::of(signature.outputs[0], axis)};
  job.slots = std::bit_ceil(static_cast<unsigned>(job.selected.length));
  const int threads = static_cast<int>(std::bit_ceil(static_cast<unsigned>(
      std::clamp<std::int64_t>(job.all.length / 4, kWarp, teams::kMaxThreads))));
  // No more blocks than can run at once, since each has its own workspace.
  const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(
      job.all.starts.count, device.properties().processors * (2 * teams::kMaxThreads / threads)));
  return with_element_type(signature.inputs[0].dtype, [&]<class T>(T) {
    const auto run = [job, blocks, threads](const Launch& launch) {
      enqueue(launch, select_rows<T>, blocks, threads, job, Ranking<T>(job.all.length),
              static_cast<const T*>(launch.inputs[0]), static_cast<T*>(launch.outputs[0]),
              static_cast<std::int64_t*>(launch.outputs[1]), launch.workspace);
    };
    return Kernel{.launch = run,
                  .workspace_bytes = blocks * job.slots * sizeof(typename Ranking<T>::Key)};
  });
}

Kernel SelectLargestGradient::cuda(const Device& /*device*/, const Signature& signature) const {
  const RowLayout rows = RowLayout::of(signature.outputs[0], axis);
  const Scatter job{.values = RowLayout::of(signature.inputs[0], axis),
                    .indices = RowLayout::of(signature.inputs[1], axis),
                    .output = rows,
                    .grid = teams::Grid::of(rows, rows.length)};
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return Kernel{.launch = [job](const Launch& launch) {
      enqueue(launch, scatter_rows<T>, job.grid.blocks, job.grid.threads, job,
              static_cast<const T*>(launch.inputs[0]),
              static_cast<const std::int64_t*>(launch.inputs[1]),
              static_cast<T*>(launch.outputs[0]));
    }};
  });
}

}  // namespace reprise::ops
