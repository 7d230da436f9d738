// A team of threads takes each row: part of a warp for a short one, and a block for a long one. A
// small batch is one block, which also takes the mean. Otherwise `Reduce` adds the blocks' sums.

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/layout.h"
#include "ops/kernel/cuda_launch.cuh"
#include "ops/loss/loss.h"
#include "ops/loss/rows.h"
#include "ops/reduce/reduce.h"

namespace reprise::ops {
namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr int kThreads = 256;
constexpr std::int64_t kMaxBlocks = 1 << 16;
/// The most packs of a row that one warp takes, and of a batch that one block takes.
constexpr std::int64_t kWarpPacks = 256;
constexpr std::int64_t kBlockPacks = 8192;

struct Batch {
  Rows rows;
  int team = 1;  ///< A power of two up to a warp, or the whole block.
  const void* logits = nullptr;
  const void* labels = nullptr;
};

// Merges the states of each team, and gives all its threads the result. The whole block calls it.
template <class State, class Merge>
__device__ State merge_team(State state, int team, const State& nothing, const Merge& merge) {
  constexpr int kWords = sizeof(State) / sizeof(int);
  const auto merge_lanes = [&](int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      int words[kWords];
      std::memcpy(words, &state, sizeof state);
      for (int& word : words) word = __shfl_xor_sync(0xffffffffU, word, distance);
      State other;
      std::memcpy(static_cast<void*>(&other), words, sizeof other);
      merge(state, other);
    }
  };
  merge_lanes(min(team, kWarp));
  if (team <= kWarp) return state;

  __shared__ int of_warp[kMaxThreads / kWarp][kWords];
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  if (lane == 0) std::memcpy(of_warp[threadIdx.x / kWarp], &state, sizeof state);
  __syncthreads();
  state = nothing;
  if (lane < team / kWarp) std::memcpy(static_cast<void*>(&state), of_warp[lane], sizeof state);
  __syncthreads();
  merge_lanes(kWarp);
  return state;
}

// What to subtract before an exponential. While all logits are -inf, that would give NaN.
__device__ float shift_for(float largest) {
  return largest == -kInfinity ? 0.0f : largest;
}

/// One thread's share of a row. Past the last row it is empty, but still joins the merges.
template <class T, int kWidth>
class Row {
 public:
  __device__ Row(const Batch& batch, std::int64_t index)
      : batch_(batch),
        index_(index),
        logits_(static_cast<const T*>(batch.logits) + index * batch.rows.row_stride),
        label_(exists() ? batch.rows.label(batch.labels, index) : -1) {}

  __device__ std::int64_t index() const { return index_; }
  __device__ std::int64_t label() const { return label_; }
  __device__ bool exists() const { return index_ < batch_.rows.count; }
  __device__ bool leads() const { return exists() && lane() == 0; }
  __device__ float at_label() const { return to_float(logits_[label_ * batch_.rows.class_stride]); }

  /// Calls `visit(number of the pack, pack)`.
  template <class Visit>
  __device__ void for_each(const Visit& visit) const {
    const std::int64_t stride = kWidth == 1 ? batch_.rows.class_stride : kWidth;
    for_each_pack<kWidth>(
        logits_, lane(), exists() ? batch_.rows.classes / kWidth : 0, batch_.team,
        [&](std::int64_t pack) { return pack * stride; }, visit);
  }

  // One pass: the sum so far is scaled down whenever a larger logit turns up.
  __device__ Normalizer normalizer() const {
    Normalizer own;
    for_each([&](std::int64_t, const Pack<T, kWidth>& pack) {
      float largest = own.largest;
      for (const T logit : pack.lane) largest = fmaxf(largest, to_float(logit));
      const float shift = shift_for(largest);
      own = {largest, own.sum * __expf(own.largest - shift)};
      for (const T logit : pack.lane) own.sum += __expf(to_float(logit) - shift);
    });
    return merge_team(own, batch_.team, Normalizer{}, [](Normalizer& a, const Normalizer& b) {
      const float largest = fmaxf(a.largest, b.largest);
      const float shift = shift_for(largest);
      a = {largest, a.sum * __expf(a.largest - shift) + b.sum * __expf(b.largest - shift)};
    });
  }

