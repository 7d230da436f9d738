// A block takes a few sums and gives each several lanes, which fold every so-manyth term and are
// joined in a fixed tree. If that leaves most of the GPU idle, the terms are cut into parts, and a
// second launch merges the parts.

#include <algorithm>
#include <bit>
#include <type_traits>

#include "ops/kernel/cuda_launch.cuh"
#include "ops/reduce/fold.h"
#include "ops/reduce/reduce.h"

namespace reprise::ops {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kMaxBlocks = 1 << 20;
constexpr std::int64_t kBlocksPerProcessor = 8;
/// A second launch costs more than this many loads of one lane.
constexpr std::int64_t kLeastTermsPerLane = 16;

/// The index maps count packs: of neighbouring sums by columns, and otherwise of neighbouring
/// terms.
struct Pass {
  IndexMap sums;
  IndexMap terms;
  std::int64_t part_size = 0;
  int lanes = 1;  ///< A power of two.
  bool by_columns = false;
};

// The input holds elements, or the states of an earlier launch.
template <int kWidth, int kSums, class Fold, class T>
__device__ void fold_terms(const Fold& fold, typename Fold::State (&totals)[kSums], const T* input,
                           const IndexMap& terms, std::int64_t begin, std::int64_t end, int step) {
  const auto take = [&](std::int64_t term, const Pack<T, kWidth>& pack) {
    for (int i = 0; i < kWidth; ++i) {
      auto& total = totals[i % kSums];
      if constexpr (std::is_same_v<T, typename Fold::State>) {
        total = fold.merge(total, pack.lane[i]);
      } else {
        total = fold.merge(total, fold.term(to_number(pack.lane[i]), term));
      }
    }
  };
  const auto fold_all = [&](const auto& offset_of) {
    for_each_pack<kWidth>(input, begin, end, step, offset_of, take);
  };
  // The usual case gets a loop with no branch between its loads.
  if (terms.rank == 1) {
    fold_all([&](std::int64_t term) { return term * terms.strides[0]; });
  } else {
    fold_all([&](std::int64_t term) { return terms.offset(term); });
  }
}

// With several parts, the state of part `blockIdx.y` of each sum goes to that row of `output`.
template <class Fold, class T, int kWidth, int kSums>
__global__ void __launch_bounds__(kThreads)
    reduce(const __grid_constant__ Pass pass, Fold fold, const T* input, Destination output) {
  using State = typename Fold::State;
  __shared__ State shared[kSums][kThreads];
  // Neighbouring threads read neighbouring addresses.
  const int thread = static_cast<int>(threadIdx.x);
  const int slots = kThreads / pass.lanes;
  const int lane = pass.by_columns ? thread / slots : thread % pass.lanes;
  const int slot = pass.by_columns ? thread % slots : thread / pass.lanes;
  const int lane_distance = pass.by_columns ? slots : 1;
  const std::int64_t begin = blockIdx.y * pass.part_size;
  const std::int64_t end = min(pass.terms.count, begin + pass.part_size);

  for (std::int64_t base = std::int64_t{blockIdx.x} * slots; base < pass.sums.count;
       base += std::int64_t{gridDim.x} * slots) {
    const std::int64_t sum = base + slot;
    const bool active = sum < pass.sums.count;
    State totals[kSums];
    for (State& total : totals) total = fold.nothing();
    if (active) {
      fold_terms<kWidth>(fold, totals, input + pass.sums.offset(sum), pass.terms, begin + lane, end,
                         pass.lanes);
    }
    for (int step = pass.lanes / 2; step > 0; step /= 2) {
      if (lane >= step && lane < 2 * step) {
        for (int i = 0; i < kSums; ++i) shared[i][thread] = totals[i];
      }
      __syncthreads();
      if (lane < step) {
        for (int i = 0; i < kSums; ++i) {
          totals[i] = fold.merge(totals[i], shared[i][thread + step * lane_distance]);
        }
      }
    }
    if (active && lane == 0) {
      const std::int64_t first = (blockIdx.y * pass.sums.count + sum) * kSums;
      for (int i = 0; i < kSums; ++i) {
        if (gridDim.y == 1) {
          output.store(first + i, fold.result(totals[i]));
        } else {
          static_cast<State*>(output.address)[first + i] = totals[i];
        }
      }
    }
    __syncthreads();
  }
}

// Makes `along` count packs of `width`, if every one of them is whole and aligned.
bool pack(IndexMap& along, const IndexMap& across, int width) {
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

/// Only the folds of floats read packs: the others are rare, and `argmax` numbers single terms.
template <class Fold, class T>
constexpr int kWidthOf = std::is_same_v<typename Fold::State, float> ? kPackWidth<T> : 1;

/// How one launch covers its input.
struct Stage {
  Pass pass;
  bool packed = false;
  dim3 blocks;

  /// It cuts the sums into parts until there are about `wanted_blocks`.
  Stage(const Reduce::IndexMaps& maps, int pack_width, std::int64_t wanted_blocks)
      : pass{.sums = maps.sums, .terms = maps.terms, .by_columns = maps.by_columns()} {
    packed = pack_width > 1 && (pass.by_columns ? pack(pass.sums, pass.terms, pack_width)
                                                : pack(pass.terms, pass.sums, pack_width));
    // Columns leave eight threads side by side if there are as many, to read whole sectors.
    const auto abreast = static_cast<unsigned>(std::min<std::int64_t>(pass.sums.count, 8));
    const std::int64_t most_lanes = kThreads / (pass.by_columns ? std::bit_ceil(abreast) : 1);
    const auto lanes = std::clamp<std::int64_t>(divide_up(pass.terms.count, 4), 1, most_lanes);
    pass.lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes)));
    const std::int64_t groups =
        std::min(divide_up(pass.sums.count, kThreads / pass.lanes), kMaxBlocks);
    const std::int64_t parts = std::max<std::int64_t>(
        std::min(wanted_blocks / groups, pass.terms.count / (pass.lanes * kLeastTermsPerLane)), 1);
    pass.part_size = divide_up(pass.terms.count, parts);
    blocks = dim3(static_cast<unsigned>(groups), static_cast<unsigned>(parts));
  }

  template <class T, class Fold>
  void run(const Launch& launch, const Fold& fold, const void* input, Destination output) const {
    constexpr int kWidth = kWidthOf<Fold, T>;
    auto* kernel = reduce<Fold, T, 1, 1>;
    if (packed) {
      kernel = pass.by_columns ? reduce<Fold, T, kWidth, kWidth> : reduce<Fold, T, kWidth, 1>;
    }
    enqueue(launch, kernel, blocks, kThreads, pass, fold, static_cast<const T*>(input), output);
  }
};

