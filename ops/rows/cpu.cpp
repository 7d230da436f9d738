// One thread takes each row, and adds in float64.

#include <cmath>

#include "ops/kernel/parallel.h"
#include "ops/rows/normalizer.h"
#include "ops/rows/rows.h"

namespace reprise::ops {
namespace {

/// One row of an operand. `T` may be const.
template <class T>
struct Row {
  T* first;
  std::int64_t length;
  std::int64_t stride;

  Row(void* operand, const RowLayout& rows, std::int64_t row)
      : first(static_cast<T*>(operand) + rows.starts.offset(row)),
        length(rows.length),
        stride(rows.stride) {}

  [[nodiscard]] T& operator[](std::int64_t i) const { return first[i * stride]; }
};

// A kernel that calls `visit(launch, row)` for each of `rows`, on any thread.
template <class Visit>
Kernel over_rows(const RowLayout& rows, std::int64_t work_per_element, Visit visit) {
  return {.launch = [count = rows.starts.count, work = rows.length * work_per_element,
                     visit](const Launch& launch) {
    parallel_for(count, work, [&](std::int64_t begin, std::int64_t end) noexcept {
      for (std::int64_t row = begin; row < end; ++row) visit(launch, row);
    });
  }};
}

template <class In, class Out>
void softmax_row(const Softmax& op, Row<const In> x, Row<Out> y) {
  const Normalizer normalizer = Normalizer::of(x.first, x.length, x.stride);
  const float log_sum = std::log(normalizer.sum);
  for (std::int64_t i = 0; i < x.length; ++i) {
    const float shifted = to_float(x[i]) - normalizer.largest;
    y[i] = from_float<Out>(op.logarithm ? shifted - log_sum : std::exp(shifted) / normalizer.sum);
  }
}

template <class In, class Out>
void softmax_gradient_row(const SoftmaxGradient& op, Row<const Out> y, Row<const Out> dy,
                          Row<In> dx) {
  double sum = 0;
  for (std::int64_t i = 0; i < y.length; ++i) {
    sum += to_float(dy[i]) * (op.logarithm ? 1.0f : to_float(y[i]));
  }
  const auto total = static_cast<float>(sum);
  for (std::int64_t i = 0; i < y.length; ++i) {
    const float result = to_float(y[i]);
    const float gradient = to_float(dy[i]);
    dx[i] = from_float<In>(op.logarithm ? gradient - std::exp(result) * total
                                        : result * (gradient - total));
  }
}

}  // namespace

Kernel Softmax::cpu(const Device& /*device*/, const Signature& signature) const {
  const RowLayout x = RowLayout::of(signature.inputs[0], axis);
  const RowLayout y = RowLayout::of(signature.outputs[0], axis);
  const auto prepare = [&]<class In, class Out>(In, Out) {
    return over_rows(x, kWorkPerLogit, [op = *this, x, y](const Launch& launch, std::int64_t row) {
      softmax_row<In, Out>(op, {launch.inputs[0], x, row}, {launch.outputs[0], y, row});
    });
  };
  return with_softmax_types(signature.inputs[0].dtype, signature.outputs[0].dtype, prepare);
}

Kernel SoftmaxGradient::cpu(const Device& /*device*/, const Signature& signature) const {
  const RowLayout y = RowLayout::of(signature.inputs[0], axis);
  const RowLayout dy = RowLayout::of(signature.inputs[1], axis);
  const RowLayout dx = RowLayout::of(signature.outputs[0], axis);
  const auto prepare = [&]<class In, class Out>(In, Out) {
    return over_rows(
        y, kWorkPerLogit, [op = *this, y, dy, dx](const Launch& launch, std::int64_t row) {
          softmax_gradient_row<In, Out>(op, {launch.inputs[0], y, row}, {launch.inputs[1], dy, row},
                                        {launch.outputs[0], dx, row});
        });
  };
  return with_softmax_types(signature.outputs[0].dtype, signature.inputs[0].dtype, prepare);
}

}  // namespace reprise::ops