  __device__ std::int64_t prediction() const {
    Prediction own;
    for_each([&](std::int64_t number, const Pack<T, kWidth>& pack) {
      for (int i = 0; i < kWidth; ++i) own.merge({to_float(pack.lane[i]), number * kWidth + i});
    });
    const auto merge = [](Prediction& a, const Prediction& b) { a.merge(b); };
    return merge_team(own, batch_.team, Prediction{}, merge).index;
  }

 private:
  __device__ int lane() const { return static_cast<int>(threadIdx.x) & (batch_.team - 1); }

  const Batch& batch_;
  std::int64_t index_;
  const T* logits_;
  std::int64_t label_;
};

// Every thread of a block makes the same number of calls.
template <class T, int kWidth, class Visit>
__device__ void for_each_row(const Batch& batch, const Visit& visit) {
  const std::int64_t teams = blockDim.x / batch.team;
  for (std::int64_t first = blockIdx.x * teams; first < batch.rows.count;
       first += gridDim.x * teams) {
    visit(Row<T, kWidth>(batch, first + threadIdx.x / batch.team));
  }
}

enum class Score : std::uint8_t { loss, hit };

template <class T, int kWidth, Score kScore>
__global__ void __launch_bounds__(kMaxThreads)
    score_rows(const __grid_constant__ Batch batch, float divisor, float* block_sums,
               Normalizer* normalizers) {
  float total = 0;
  for_each_row<T, kWidth>(batch, [&](const Row<T, kWidth>& row) {
    if constexpr (kScore == Score::loss) {
      const Normalizer normalizer = row.normalizer();
      if (!row.leads()) return;
      if (normalizers != nullptr) normalizers[row.index()] = normalizer;
      total += row.label() < 0 ? kNaN : normalizer.loss(row.at_label());
    } else {
      const float hit = row.prediction() == row.label() ? 1.0f : 0.0f;
      if (row.leads()) total += row.label() < 0 ? kNaN : hit;
    }
  });
  total = merge_team(total, static_cast<int>(blockDim.x), 0.0f, [](float& a, float b) { a += b; });
  if (threadIdx.x == 0) block_sums[blockIdx.x] = total / divisor;
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads)
    cross_entropy_gradient(const __grid_constant__ Batch batch, const float* loss_gradient,
                           const Normalizer* normalizers, T* gradient) {
  const float mean_gradient = *loss_gradient / static_cast<float>(batch.rows.count);
  for_each_row<T, kWidth>(batch, [&](const Row<T, kWidth>& row) {
    Normalizer normalizer;
    if (normalizers == nullptr) {
      normalizer = row.normalizer();
    } else if (row.exists()) {
      normalizer = normalizers[row.index()];
    }
    const float scale = row.label() < 0 ? kNaN : mean_gradient;
    const float reciprocal = 1 / normalizer.sum;
    auto* const out =
        reinterpret_cast<Pack<T, kWidth>*>(gradient + row.index() * batch.rows.classes);
    row.for_each([&](std::int64_t number, Pack<T, kWidth> pack) {
      const std::int64_t labelled = row.label() - number * kWidth;
      for (int i = 0; i < kWidth; ++i) {
        const float softmax = __expf(to_float(pack.lane[i]) - normalizer.largest) * reciprocal;
        pack.lane[i] = from_float<T>((i == labelled ? softmax - 1 : softmax) * scale);
      }
      out[number] = pack;
    });
  });
}

/// How a launch covers the batch.
struct Grid {
  Batch batch;
  bool packed = false;
  int threads = kThreads;
  unsigned blocks = 1;

