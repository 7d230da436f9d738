// One thread takes each row, or each strip of rows that lie side by side, and adds in float64.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <span>
#include <type_traits>

#include "ops/kernel/parallel.h"
#include "ops/reduce/fold.h"
#include "ops/rows/cpu_normalizer.h"
#include "ops/rows/ranking.h"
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
      : first(rows.length == 0 ? nullptr : static_cast<T*>(operand) + rows.starts.offset(row)),
        length(rows.length),
        stride(rows.stride) {}

  [[nodiscard]] T& operator[](std::int64_t i) const { return first[i * stride]; }
  [[nodiscard]] T& at(std::int64_t i, bool dense) const { return first[dense ? i : i * stride]; }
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

// The exponentials wait in the output for their sum, so each is computed once.
template <class In>
void dense_softmax(const In* x, float* y, std::int64_t length) {
  with_wide_vectors([=] {
    const float largest = largest_of(length, [=](std::int64_t i) { return to_float(x[i]); });
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) y[i] = softmax_term(to_float(x[i]) - largest);
    const auto sum = static_cast<float>(sum_in_lanes(length, [=](std::int64_t i) { return y[i]; }));
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) y[i] /= sum;
  });
}

template <class In, class Out>
void softmax_row(const Softmax& op, Row<const In> x, Row<Out> y) {
  if constexpr (std::is_same_v<Out, float>) {
    if (!op.logarithm && x.stride == 1 && y.stride == 1) {
      dense_softmax(x.first, y.first, x.length);
      return;
    }
  }
  const Normalizer normalizer = normalizer_of(x.first, x.length, x.stride);
  const float log_sum = std::log(normalizer.sum);
  with_strides(x.stride == 1 && y.stride == 1, [=, logarithm = op.logarithm](auto dense) {
#pragma omp simd
    for (std::int64_t i = 0; i < x.length; ++i) {
      const float shifted = to_float(x.at(i, dense)) - normalizer.largest;
      y.at(i, dense) =
          from_float<Out>(logarithm ? shifted - log_sum : softmax_term(shifted) / normalizer.sum);
    }
  });
}

template <class In, class Out>
void softmax_gradient_row(const SoftmaxGradient& op, Row<const Out> y, Row<const Out> dy,
                          Row<In> dx) {
  with_strides(y.stride == 1 && dy.stride == 1 && dx.stride == 1, [=](auto dense) {
    const auto result = [=](std::int64_t i) { return to_float(y.at(i, dense)); };
    const auto given = [=](std::int64_t i) { return to_float(dy.at(i, dense)); };
    const auto write = [=](auto slope) {
#pragma omp simd
      for (std::int64_t i = 0; i < y.length; ++i) dx.at(i, dense) = from_float<In>(slope(i));
    };
    if (op.logarithm) {
      const auto total = static_cast<float>(sum_in_lanes(y.length, given));
      write([=](std::int64_t i) { return given(i) - scalar::exp(result(i)) * total; });
    } else {
      const auto total = static_cast<float>(
          sum_in_lanes(y.length, [=](std::int64_t i) { return given(i) * result(i); }));
      write([=](std::int64_t i) { return result(i) * (given(i) - total); });
    }
  });
}

/// Rows that lie side by side, as a matrix's columns do, go into vectors across the rows.
constexpr std::int64_t kStripRows = 64;
constexpr std::int64_t kLeastStripRows = 8;

// So many rows at a time, from the first, lie side by side in all of `operands`.
std::int64_t run_of_neighbours(std::initializer_list<RowLayout> operands) {
  std::int64_t run = 0;
  for (const RowLayout& rows : operands) {
    run = std::gcd(run, rows.starts.inner_stride() == 1 ? rows.starts.inner_size() : 1);
  }
  return std::max<std::int64_t>(run, 1);
}

// A kernel that calls `visit(launch, first row, count)` for each strip of each `run` of `rows`.
template <class Visit>
Kernel over_strips(const RowLayout& rows, std::int64_t run, Visit visit) {
  return {.launch = [rows, run, visit, strips = divide_up(run, kStripRows)](const Launch& launch) {
    parallel_for(rows.starts.count / run * strips,
                 rows.length * std::min(run, kStripRows) * kWorkPerLogit,
                 [&](std::int64_t begin, std::int64_t end) noexcept {
                   for (std::int64_t task = begin; task < end; ++task) {
                     const std::int64_t start = task % strips * kStripRows;
                     visit(launch, task / strips * run + start, std::min(kStripRows, run - start));
                   }
                 });
  }};
}

