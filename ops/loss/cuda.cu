// A team of threads takes each row. A small batch is one block, which also adds the rows' scores.
// Otherwise a second launch adds those of the blocks.

#include <cuda_pipeline.h>

#include <algorithm>
#include <limits>

#include "ops/loss/loss.h"
#include "ops/loss/rows.h"
#include "ops/reduce/fold.h"
#include "ops/rows/team.cuh"

namespace reprise::ops {
namespace {

using teams::kMaxThreads;
using teams::kThreads;
using teams::kWarp;

/// The most packs of a batch that one block takes.
constexpr std::int64_t kBlockPacks = 8192;
/// From this length, a row gains from packs even if they do not fill it.
constexpr std::int64_t kLeastRaggedClasses = 256;
/// Each warp of the gradient counts up to this many labels for itself. For more, a launch before it
/// leaves `kCounts` partial counts.
constexpr std::int64_t kFewLabels = 512;
constexpr std::int64_t kManyRows = 1 << 16;
constexpr int kCounts = kWarp;
/// A row of at least this many bytes is worth a block that holds it in shared memory.
constexpr std::size_t kLeastHeldBytes = 16384;
constexpr int kHoldingThreads = 512;

struct Batch {
  Rows rows;
  int team = 1;
  const void* logits = nullptr;
  const void* labels = nullptr;
};

/// One thread's share of a row. Past the last row it is empty, but still joins the merges.
///
/// Packs lie at aligned addresses. The classes before the first and after the last go one by one.
template <class T, int kWidth>
class Row {
 public:
  __device__ Row(const Batch& batch, std::int64_t index)
      : batch_(batch),
        index_(index),
        logits_(static_cast<const T*>(batch.logits) + index * batch.rows.row_stride),
        label_(exists() ? batch.rows.label(batch.labels, index) : kIgnoredLabel) {}

  __device__ std::int64_t label() const { return label_; }
  __device__ bool exists() const { return index_ < batch_.rows.count; }
  __device__ int lane() const { return teams::lane_in(batch_.team); }
  __device__ bool leads() const { return exists() && lane() == 0; }
  __device__ float at_label() const { return to_float(logits_[label_ * batch_.rows.class_stride]); }

  /// Calls `visit(first class of the pack, pack)`.
  template <class Visit>
  __device__ void for_each(const Visit& visit) const {
    const std::int64_t stride = kWidth == 1 ? batch_.rows.class_stride : kWidth;
    // Only a block skips a row: for a short one, waiting for the label costs more than the loads.
    if (batch_.team > kWarp && label_ < 0) return;
    for_each_pack<kWidth>(
        logits_ + lead(), lane(), packs(), batch_.team,
        [&](std::int64_t number) { return number * stride; },
        [&](std::int64_t number, const auto& pack) { visit(lead() + number * kWidth, pack); });
    for_each_loose([&](std::int64_t at) { visit(at, Pack<T, 1>{logits_[at]}); });
  }

  /// `out` is a row that is aligned as this one is.
  __device__ void fill(T* out, T value) const {
    Pack<T, kWidth> pack;
    for (T& each : pack.lane) each = value;
    for (std::int64_t i = lane(); i < packs(); i += batch_.team) {
      reinterpret_cast<Pack<T, kWidth>*>(out + lead())[i] = pack;
    }
    for_each_loose([&](std::int64_t at) { out[at] = value; });
  }

  /// It also adds this thread's logits to `own_sum`.
  __device__ Normalizer normalizer(float& own_sum) const {
    Normalizer own;
    for_each([&](std::int64_t, const auto& pack) {
      teams::take_logits(own, pack);
      for (const T logit : pack.lane) own_sum += to_float(logit);
    });
    return teams::merge_normalizers(own, batch_.team);
  }

  __device__ std::int64_t prediction() const {
    using Fold = FirstLargest<float>;
    Fold::State own = Fold::nothing();
    for_each([&](std::int64_t at, const auto& pack) {
      for (const T logit : pack.lane) own = Fold::merge(own, Fold::term(to_float(logit), at++));
    });
    const auto merge = [](Fold::State a, Fold::State b) { return Fold::merge(a, b); };
    return teams::merge_team(own, batch_.team, Fold::nothing(), merge).index;
  }

