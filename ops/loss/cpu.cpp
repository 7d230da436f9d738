#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/kernel/parallel.h"
#include "ops/loss/loss.h"
#include "ops/loss/rows.h"

namespace reprise::ops {
namespace {

/// An exponential, in the simple steps that `parallel_for` counts.
constexpr std::int64_t kWorkPerLogit = 8;

template <class T>
class Row {
 public:
  Row(const Rows& rows, const Launch& launch, std::int64_t index)
      : logits_(static_cast<const T*>(launch.inputs[0]) + index * rows.row_stride),
        stride_(rows.class_stride),
        classes_(rows.classes),
        label_(rows.label(launch.inputs[1], index)) {}

  [[nodiscard]] float operator[](std::int64_t i) const { return to_float(logits_[i * stride_]); }
  [[nodiscard]] std::int64_t label() const { return label_; }

  [[nodiscard]] Normalizer normalizer() const {
    float largest = -kInfinity;
    for (std::int64_t i = 0; i < classes_; ++i) largest = std::max(largest, (*this)[i]);
    double sum = 0;
    for (std::int64_t i = 0; i < classes_; ++i) sum += std::exp((*this)[i] - largest);
    return {.largest = largest, .sum = static_cast<float>(sum)};
  }

  [[nodiscard]] std::int64_t prediction() const {
    Prediction best;
    for (std::int64_t i = 0; i < classes_; ++i) best.merge({.logit = (*this)[i], .index = i});
    return best.index;
  }

 private:
  const T* logits_;
  std::int64_t stride_;
  std::int64_t classes_;
  std::int64_t label_;
};

// A launch that calls `visit(launch, row, its index)` for every row, on any thread.
template <class Visit>
std::function<void(const Launch&)> over_rows(const Signature& signature, Visit visit) {
  return
      [rows = Rows::of(signature), dtype = signature.inputs[0].dtype, visit](const Launch& launch) {
        with_floating_type(dtype, [&]<class T>(T) {
          const auto visit_rows = [&](std::int64_t begin, std::int64_t end) noexcept {
            for (std::int64_t i = begin; i < end; ++i) visit(launch, Row<T>(rows, launch, i), i);
          };
          parallel_for(rows.count, rows.classes * kWorkPerLogit, visit_rows);
        });
      };
}

// The scores wait in the workspace, so that one thread adds them in one order.
template <class Score>
Kernel mean_of(const Signature& signature, Score score) {
  const std::int64_t count = Rows::of(signature).count;
  const auto score_rows =
      over_rows(signature, [score](const Launch& launch, const auto& row, std::int64_t index) {
        static_cast<float*>(launch.workspace)[index] =
            row.label() < 0 ? kNaN : score(launch, row, index);
      });
  const auto run = [score_rows, count](const Launch& launch) {
    score_rows(launch);
    const auto* const scores = static_cast<const float*>(launch.workspace);
    *static_cast<float*>(launch.outputs[0]) = static_cast<float>(
        std::accumulate(scores, scores + count, 0.0) / static_cast<double>(count));
  };
  return {.launch = run, .workspace_bytes = count * sizeof(float)};
}

template <class T>
void write_gradient(const Rows& rows, const Launch& launch, const Row<T>& row, std::int64_t index) {
  T* const gradient = static_cast<T*>(launch.outputs[0]) + index * rows.classes;
  if (row.label() < 0) {
    std::fill_n(gradient, rows.classes, from_float<T>(kNaN));
    return;
  }
  const Normalizer normalizer = launch.inputs.size() == 4
                                    ? static_cast<const Normalizer*>(launch.inputs[3])[index]
                                    : row.normalizer();
  const float scale = *static_cast<const float*>(launch.inputs[2]) / static_cast<float>(rows.count);
  for (std::int64_t i = 0; i < rows.classes; ++i) {
    const float softmax = std::exp(row[i] - normalizer.largest) / normalizer.sum;
    gradient[i] = from_float<T>((i == row.label() ? softmax - 1 : softmax) * scale);
  }
}

}  // namespace

Kernel CrossEntropy::cpu(const Device& /*device*/, const Signature& signature) {
  return mean_of(signature, [](const Launch& launch, const auto& row, std::int64_t index) {
    const Normalizer normalizer = row.normalizer();
    if (launch.outputs.size() == 2) static_cast<Normalizer*>(launch.outputs[1])[index] = normalizer;
    return normalizer.loss(row[row.label()]);
  });
}

Kernel CrossEntropyGradient::cpu(const Device& /*device*/, const Signature& signature) {
  return {.launch =
              over_rows(signature, [rows = Rows::of(signature)](
                                       const Launch& launch, const auto& row, std::int64_t index) {
                write_gradient(rows, launch, row, index);
              })};
}

Kernel Accuracy::cpu(const Device& /*device*/, const Signature& signature) {
  return mean_of(signature, [](const Launch&, const auto& row, std::int64_t) {
    return row.prediction() == row.label() ? 1.0f : 0.0f;
  });
}

}  // namespace reprise::ops