// Calls `visit(position, row)` for each element of a strip.
template <class Visit>
void across_strip(std::int64_t length, std::int64_t count, const Visit& visit) {
  for (std::int64_t i = 0; i < length; ++i) {
#pragma omp simd
    for (std::int64_t row = 0; row < count; ++row) visit(i, row);
  }
}

template <class In, class Out>
void softmax_strip(const Softmax& op, Row<const In> x, Row<Out> y, std::int64_t count) {
  with_wide_vectors([=] {
    std::array<float, kStripRows> largest{};
    std::array<double, kStripRows> sums{};
    std::array<float, kStripRows> scales{};
    largest.fill(Normalizer().largest);
    const auto logit = [=](auto i, auto row) { return to_float(x.first[i * x.stride + row]); };
    across_strip(x.length, count, [&](auto i, auto row) {
      largest[row] = logit(i, row) > largest[row] ? logit(i, row) : largest[row];
    });
    across_strip(x.length, count, [&](auto i, auto row) {
      sums[row] += softmax_term(logit(i, row) - largest[row]);
    });
    for (std::int64_t row = 0; row < count; ++row) {
      const auto sum = static_cast<float>(sums[row]);
      scales[row] = op.logarithm ? std::log(sum) : sum;
    }
    const auto write = [&](auto result) {
      across_strip(x.length, count, [&](auto i, auto row) {
        y.first[i * y.stride + row] =
            from_float<Out>(result(logit(i, row) - largest[row], scales[row]));
      });
    };
    if (op.logarithm) {
      write(std::minus());
    } else {
      write([](float shifted, float sum) { return softmax_term(shifted) / sum; });
    }
  });
}

template <class In, class Out>
void softmax_gradient_strip(const SoftmaxGradient& op, Row<const Out> y, Row<const Out> dy,
                            Row<In> dx, std::int64_t count) {
  with_wide_vectors([=] {
    std::array<double, kStripRows> totals{};
    const auto write = [&](auto term, auto slope) {
      const auto result = [=](auto i, auto row) { return to_float(y.first[i * y.stride + row]); };
      const auto given = [=](auto i, auto row) { return to_float(dy.first[i * dy.stride + row]); };
      across_strip(y.length, count,
                   [&](auto i, auto row) { totals[row] += term(result(i, row), given(i, row)); });
      across_strip(y.length, count, [&](auto i, auto row) {
        dx.first[i * dx.stride + row] =
            from_float<In>(slope(result(i, row), given(i, row), static_cast<float>(totals[row])));
      });
    };
    if (op.logarithm) {
      write([](float, float g) { return g; },
            [](float result, float g, float total) { return g - scalar::exp(result) * total; });
    } else {
      write(std::multiplies(),
            [](float result, float g, float total) { return result * (g - total); });
    }
  });
}

template <class T>
void accumulate_row(const CumulativeSum& op, Row<const T> x, const Destination& output,
                    std::int64_t start, std::int64_t stride) {
  const SumOf<double, T> fold;
  auto total = fold.nothing();
  for (std::int64_t step = 0; step < x.length; ++step) {
    const std::int64_t i = op.from_the_end ? x.length - 1 - step : step;
    total = fold.merge(total, to_number(x[i]));
    output.store(start + i * stride, fold.result(total));
  }
}

// `best` is a heap of the largest keys so far, with the least of them on top.
template <class T>
void select_row(Row<const T> x, std::span<typename Ranking<T>::Key> best, Row<T> values,
                Row<std::int64_t> indices) {
  const Ranking<T> ranking(x.length);
  const std::int64_t k = values.length;
  for (std::int64_t i = 0; i < k; ++i) best[i] = ranking.key(x[i], i);
  std::ranges::make_heap(best, std::greater{});
  for (std::int64_t i = k; i < x.length; ++i) {
    const auto key = ranking.key(x[i], i);
    if (key < best.front()) continue;
    std::ranges::pop_heap(best, std::greater{});
    best.back() = key;
    std::ranges::push_heap(best, std::greater{});
  }
  std::ranges::sort_heap(best, std::greater{});
  for (std::int64_t i = 0; i < k; ++i) {
    indices[i] = ranking.index(best[i]);
    values[i] = x[indices[i]];
  }
}

