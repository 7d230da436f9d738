#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/kernel/parallel.h"
#include "ops/loss/loss.h"
#include "ops/loss/rows.h"
#include "ops/reduce/fold.h"
#include "ops/rows/cpu_normalizer.h"

namespace reprise::ops {
namespace {

template <class T>
class Row {
 public:
  Row(const Rows& rows, const Launch& launch, std::int64_t index)
      : logits_(static_cast<const T*>(launch.inputs[0]) + index * rows.row_stride),
        stride_(rows.class_stride),
        classes_(rows.classes),
        label_(rows.label(launch.inputs[1], index)) {}

  [[nodiscard]] float operator[](std::int64_t i) const { return to_float(logits_[i * stride_]); }
  [[nodiscard]] float at(std::int64_t i, bool dense) const {
    return to_float(logits_[dense ? i : i * stride_]);
  }
  [[nodiscard]] std::int64_t label() const { return label_; }

  [[nodiscard]] Normalizer normalizer() const { return normalizer_of(logits_, classes_, stride_); }

  [[nodiscard]] float sum() const {
    double total = 0;
    for (std::int64_t i = 0; i < classes_; ++i) total += (*this)[i];
    return static_cast<float>(total);
  }

  [[nodiscard]] std::int64_t prediction() const {
    using Fold = FirstLargest<float>;
    Fold::State best = Fold::nothing();
    for (std::int64_t i = 0; i < classes_; ++i) best = Fold::merge(best, Fold::term((*this)[i], i));
    return best.index;
  }

 private:
  const T* logits_;
  std::int64_t stride_;
  std::int64_t classes_;
  std::int64_t label_;
};

// Calls `visit(row, its index)` for every row, on any thread.
template <class Visit>
void for_each_row(const Rows& rows, DType dtype, const Launch& launch, const Visit& visit) {
  with_floating_type(dtype, [&]<class T>(T) {
    const auto visit_rows = [&](std::int64_t begin, std::int64_t end) noexcept {
      for (std::int64_t i = begin; i < end; ++i) {
        const Row<T> row(rows, launch, i);
        if (row.label() == kBadLabel) rows.report(launch.inputs[1], i);
        visit(row, i);
      }
    };
    parallel_for(rows.count, rows.classes * kWorkPerLogit, visit_rows);
  });
}

double divisor_of(const Rows& rows, const Launch& launch) {
  if (rows.reduction != Reduction::mean) return 1;
  std::int64_t counted = 0;
  for (std::int64_t i = 0; i < rows.count; ++i) {
    if (rows.label(launch.inputs[1], i) != kIgnoredLabel) ++counted;
  }
  return static_cast<double>(counted);
}

// Scores that are to be added wait in the workspace, so that one thread adds them in one order.
template <class Score>
Kernel scores_of(const Rows& rows, DType dtype, Score score) {
  const bool adds = rows.reduction != Reduction::none;
  const auto run = [=](const Launch& launch) {
    auto* const scores = static_cast<float*>(adds ? launch.workspace : launch.outputs[0]);
    if (launch.outputs.size() == 2) {
      launch.stream.clear(launch.outputs[1], rows.count * sizeof(Normalizer));
    }
    for_each_row(rows, dtype, launch, [&](const auto& row, std::int64_t index) {
      const float unscored = row.label() == kIgnoredLabel ? 0 : kNaN;
      scores[index] = row.label() < 0 ? unscored : score(launch, row, index);
    });
    if (!adds) return;
    *static_cast<float*>(launch.outputs[0]) = static_cast<float>(
        std::accumulate(scores, scores + rows.count, 0.0) / divisor_of(rows, launch));
  };
  return {.launch = run, .workspace_bytes = adds ? rows.count * sizeof(float) : 0};
}

template <class T>
void write_gradient(const Rows& rows, const Launch& launch, const Row<T>& row, std::int64_t index,
                    float scale) {
  T* const gradient = static_cast<T*>(launch.outputs[0]) + index * rows.gradient_row_stride;
  if (row.label() < 0) {
    std::fill_n(gradient, rows.classes, from_float<T>(row.label() == kIgnoredLabel ? 0 : kNaN));
    return;
  }
  const Normalizer normalizer = launch.inputs.size() == 4
                                    ? static_cast<const Normalizer*>(launch.inputs[3])[index]
                                    : row.normalizer();
  const Rows::Targets targets = rows.targets();
  const auto slope = [=](float logit, float target) {
    return from_float<T>((scalar::exp(logit - normalizer.largest) / normalizer.sum - target) *
                         scale);
  };
  // First, since the gradient may take the place of the logits.
  const T at_label = slope(row[row.label()], targets.at_label);
  with_strides(rows.class_stride == 1, [=, classes = rows.classes](auto dense) {
#pragma omp simd
    for (std::int64_t i = 0; i < classes; ++i) {
      gradient[i] = slope(row.at(i, dense), targets.elsewhere);
    }
  });
  gradient[row.label()] = at_label;
}

}  // namespace

Kernel CrossEntropy::cpu(const Device& device, const Signature& signature) const {
  const Rows rows = Rows::of(signature, IndexGuard::of(device, site), options);
  const auto loss = [rows](const Launch& launch, const auto& row, std::int64_t index) {
    const Normalizer normalizer = row.normalizer();
    if (launch.outputs.size() == 2) static_cast<Normalizer*>(launch.outputs[1])[index] = normalizer;
    return rows.loss(normalizer, row[row.label()], rows.smoothing == 0 ? 0 : row.sum());
  };
  return scores_of(rows, signature.inputs[0].dtype, loss);
}

Kernel CrossEntropyGradient::cpu(const Device& device, const Signature& signature) const {
  const Rows rows = Rows::of_gradient(signature, IndexGuard::of(device, site), options);
  const auto differentiate = [rows, dtype = signature.inputs[0].dtype,
                              stride = gradient_stride(signature)](const Launch& launch) {
    const auto* const loss_gradients = static_cast<const float*>(launch.inputs[2]);
    const auto divisor = static_cast<float>(divisor_of(rows, launch));
    for_each_row(rows, dtype, launch, [&](const auto& row, std::int64_t index) {
      write_gradient(rows, launch, row, index, loss_gradients[index * stride] / divisor);
    });
  };
  if (signature.outputs.size() == 1) return {.launch = differentiate};

  // The exponentials take the time here, so the two passes only share their normalizers.
  const Kernel loss = CrossEntropy{.options = options, .site = site}.cpu(device, signature);
  const auto run = [=](const Launch& launch) {
    void* const normalizers = static_cast<std::byte*>(launch.workspace) + loss.workspace_bytes;
    const std::array outputs{launch.outputs[1], normalizers};
    loss.launch({launch.stream, launch.inputs, outputs, launch.workspace});
    const std::array inputs{launch.inputs[0], launch.inputs[1], launch.inputs[2], normalizers};
    differentiate({launch.stream, inputs, launch.outputs});
  };
  return {.launch = run, .workspace_bytes = loss.workspace_bytes + rows.count * sizeof(Normalizer)};
}

Kernel Accuracy::cpu(const Device& device, const Signature& signature) const {
  return scores_of(Rows::of(signature, IndexGuard::of(device, site)), signature.inputs[0].dtype,
                   [](const Launch&, const auto& row, std::int64_t) {
                     return row.prediction() == row.label() ? 1.0f : 0.0f;
                   });
}

}  // namespace reprise::ops