 private:
  /// The classes before the first pack.
  __device__ int lead() const {
    return static_cast<int>(-(index_ * batch_.rows.row_stride) & (kWidth - 1));
  }

  __device__ std::int64_t packs() const {
    return exists() ? (batch_.rows.classes - lead()) / kWidth : 0;
  }

  /// Calls `visit(class)` for this thread's share of those that are in no pack.
  template <class Visit>
  __device__ void for_each_loose(const Visit& visit) const {
    if (kWidth == 1 || !exists()) return;
    const std::int64_t packed = packs() * kWidth;
    for (int i = lane(); i < batch_.rows.classes - packed; i += batch_.team) {
      visit(i < lead() ? i : i + packed);
    }
  }

  const Batch& batch_;
  std::int64_t index_;
  const T* logits_;
  std::int64_t label_;
};

/// The scores of some rows, and how many of those are not ignored.
struct Tally {
  float score = 0;
  float rows = 0;

  __device__ Tally operator+(const Tally& other) const {
    return {score + other.score, rows + other.rows};
  }

  __device__ Tally of_block() const {
    return teams::merge_team(*this, static_cast<int>(blockDim.x), Tally{},
                             [](const Tally& a, const Tally& b) { return a + b; });
  }

  __device__ float result(Reduction reduction) const {
    return reduction == Reduction::mean ? score / rows : score;
  }
};

enum class Score : std::uint8_t { loss, hit };

template <class T, int kWidth, Score kScore>
__global__ void __launch_bounds__(kMaxThreads)
    score_rows(const __grid_constant__ Batch batch, float* output, Tally* tallies,
               Normalizer* normalizers) {
  await_predecessors();
  const Rows& rows = batch.rows;
  Tally tally;
  teams::for_each_row(rows.count, batch.team, [&](std::int64_t index) {
    const Row<T, kWidth> row(batch, index);
    float score = 0;
    if constexpr (kScore == Score::loss) {
      float logit_sum = 0;
      const Normalizer normalizer = row.normalizer(logit_sum);
      if (rows.smoothing != 0) logit_sum = teams::sum_team(logit_sum, batch.team);
      if (row.leads() && normalizers != nullptr) {
        normalizers[index] = row.label() >= 0 ? normalizer : Normalizer{.largest = 0};
      }
      if (row.leads() && row.label() >= 0) score = rows.loss(normalizer, row.at_label(), logit_sum);
    } else {
      score = row.prediction() == row.label() ? 1.0f : 0.0f;
    }
    if (!row.leads()) return;
    if (row.label() == kBadLabel) {
      rows.report(batch.labels, index);
      score = kNaN;
    }
    if (rows.reduction == Reduction::none) output[index] = score;
    if (row.label() != kIgnoredLabel) tally = tally + Tally{score, 1};
  });
  if (rows.reduction == Reduction::none) return;
  tally = tally.of_block();
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) {
    *output = tally.result(rows.reduction);
  } else {
    tallies[blockIdx.x] = tally;
  }
}

__global__ void __launch_bounds__(kMaxThreads)
    add_tallies(const Tally* tallies, std::int64_t count, Reduction reduction, float* output) {
  await_predecessors();
  Tally tally;
  for_each_pack<1>(
      tallies, threadIdx.x, count, kMaxThreads, [](std::int64_t i) { return i; },
      [&](std::int64_t, const Pack<Tally, 1>& pack) { tally = tally + pack.lane[0]; });
  tally = tally.of_block();
  if (threadIdx.x == 0) *output = tally.result(reduction);
}

// Of every `step`th label from `first`, how many are not ignored.
__device__ float count_labels(const Batch& batch, std::int64_t first, int step) {
  float count = 0;
#pragma unroll 4
  for (std::int64_t row = first; row < batch.rows.count; row += step) {
    count += batch.rows.label(batch.labels, row) == kIgnoredLabel ? 0.0f : 1.0f;
  }
  return count;
}

__global__ void __launch_bounds__(kMaxThreads)
    count_rows(const __grid_constant__ Batch batch, float* counts) {
  await_predecessors();
  const float own =
      count_labels(batch, blockIdx.x * kMaxThreads + threadIdx.x, kCounts * kMaxThreads);
  const float count = teams::sum_team(own, kMaxThreads);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

/// What the gradient reads beside the batch.
struct Upstream {
  const float* loss_gradients = nullptr;
  std::int64_t stride = 0;
  const Normalizer* normalizers = nullptr;  ///< Computed again if null.
  const float* counts = nullptr;            ///< Likewise.

  __device__ float divisor(const Batch& batch) const {
    if (batch.rows.reduction != Reduction::mean) return 1;
    const int lane = teams::lane_in(kWarp);
    return teams::sum_team(counts != nullptr ? counts[lane] : count_labels(batch, lane, kWarp),
                           kWarp);
  }
};

/// Where the gradient leaves each row's loss, if it is to: as it is, or for `add_tallies`.
struct Losses {
  float* each = nullptr;
  Tally* tallies = nullptr;

  __device__ void store(std::int64_t row, std::int64_t label, float loss) const {
    if (label < 0) loss = label == kBadLabel ? kNaN : 0.0f;
    if (each != nullptr) each[row] = loss;
    if (tallies != nullptr) tallies[row] = {loss, label == kIgnoredLabel ? 0.0f : 1.0f};
  }
};

/// The gradient of a row whose label is no class.
template <class T>
__device__ T unscored(std::int64_t label) {
  return from_float<T>(label == kBadLabel ? kNaN : 0.0f);
}

/// Two instructions, where `__expf` takes five to keep results below 2^-126.
__device__ float quick_exp(float x) {
  float power = x * 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

/// `gradient` may be the logits: a thread writes only the packs that it has read.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads)
    cross_entropy_gradient(const __grid_constant__ Batch batch, Upstream upstream, T* gradient,
                           Losses losses) {
  await_predecessors();
  const Rows& rows = batch.rows;
  const float divisor = upstream.divisor(batch);
  const Rows::Targets targets = rows.targets();
  teams::for_each_row(rows.count, batch.team, [&](std::int64_t index) {
    const Row<T, kWidth> row(batch, index);
    Normalizer normalizer;
    if (upstream.normalizers == nullptr) {
      const bool scores = (losses.each != nullptr || losses.tallies != nullptr) && row.leads();
      const float at_label = scores && row.label() >= 0 ? row.at_label() : 0.0f;
      float logit_sum = 0;
      normalizer = row.normalizer(logit_sum);
      if (rows.smoothing != 0) logit_sum = teams::sum_team(logit_sum, batch.team);
      __syncwarp();
      if (scores) losses.store(index, row.label(), rows.loss(normalizer, at_label, logit_sum));
    }
    T* const out = gradient + index * rows.gradient_row_stride;
    if (row.label() < 0) {
      if (row.label() == kBadLabel && row.leads()) rows.report(batch.labels, index);
      row.fill(out, unscored<T>(row.label()));
      return;
    }
    if (upstream.normalizers != nullptr) normalizer = upstream.normalizers[index];
    const float scale = upstream.loss_gradients[index * upstream.stride] / divisor;
    const float reciprocal = 1 / normalizer.sum;
    row.for_each([&]<int kLanes>(std::int64_t at, Pack<T, kLanes> pack) {
      const std::int64_t ahead = row.label() - at;
      const int labelled = ahead >= 0 && ahead < kLanes ? static_cast<int>(ahead) : -1;
      for (int i = 0; i < kLanes; ++i) {
        const float softmax = __expf(to_float(pack.lane[i]) - normalizer.largest) * reciprocal;
        const float target = i == labelled ? targets.at_label : targets.elsewhere;
        pack.lane[i] = from_float<T>((softmax - target) * scale);
      }
      *reinterpret_cast<Pack<T, kLanes>*>(out + at) = pack;
    });
  });
}

/// The same without the loss, for a few rows of which a warp takes each. Such a kernel's time is
/// that of its loads in a row, so it has them all on their way at once.
template <class T>
__global__ void __launch_bounds__(kThreads)
    short_rows_gradient(const __grid_constant__ Batch batch, Upstream upstream, T* gradient,
                        Losses /*none*/) {
  const Rows& rows = batch.rows;
  const std::int64_t index = std::int64_t{blockIdx.x} * (kThreads / kWarp) + threadIdx.x / kWarp;
  const int own = teams::lane_in(kWarp);
  const Rows::Targets targets = rows.targets();
  const T* const logit =
      static_cast<const T*>(batch.logits) + index * rows.row_stride + own * rows.class_stride;
  await_predecessors();
  if (index >= rows.count) return;
  const Pack<T, 1> pack{own < rows.classes ? *logit : from_float<T>(Normalizer().largest)};
  const float given = upstream.loss_gradients[index * upstream.stride];
  const float scale = given / upstream.divisor(batch);
  const std::int64_t label = rows.label(batch.labels, index);
  Normalizer normalizer;
  teams::take_logits(normalizer, pack);
  normalizer = teams::merge_normalizers(normalizer, kWarp);
  if (own >= rows.classes) return;
  if (label == kBadLabel && own == 0) rows.report(batch.labels, index);
  const float softmax = __expf(to_float(pack.lane[0]) - normalizer.largest) / normalizer.sum;
  const float target = own == label ? targets.at_label : targets.elsewhere;
  gradient[index * rows.gradient_row_stride + own] =
      label < 0 ? unscored<T>(label) : from_float<T>((softmax - target) * scale);
}

/// The same with the loss, for rows of whole packs, of which each block holds one in shared memory.
/// Every thread keeps to its own packs there, and all its loads are on their way at once.
template <class T>
__global__ void __launch_bounds__(kHoldingThreads, 2)
    held_rows_gradient(const __grid_constant__ Batch batch, Upstream upstream, T* gradient,
                       Losses losses) {
  constexpr int kWidth = kPackWidth<T>;
  using Packed = Pack<T, kWidth>;
  extern __shared__ uint4 shared_memory[];
  auto* const held = reinterpret_cast<Packed*>(shared_memory);
  await_predecessors();
  const Rows& rows = batch.rows;
  const std::int64_t index = blockIdx.x;
  const int packs = static_cast<int>(rows.classes / kWidth);
  const auto for_own_packs = [&](const auto& visit) {
#pragma unroll 2
    for (int i = static_cast<int>(threadIdx.x); i < packs; i += kHoldingThreads) visit(i);
  };
  const auto* const in = reinterpret_cast<const Packed*>(static_cast<const T*>(batch.logits) +
                                                         index * rows.row_stride);
  for_own_packs([&](int i) { __pipeline_memcpy_async(held + i, in + i, sizeof(Packed)); });
  __pipeline_commit();
  const std::int64_t label = rows.label(batch.labels, index);
  const float scale = upstream.loss_gradients[index * upstream.stride] / upstream.divisor(batch);
  __pipeline_wait_prior(0);

  Normalizer normalizer;
  float logit_sum = 0;
  for_own_packs([&](int i) {
    const Packed pack = held[i];
    for (const T logit : pack.lane) normalizer.largest = fmaxf(normalizer.largest, to_float(logit));
    if (rows.smoothing == 0) return;
    for (const T logit : pack.lane) logit_sum += to_float(logit);
  });
  const float own_shift = teams::shift_for(normalizer.largest);
  for_own_packs([&](int i) {
    const Packed pack = held[i];
    for (const T logit : pack.lane) normalizer.sum += quick_exp(to_float(logit) - own_shift);
  });
  normalizer = teams::merge_normalizers(normalizer, kHoldingThreads);
  if (rows.smoothing != 0) logit_sum = teams::sum_team(logit_sum, kHoldingThreads);
  if (threadIdx.x == 0) {
    const float at_label = label < 0 ? 0.0f : to_float(held[label / kWidth].lane[label % kWidth]);
    losses.store(index, label, rows.loss(normalizer, at_label, logit_sum));
  }

  auto* const out = reinterpret_cast<Packed*>(gradient + index * rows.gradient_row_stride);
  if (label < 0) {
    if (label == kBadLabel && threadIdx.x == 0) rows.report(batch.labels, index);
    Packed filler;
    for (T& value : filler.lane) value = unscored<T>(label);
    for_own_packs([&](int i) { out[i] = filler; });
    return;
  }
  const Rows::Targets targets = rows.targets();
  const float gain = scale / normalizer.sum;
  const auto slope = [&](T logit, float target) {
    return from_float<T>(
        fmaf(quick_exp(to_float(logit) - normalizer.largest), gain, -target * scale));
  };
  for_own_packs([&](int i) {
    Packed pack = held[i];
    for (T& logit : pack.lane) logit = slope(logit, targets.elsewhere);
    out[i] = pack;
  });
  if (label / kWidth % kHoldingThreads == threadIdx.x) {
    gradient[index * rows.gradient_row_stride + label] =
        slope(held[label / kWidth].lane[label % kWidth], targets.at_label);
  }
}

/// How a launch covers the batch.
struct Cover {
  Rows rows;
  bool packed = false;
  teams::Grid grid;

  Cover(const Rows& all, bool aligned, int width, bool prefers_one_block) : rows(all) {
    // A row of the gradient must be aligned as that of the logits is.
    packed = aligned && rows.class_stride == 1 &&
             (rows.row_stride - rows.gradient_row_stride) % width == 0 &&
             ((rows.classes % width == 0 && rows.row_stride % width == 0) ||
              rows.classes >= kLeastRaggedClasses);
    const std::int64_t packs = std::max<std::int64_t>(rows.classes / (packed ? width : 1), 1);
    // Many rows fill the GPU with small teams, which spend less of their time on merging.
    const bool has_many = rows.count >= kManyRows && packs <= kWarp;
    grid = teams::Grid::of(rows.count, teams::team_for(has_many ? divide_up(packs, 8) : packs));
    if (prefers_one_block && grid.team <= kWarp && rows.count * packs <= kBlockPacks) {
      grid.threads = kMaxThreads;
      grid.blocks = 1;
    }
  }

  [[nodiscard]] Batch batch(const Launch& launch) const {
    return {
        .rows = rows, .team = grid.team, .logits = launch.inputs[0], .labels = launch.inputs[1]};
  }
};

template <class T, Score kScore>
Kernel scores_of(const Rows& rows, bool aligned) {
  const bool adds = rows.reduction != Reduction::none;
  const Cover cover(rows, aligned, kPackWidth<T>, adds);
  auto* const kernel =
      cover.packed ? score_rows<T, kPackWidth<T>, kScore> : score_rows<T, 1, kScore>;
  const unsigned blocks = cover.grid.blocks;
  const bool adds_blocks = adds && blocks > 1;
  const auto run = [=](const Launch& launch) {
    auto* const output = static_cast<float*>(launch.outputs[0]);
    auto* const tallies = static_cast<Tally*>(launch.workspace);
    void* const normalizers = launch.outputs.size() == 2 ? launch.outputs[1] : nullptr;
    enqueue_awaiting(launch, kernel, blocks, {cover.grid.threads}, cover.batch(launch), output,
                     tallies, static_cast<Normalizer*>(normalizers));
    if (adds_blocks) {
      enqueue_awaiting(launch, add_tallies, 1, {kMaxThreads}, tallies, blocks, cover.rows.reduction,
                       output);
    }
  };
  return {.launch = run, .workspace_bytes = adds_blocks ? blocks * sizeof(Tally) : 0};
}

// Whether the current GPU lets a block of `held_rows_gradient` have a row, which it then may.
template <class T>
bool can_hold_rows(const Cover& cover) {
  const std::size_t bytes = cover.rows.classes * sizeof(T);
  if (!cover.packed || cover.rows.classes % kPackWidth<T> != 0 ||
      cover.rows.row_stride % kPackWidth<T> != 0 || bytes < kLeastHeldBytes ||
      cover.rows.count < 1 || cover.rows.count > std::numeric_limits<int>::max()) {
    return false;
  }
  int gpu = 0;
  int most = 0;
  cudaFuncAttributes attributes{};
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  cuda::check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu),
              "cudaDeviceGetAttribute");
  cuda::check(cudaFuncGetAttributes(&attributes, held_rows_gradient<T>), "cudaFuncGetAttributes");
  most -= static_cast<int>(attributes.sharedSizeBytes);
  cuda::check(cudaFuncSetAttribute(held_rows_gradient<T>,
                                   cudaFuncAttributeMaxDynamicSharedMemorySize, most),
              "cudaFuncSetAttribute");
  return bytes <= static_cast<std::size_t>(most);
}

// It counts the labels itself, so that with short rows it needs nothing from the loss.
template <class T>
Kernel gradient_of(const Rows& rows, const Signature& signature) {
  Cover cover(rows, signature.aligned, kPackWidth<T>, false);
  const bool scores = signature.outputs.size() == 2;
  const bool adds = scores && rows.reduction != Reduction::none;
  auto* kernel =
      cover.packed ? cross_entropy_gradient<T, kPackWidth<T>> : cross_entropy_gradient<T, 1>;
  if (!scores && rows.classes <= kWarp && rows.count <= kFewLabels) {
    kernel = short_rows_gradient<T>;
    cover.grid = teams::Grid::of(rows.count, kWarp);
  }
  const bool holds = scores && can_hold_rows<T>(cover);
  const bool counts_first = rows.reduction == Reduction::mean && rows.count > kFewLabels;
  const auto run = [=, stride = gradient_stride(signature)](const Launch& launch) {
    const Batch batch = cover.batch(launch);
    auto* const counts = counts_first ? static_cast<float*>(launch.workspace) : nullptr;
    if (counts_first) enqueue_awaiting(launch, count_rows, kCounts, {kMaxThreads}, batch, counts);
    const void* const normalizers = launch.inputs.size() == 4 ? launch.inputs[3] : nullptr;
    const Upstream upstream{.loss_gradients = static_cast<const float*>(launch.inputs[2]),
                            .stride = stride,
                            .normalizers = static_cast<const Normalizer*>(normalizers),
                            .counts = counts};
    auto* const loss = static_cast<float*>(scores ? launch.outputs[1] : nullptr);
    Losses losses{.each = loss};
    if (adds) losses = {.tallies = static_cast<Tally*>(launch.workspace) + kCounts};
    auto* const gradient = static_cast<T*>(launch.outputs[0]);
    if (holds) {
      enqueue_awaiting(launch, held_rows_gradient<T>, static_cast<unsigned>(cover.rows.count),
                       {kHoldingThreads, cover.rows.classes * sizeof(T)}, batch, upstream, gradient,
                       losses);
    } else {
      enqueue_awaiting(launch, kernel, cover.grid.blocks, {cover.grid.threads}, batch, upstream,
                       gradient, losses);
    }
    if (!adds) return;
    enqueue_awaiting(launch, add_tallies, 1, {kMaxThreads}, losses.tallies, cover.rows.count,
                     cover.rows.reduction, loss);
  };
  const std::int64_t tallies = adds ? rows.count : 0;
  return {.launch = run,
          .workspace_bytes = counts_first || adds ? (kCounts + tallies) * sizeof(Tally) : 0};
}

}  // namespace

Kernel CrossEntropy::cuda(const Device& device, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return scores_of<T, Score::loss>(Rows::of(signature, IndexGuard::of(device, site), options),
                                     signature.aligned);
  });
}

Kernel CrossEntropyGradient::cuda(const Device& device, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return gradient_of<T>(Rows::of_gradient(signature, IndexGuard::of(device, site), options),
                          signature);
  });
}

Kernel Accuracy::cuda(const Device& device, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return scores_of<T, Score::hit>(Rows::of(signature, IndexGuard::of(device, site)),
                                    signature.aligned);
  });
}

}  // namespace reprise::ops