template <class T>
void scatter_row(Row<const T> values, Row<const std::int64_t> indices, Row<T> output) {
  for (std::int64_t i = 0; i < output.length; ++i) output[i] = T{};
  for (std::int64_t i = 0; i < values.length; ++i) output[indices[i]] = values[i];
}

}  // namespace

Kernel Softmax::cpu(const Device& /*device*/, const Signature& signature) const {
  const RowLayout x = RowLayout::of(signature.inputs[0], axis);
  const RowLayout y = RowLayout::of(signature.outputs[0], axis);
  const auto prepare = [&]<class In, class Out>(In, Out) {
    if (const std::int64_t run = run_of_neighbours({x, y}); run >= kLeastStripRows) {
      return over_strips(x, run, [op = *this, x, y](const Launch& launch, auto row, auto count) {
        softmax_strip<In, Out>(op, {launch.inputs[0], x, row}, {launch.outputs[0], y, row}, count);
      });
    }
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
    if (const std::int64_t run = run_of_neighbours({y, dy, dx}); run >= kLeastStripRows) {
      return over_strips(y, run,
                         [op = *this, y, dy, dx](const Launch& launch, auto row, auto count) {
                           softmax_gradient_strip<In, Out>(op, {launch.inputs[0], y, row},
                                                           {launch.inputs[1], dy, row},
                                                           {launch.outputs[0], dx, row}, count);
                         });
    }
    return over_rows(
        y, kWorkPerLogit, [op = *this, y, dy, dx](const Launch& launch, std::int64_t row) {
          softmax_gradient_row<In, Out>(op, {launch.inputs[0], y, row}, {launch.inputs[1], dy, row},
                                        {launch.outputs[0], dx, row});
        });
  };
  return with_softmax_types(signature.outputs[0].dtype, signature.inputs[0].dtype, prepare);
}

Kernel CumulativeSum::cpu(const Device& /*device*/, const Signature& signature) const {
  const RowLayout x = RowLayout::of(signature.inputs[0], axis);
  const RowLayout y = RowLayout::of(signature.outputs[0], axis);
  const DType dtype = signature.outputs[0].dtype;
  return with_floating_or_int64(signature.inputs[0].dtype, [&]<class T>(T) {
    return over_rows(x, 1, [op = *this, x, y, dtype](const Launch& launch, std::int64_t row) {
      accumulate_row<T>(op, {launch.inputs[0], x, row}, {launch.outputs[0], dtype},
                        y.starts.offset(row), y.stride);
    });
  });
}

Kernel SelectLargest::cpu(const Device& /*device*/, const Signature& signature) const {
  const RowLayout x = RowLayout::of(signature.inputs[0], axis);
  const RowLayout y = RowLayout::of(signature.outputs[0], axis);
  return with_element_type(signature.inputs[0].dtype, [&]<class T>(T) {
    using Key = Ranking<T>::Key;
    Kernel kernel = over_rows(x, kWorkPerLogit, [x, y](const Launch& launch, std::int64_t row) {
      Key* const best = static_cast<Key*>(launch.workspace) + row * y.length;
      select_row<T>({launch.inputs[0], x, row}, {best, best + y.length},
                    {launch.outputs[0], y, row}, {launch.outputs[1], y, row});
    });
    kernel.workspace_bytes = signature.outputs[0].element_count() * sizeof(Key);
    return kernel;
  });
}

Kernel SelectLargestGradient::cpu(const Device& /*device*/, const Signature& signature) const {
  const RowLayout dy = RowLayout::of(signature.inputs[0], axis);
  const RowLayout indices = RowLayout::of(signature.inputs[1], axis);
  const RowLayout dx = RowLayout::of(signature.outputs[0], axis);
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return over_rows(dx, 1, [dy, indices, dx](const Launch& launch, std::int64_t row) {
      scatter_row<T>({launch.inputs[0], dy, row}, {launch.inputs[1], indices, row},
                     {launch.outputs[0], dx, row});
    });
  });
}

}  // namespace reprise::ops