  Grid(const Signature& signature, int width, bool prefers_one_block)
      : batch{.rows = Rows::of(signature)} {
    const Rows& rows = batch.rows;
    packed = signature.aligned && rows.class_stride == 1 && rows.classes % width == 0 &&
             rows.row_stride % width == 0;
    const std::int64_t packs = std::max<std::int64_t>(rows.classes / (packed ? width : 1), 1);
    const auto lanes = static_cast<unsigned>(std::min<std::int64_t>(divide_up(packs, 2), kWarp));
    batch.team = packs > kWarpPacks ? kThreads : static_cast<int>(std::bit_ceil(lanes));
    if (prefers_one_block && batch.team <= kWarp && rows.count * packs <= kBlockPacks) {
      threads = kMaxThreads;
    } else {
      blocks = static_cast<unsigned>(
          std::clamp<std::int64_t>(divide_up(rows.count, threads / batch.team), 1, kMaxBlocks));
    }
  }

  template <class Function, class... Arguments>
  void run(const Launch& launch, Function* kernel, const Arguments&... arguments) const {
    Batch bound = batch;
    bound.logits = launch.inputs[0];
    bound.labels = launch.inputs[1];
    enqueue(launch, kernel, blocks, threads, bound, arguments...);
  }
};

template <class T, Score kScore>
Kernel mean_of(const Device& device, const Signature& signature) {
  const Grid grid(signature, kPackWidth<T>, true);
  auto* const kernel =
      grid.packed ? score_rows<T, kPackWidth<T>, kScore> : score_rows<T, 1, kScore>;
  const auto score = [grid, kernel](const Launch& launch, float divisor, void* sums) {
    void* const normalizers = launch.outputs.size() == 2 ? launch.outputs[1] : nullptr;
    grid.run(launch, kernel, divisor, static_cast<float*>(sums),
             static_cast<Normalizer*>(normalizers));
  };
  const auto rows = static_cast<float>(grid.batch.rows.count);
  if (grid.blocks == 1) {
    return {.launch = [=](const Launch& launch) { score(launch, rows, launch.outputs[0]); }};
  }
  const Layout sums = Layout::dense({grid.blocks});
  const Kernel mean = Reduce{.axes = 1, .divisor = rows}.cuda(
      device, {.inputs = {sums}, .outputs = {signature.outputs[0]}});
  const std::size_t sums_offset = align_up(mean.workspace_bytes, kBlockAlignment);
  const auto run = [=](const Launch& launch) {
    void* const address = static_cast<std::byte*>(launch.workspace) + sums_offset;
    score(launch, 1, address);
    mean.launch({launch.stream, {&address, 1}, launch.outputs.first(1), launch.workspace});
  };
  return {.launch = run, .workspace_bytes = sums_offset + sums.extent_bytes()};
}

template <class T>
Kernel gradient_of(const Signature& signature) {
  const Grid grid(signature, kPackWidth<T>, false);
  auto* const kernel =
      grid.packed ? cross_entropy_gradient<T, kPackWidth<T>> : cross_entropy_gradient<T, 1>;
  return {.launch = [grid, kernel](const Launch& launch) {
    const void* const normalizers = launch.inputs.size() == 4 ? launch.inputs[3] : nullptr;
    grid.run(launch, kernel, static_cast<const float*>(launch.inputs[2]),
             static_cast<const Normalizer*>(normalizers), static_cast<T*>(launch.outputs[0]));
  }};
}

}  // namespace

Kernel CrossEntropy::cuda(const Device& device, const Signature& signature) {
  return with_floating_type(signature.inputs[0].dtype,
                            [&]<class T>(T) { return mean_of<T, Score::loss>(device, signature); });
}

Kernel CrossEntropyGradient::cuda(const Device& /*device*/, const Signature& signature) {
  return with_floating_type(signature.inputs[0].dtype,
                            [&]<class T>(T) { return gradient_of<T>(signature); });
}

Kernel Accuracy::cuda(const Device& device, const Signature& signature) {
  return with_floating_type(signature.inputs[0].dtype,
                            [&]<class T>(T) { return mean_of<T, Score::hit>(device, signature); });
}

}  // namespace reprise::ops
