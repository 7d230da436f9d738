// A block takes a few sums and gives each several lanes, which add every so-manyth term and are
// joined in a fixed tree. If that leaves most of the GPU idle, the terms are cut into parts, and a
// second launch adds the parts.

#include <algorithm>
#include <bit>

#include "ops/kernel/cuda_launch.cuh"
#include "ops/reduce/reduce.h"

namespace reprise::ops {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kMaxBlocks = 1 << 20;
constexpr std::int64_t kBlocksPerProcessor = 8;
/// A second launch costs more than this many loads of one lane.
constexpr std::int64_t kLeastTermsPerLane = 16;

/// The walks count packs: of neighbouring sums by columns, and otherwise of neighbouring terms.
struct Pass {
  Walk sums;
  Walk terms;
  std::int64_t part_size = 0;
  int lanes = 1;  ///< A power of two.
  float divisor = 1;
};

template <int kWidth, int kSums, class T>
__device__ void add_terms(float (&totals)[kSums], const T* input, const Walk& terms,
                          std::int64_t begin, std::int64_t end, int step) {
  const auto add_all = [&](const auto& offset_of) {
    for_each_pack<kWidth>(input, begin, end, step, offset_of,
                          [&](std::int64_t, const Pack<T, kWidth>& pack) {
                            for (int i = 0; i < kWidth; ++i) {
                              totals[i % kSums] += to_float(pack.lane[i]);
                            }
                          });
  };
  // The usual case gets a loop with no branch between its loads.
  if (terms.rank == 1) {
    add_all([&](std::int64_t term) { return term * terms.strides[0]; });
  } else {
    add_all([&](std::int64_t term) { return terms.offset(term); });
  }
}

// Part `blockIdx.y` of each sum goes to that row of `output`.
template <class In, class Out, int kWidth, bool kByColumns>
__global__ void __launch_bounds__(kThreads)
    reduce(const __grid_constant__ Pass pass, const In* input, Out* output) {
  constexpr int kSums = kByColumns ? kWidth : 1;
  __shared__ float shared[kSums][kThreads];
  // Neighbouring threads read neighbouring addresses.
  const int thread = static_cast<int>(threadIdx.x);
  const int slots = kThreads / pass.lanes;
  const int lane = kByColumns ? thread / slots : thread % pass.lanes;
  const int slot = kByColumns ? thread % slots : thread / pass.lanes;
  const int lane_distance = kByColumns ? slots : 1;
  const std::int64_t begin = blockIdx.y * pass.part_size;
  const std::int64_t end = min(pass.terms.count, begin + pass.part_size);

  for (std::int64_t base = std::int64_t{blockIdx.x} * slots; base < pass.sums.count;
       base += std::int64_t{gridDim.x} * slots) {
    const std::int64_t sum = base + slot;
    const bool active = sum < pass.sums.count;
    float totals[kSums] = {};
    if (active) {
      add_terms<kWidth>(totals, input + pass.sums.offset(sum), pass.terms, begin + lane, end,
                        pass.lanes);
    }
    for (int step = pass.lanes / 2; step > 0; step /= 2) {
      if (lane >= step && lane < 2 * step) {
        for (int i = 0; i < kSums; ++i) shared[i][thread] = totals[i];
      }
      __syncthreads();
      if (lane < step) {
        for (int i = 0; i < kSums; ++i) totals[i] += shared[i][thread + step * lane_distance];
      }
    }
    if (active && lane == 0) {
      Out* const first = output + (blockIdx.y * pass.sums.count + sum) * kSums;
      for (int i = 0; i < kSums; ++i) first[i] = from_float<Out>(totals[i] / pass.divisor);
    }
    __syncthreads();
  }
}

// Makes `along` count packs of `width`, if every one of them is whole and aligned.
bool pack(Walk& along, const Walk& across, int width) {
  if (along.inner_stride() != 1 || along.inner_size() % width != 0 ||
      !along.runs_start_at_multiples_of(width) || !across.runs_start_at_multiples_of(width) ||
      across.inner_stride() % width != 0) {
    return false;
  }
  along.count /= width;
  along.sizes[along.rank - 1] /= width;
  along.strides[along.rank - 1] = width;
  return true;
}

/// How one launch covers its input.
struct Stage {
  Pass pass;
  bool by_columns = false;
  bool packed = false;
  dim3 blocks;

  /// It cuts the sums into parts until there are about `wanted_blocks`.
  Stage(const Reduce::Walks& walks, int pack_width, std::int64_t wanted_blocks)
      : pass{.sums = walks.sums, .terms = walks.terms}, by_columns(walks.by_columns()) {
    packed = pack_width > 1 && (by_columns ? pack(pass.sums, pass.terms, pack_width)
                                           : pack(pass.terms, pass.sums, pack_width));
    // Columns leave at least eight threads side by side, to read whole sectors.
    const std::int64_t most_lanes = by_columns ? kThreads / 8 : kThreads;
    const auto lanes = std::clamp<std::int64_t>(divide_up(pass.terms.count, 4), 1, most_lanes);
    pass.lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes)));
    const std::int64_t groups =
        std::min(divide_up(pass.sums.count, kThreads / pass.lanes), kMaxBlocks);
    const std::int64_t parts = std::max<std::int64_t>(
        std::min(wanted_blocks / groups, pass.terms.count / (pass.lanes * kLeastTermsPerLane)), 1);
    pass.part_size = divide_up(pass.terms.count, parts);
    blocks = dim3(static_cast<unsigned>(groups), static_cast<unsigned>(parts));
  }

  template <class In, class Out>
  void run(const Launch& launch, const void* input, void* output) const {
    constexpr int kWidth = kPackWidth<In>;
    auto* kernel = by_columns ? reduce<In, Out, 1, true> : reduce<In, Out, 1, false>;
    if (packed)
      kernel = by_columns ? reduce<In, Out, kWidth, true> : reduce<In, Out, kWidth, false>;
    enqueue(launch, kernel, blocks, kThreads, pass, static_cast<const In*>(input),
            static_cast<Out*>(output));
  }
};

template <class T>
Kernel prepare(const Reduce& op, const Device& device, const Signature& signature) {
  const Reduce::Walks walks = op.walks(signature.inputs[0]);
  Stage first(walks, signature.aligned ? kPackWidth<T> : 1,
              kBlocksPerProcessor * device.properties().processors);
  if (first.blocks.y == 1) {
    first.pass.divisor = static_cast<float>(op.divisor);
    return {.launch = [first](const Launch& launch) {
      first.run<T, T>(launch, launch.inputs[0], launch.outputs[0]);
    }};
  }
  const Layout parts = Layout::dense({first.blocks.y, walks.sums.count});
  Stage second(Reduce{.axes = 1}.walks(parts), kPackWidth<float>, 1);
  second.pass.divisor = static_cast<float>(op.divisor);
  return {.launch =
              [first, second](const Launch& launch) {
                first.run<T, float>(launch, launch.inputs[0], launch.workspace);
                second.run<float, T>(launch, launch.workspace, launch.outputs[0]);
              },
          .workspace_bytes = parts.extent_bytes()};
}

}  // namespace

Kernel Reduce::cuda(const Device& device, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype,
                            [&]<class T>(T) { return prepare<T>(*this, device, signature); });
}

}  // namespace reprise::ops