template <class T, class Fold>
Kernel prepare(const Reduce::IndexMaps& maps, const Fold& fold, const Device& device,
               const Signature& signature) {
  using State = typename Fold::State;
  const DType dtype = signature.outputs[0].dtype;
  const Stage first(maps, signature.aligned ? kWidthOf<Fold, T> : 1,
                    kBlocksPerProcessor * device.properties().processors);
  if (first.blocks.y == 1) {
    return {.launch = [=](const Launch& launch) {
      first.run<T>(launch, fold, launch.inputs[0], {launch.outputs[0], dtype});
    }};
  }
  const Layout parts = Layout::dense({first.blocks.y, maps.sums.count});
  const Stage second(Reduce{.axes = 1}.maps(parts), kWidthOf<Fold, State>, 1);
  const auto run = [=](const Launch& launch) {
    first.run<T>(launch, fold, launch.inputs[0], {launch.workspace});
    second.run<State>(launch, fold, launch.workspace, {launch.outputs[0], dtype});
  };
  return {.launch = run, .workspace_bytes = parts.element_count() * sizeof(State)};
}

}  // namespace

Kernel Reduce::cuda(const Device& device, const Signature& signature) const {
  const Layout& input = signature.inputs[0];
  return with_fold<float>(*this, input.dtype, [&]<class T, class Fold>(T, const Fold& fold) {
    return prepare<T>(maps(input), fold, device, signature);
  });
}

}  // namespace reprise::ops
