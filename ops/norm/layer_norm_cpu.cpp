#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/kernel/parallel.h"
#include "ops/norm/layer_norm.h"

namespace reprise::ops::norm {
namespace {

/// The simple steps, as `parallel_for` counts them, of all passes over one element.
constexpr std::int64_t kWorkPerElement = 4;
constexpr std::int64_t kLeastPartRows = 16;
constexpr std::int64_t kMostParts = 256;

/// The mean of `term(i)` for `i` below `count`. Short float32 sums side by side fill vectors, and
/// go into a float64 one before their error grows.
template <class Term>
float mean_of(std::int64_t count, const Term& term) {
  constexpr std::int64_t kLanes = 16;
  constexpr std::int64_t kStretch = 32 * kLanes;
  const std::int64_t whole = count - count % kLanes;
  double total = 0;
  for (std::int64_t start = 0; start < whole; start += kStretch) {
    std::array<float, kLanes> lanes{};
    for (std::int64_t i = start; i < std::min(whole, start + kStretch); i += kLanes) {
#pragma omp simd
      for (std::int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] += term(i + lane);
    }
    total += std::accumulate(lanes.begin(), lanes.end(), 0.0);
  }
  for (std::int64_t i = whole; i < count; ++i) total += term(i);
  return static_cast<float>(total / static_cast<double>(count));
}

template <class T>
void normalize_row(const LayerNorm& op, const Launch& launch, std::int64_t row) {
  const std::int64_t width = op.width;
  const T* x = static_cast<const T*>(launch.inputs[0]) + row * width;
  const float* weight = op.affine.weight(launch);
  const float* bias = op.affine.bias(launch);
  T* result = static_cast<T*>(launch.outputs[0]) + row * width;

  const float mean =
      op.centered ? mean_of(width, [&](std::int64_t i) { return to_float(x[i]); }) : 0;
  const float variance = mean_of(width, [&](std::int64_t i) {
    const float distance = to_float(x[i]) - mean;
    return distance * distance;
  });
  const float scale = 1 / std::sqrt(variance + op.epsilon);
  static_cast<RowStatistics*>(launch.outputs[1])[row] = {.mean = mean, .scale = scale};
  for (std::int64_t i = 0; i < width; ++i) {
    float value = (to_float(x[i]) - mean) * scale;
    if (weight) value *= weight[i];
    if (bias) value += bias[i];
    result[i] = from_float<T>(value);
  }
}

/// Cuts the rows by the shape alone, so that no sum depends on the number of threads. Each part has
/// float64 [sums, width] in the workspace.
struct Parts {
  std::int64_t rows;
  std::int64_t sums;
  std::int64_t rows_each;
  std::int64_t count;

  explicit Parts(const Signature& signature)
      : rows(signature.inputs[2].shape[0]),
        sums(std::ssize(signature.outputs) - 1),
        rows_each(sums == 0 ? 1 : std::max(kLeastPartRows, divide_up(rows, kMostParts))),
        count(divide_up(rows, rows_each)) {}
};

/// Also adds the row's terms to `sums`, which has one row for each further output.
template <class T, class WeightOf>
void pull_back_row(const LayerNormGradient& op, const Launch& launch, std::int64_t row,
                   const WeightOf& weight_of, double* sums) {
  const std::int64_t width = op.width;
  const T* x = static_cast<const T*>(launch.inputs[0]) + row * width;
  const T* gradient = static_cast<const T*>(launch.inputs[1]) + row * width;
  const RowStatistics statistics = static_cast<const RowStatistics*>(launch.inputs[2])[row];
  T* result = static_cast<T*>(launch.outputs[0]) + row * width;

  const auto normalized = [&](std::int64_t i) {
    return (to_float(x[i]) - statistics.mean) * statistics.scale;
  };
  const auto weighted = [&](std::int64_t i) { return to_float(gradient[i]) * weight_of(i); };
  const float offset = op.centered ? mean_of(width, weighted) : 0;
  const float slope = mean_of(width, [&](std::int64_t i) { return weighted(i) * normalized(i); });
  for (std::int64_t i = 0; i < width; ++i) {
    result[i] = from_float<T>((weighted(i) - offset - normalized(i) * slope) * statistics.scale);
  }
  if (launch.outputs.size() < 2) return;
  for (std::int64_t i = 0; i < width; ++i) sums[i] += to_float(gradient[i]) * normalized(i);
  if (launch.outputs.size() < 3) return;
  for (std::int64_t i = 0; i < width; ++i) sums[width + i] += to_float(gradient[i]);
}

template <class T>
void pull_back_part(const LayerNormGradient& op, const Parts& parts, const Launch& launch,
                    std::int64_t part) {
  const float* weight = op.affine.weight(launch);
  double* sums = static_cast<double*>(launch.workspace) + part * parts.sums * op.width;
  std::fill_n(sums, parts.sums * op.width, 0.0);
  const std::int64_t end = std::min(parts.rows, (part + 1) * parts.rows_each);
  for (std::int64_t row = part * parts.rows_each; row < end; ++row) {
    if (weight) {
      pull_back_row<T>(op, launch, row, [weight](std::int64_t i) { return weight[i]; }, sums);
    } else {
      pull_back_row<T>(op, launch, row, [](std::int64_t) { return 1.0F; }, sums);
    }
  }
}

void add_parts(std::int64_t width, const Parts& parts, const Launch& launch) {
  const auto* sums = static_cast<const double*>(launch.workspace);
  const std::int64_t columns = parts.sums * width;
  parallel_for(columns, parts.count, [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t i = begin; i < end; ++i) {
      double total = 0;
      for (std::int64_t part = 0; part < parts.count; ++part) total += sums[part * columns + i];
      static_cast<float*>(launch.outputs[1 + i / width])[i % width] = static_cast<float>(total);
    }
  });
}

}  // namespace

Kernel LayerNorm::cpu(const Device& /*device*/, const Signature& signature) const {
  auto* normalize =
      with_floating_type(signature.inputs[0].dtype, []<class T>(T) { return &normalize_row<T>; });
  const std::int64_t rows = signature.outputs[1].shape[0];
  return {.launch = [op = *this, normalize, rows](const Launch& launch) {
    parallel_for(rows, op.width * kWorkPerElement,
                 [&](std::int64_t begin, std::int64_t end) noexcept {
                   for (std::int64_t row = begin; row < end; ++row) normalize(op, launch, row);
                 });
  }};
}

Kernel LayerNormGradient::cpu(const Device& /*device*/, const Signature& signature) const {
  auto* pull_back =
      with_floating_type(signature.inputs[0].dtype, []<class T>(T) { return &pull_back_part<T>; });
  const Parts parts(signature);
  const auto run = [op = *this, pull_back, parts](const Launch& launch) {
    parallel_for(parts.count, parts.rows_each * op.width * kWorkPerElement,
                 [&](std::int64_t begin, std::int64_t end) noexcept {
                   for (std::int64_t i = begin; i < end; ++i) pull_back(op, parts, launch, i);
                 });
    add_parts(op.width, parts, launch);
  };
  return {.launch = run, .workspace_bytes = parts.count * parts.sums * width * sizeof(double)};
}

}  // namespace reprise::ops::norm
