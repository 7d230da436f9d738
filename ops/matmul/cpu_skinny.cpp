// The smaller operand is the left one, if need be by transposing the whole matmul, and is widened
// into the workspace. A task sums one block of the result over one part of the inner axis.

#include "ops/matmul/cpu_skinny.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "ops/kernel/cpu_vectors.h"
#include "ops/kernel/parallel.h"
#include "ops/kernel/wide_vectors.h"

namespace reprise::ops {
namespace {

constexpr std::int64_t kBlockRows = 36;
constexpr std::int64_t kBlockColumns = 256;
constexpr std::int64_t kWidestVector = 16;

Matrix transposed(Matrix matrix) {
  matrix.by_columns = !matrix.by_columns;
  return matrix;
}

struct Block {
  std::int64_t matrix = 0;  ///< Of the batch.
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
};

/// The shapes alone decide the tasks.
struct Problem : MatmulProblem {
  bool flipped;  ///< Whether the operands have changed places, and the result lies by columns.
  std::int64_t left_stride = divide_up(k, kWidestVector) * kWidestVector;
  std::int64_t block_columns = kBlockColumns;
  std::int64_t part_depth = k;

  explicit Problem(const MatmulProblem& product) : MatmulProblem(product), flipped(m > n && k > n) {
    if (flipped) {
      std::swap(m, n);
      a = transposed(product.b);
      b = transposed(product.a);
    }
    // Each task reads long runs of the right operand, and there are enough for many threads.
    constexpr std::int64_t kEnoughTasks = 64;
    constexpr std::int64_t kLeastDepth = 128;
    if (b.by_columns) {
      block_columns = kWidestVector;
    } else {
      if (4 * m <= kBlockRows) block_columns *= 4;
      part_depth = std::max(kLeastDepth, divide_up(k, divide_up(kEnoughTasks, blocks())));
    }
  }

  [[nodiscard]] std::int64_t strips() const { return divide_up(n, block_columns); }
  [[nodiscard]] std::int64_t bands() const { return divide_up(m, kBlockRows); }
  [[nodiscard]] std::int64_t blocks() const { return batch * bands() * strips(); }
  [[nodiscard]] std::int64_t parts() const { return divide_up(k, part_depth); }

  [[nodiscard]] Block block(std::int64_t index) const {
    const std::int64_t row = index / strips() % bands() * kBlockRows;
    const std::int64_t column = index % strips() * block_columns;
    return {.matrix = index / strips() / bands(),
            .row = row,
            .rows = std::min(kBlockRows, m - row),
            .column = column,
            .columns = std::min(block_columns, n - column)};
  }

  // The workspace holds the left operand, and then perhaps each task's sums.
  [[nodiscard]] std::int64_t left_floats() const { return batch * m * left_stride; }
  [[nodiscard]] std::int64_t block_floats() const {
    return std::min(m, kBlockRows) * block_columns;
  }
  [[nodiscard]] std::size_t workspace_bytes() const {
    return sizeof(float) *
           (left_floats() + (parts() == 1 ? 0 : blocks() * parts() * block_floats()));
  }
};

/// Rows that are `stride` elements apart.
template <class T>
struct Rows {
  T* first;
  std::int64_t stride;

  [[nodiscard]] T* operator[](std::int64_t row) const { return first + row * stride; }
  [[nodiscard]] Rows from(std::int64_t row, std::int64_t column) const {
    return {first + row * stride + column, stride};
  }
};

template <int kHeight>
using Height = std::integral_constant<int, kHeight>;

/// Covers `count` rows with calls of `patch(height, row)`, whose height is a constant.
template <int kHeight, class Patch>
void by_patches(std::int64_t count, const Patch& patch, std::int64_t row = 0) {
  for (; row + kHeight <= count; row += kHeight) patch(Height<kHeight>(), row);
  if constexpr (kHeight > 1) by_patches<(kHeight + 1) / 2>(count, patch, row);
}

/// The sums of a block from a right operand that lies by rows: a multiple of each is added.
template <class Vectors, class T>
struct RowSums {
  using Vector = Vectors::Vector;
  static constexpr int kVectors = Vectors::kRegisters / 8;
  static constexpr std::int64_t kColumns = kVectors * Vectors::kWidth;
  static constexpr std::int64_t kDepth = 32;

  template <int kHeight>
  static void add_patch(Rows<float> to, Rows<const float> left, Rows<const T> right,
                        std::int64_t depth) {
    std::array<std::array<Vector, kVectors>, kHeight> sums{};
    for (std::int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        Vector own{};
        Vectors::load(own, right[k] + j * Vectors::kWidth);
#pragma GCC unroll 6
        for (int i = 0; i < kHeight; ++i) sums[i][j] += left[i][k] * own;
      }
    }
#pragma GCC unroll 6
    for (int i = 0; i < kHeight; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        Vector total{};
        Vectors::load(total, to[i] + j * Vectors::kWidth);
        total += sums[i][j];
        std::memcpy(to[i] + j * Vectors::kWidth, &total, sizeof total);
      }
    }
  }

  static void compute(Rows<float> to, const Block& block, Rows<const float> left,
                      Rows<const T> right, std::int64_t depth) {
    std::fill_n(to.first, block.rows * to.stride, 0.0f);
    for (std::int64_t k = 0; k < depth; k += kDepth) {
      const std::int64_t count = std::min(kDepth, depth - k);
      for (std::int64_t column = 0; column < block.columns; column += kColumns) {
        Rows<const T> own = right.from(k, column);
        std::array<T, kDepth * kColumns> edge;  // NOLINT(*-member-init): seldom used.
        if (const std::int64_t rest = block.columns - column; rest < kColumns) {
          edge.fill(T{});
          for (std::int64_t i = 0; i < count; ++i) std::copy_n(own[i], rest, &edge[i * kColumns]);
          own = {edge.data(), kColumns};
        }
        // The processor does not foresee so many short runs.
        const std::int64_t ahead = std::min(kDepth, depth - k - kDepth);
        std::int64_t fetched = 0;
        by_patches<6>(block.rows, [&]<int kHeight>(Height<kHeight>, std::int64_t row) {
          for (; fetched * block.rows < ahead * (row + kHeight); ++fetched) {
            prefetch(right[k + kDepth + fetched] + column, kColumns);
          }
          add_patch<kHeight>(to.from(row, column), left.from(row, k), own, count);
        });
      }
    }
  }
};

/// Likewise from one that lies by columns: each sum is a dot product.
template <class Vectors, class T>
struct DotProducts {
  using Vector = Vectors::Vector;
  static constexpr int kWidth = Vectors::kWidth;
  static constexpr int kColumns = Vectors::kRegisters / 8;
  using Columns = std::array<const T*, kColumns>;
  template <int kHeight>
  using Sums = std::array<std::array<Vector, kColumns>, kHeight>;

  template <int kHeight>
  static void add_terms(Sums<kHeight>& sums, Rows<const float> left, const Columns& right,
                        std::int64_t k) {
    std::array<Vector, kColumns> own{};
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) Vectors::load(own[j], right[j] + k);
#pragma GCC unroll 6
    for (int i = 0; i < kHeight; ++i) {
      Vector factor{};
      Vectors::load(factor, left[i] + k);
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) sums[i][j] += factor * own[j];
    }
  }

  static float sum_of(const Vector& vector) {
    std::array<PlainVectors::Vector, kWidth / 4> quarters{};
    std::memcpy(quarters.data(), &vector, sizeof vector);
    for (int i = 1; i < kWidth / 4; ++i) quarters[0] += quarters[i];
    return (quarters[0][0] + quarters[0][2]) + (quarters[0][1] + quarters[0][3]);
  }

  static void compute(Rows<float> to, const Block& block, Rows<const float> left,
                      Rows<const T> right, std::int64_t depth) {
    const std::int64_t whole = depth / kWidth * kWidth;
    for (std::int64_t column = 0; column < block.columns; column += kColumns) {
      Columns own{};
      Columns edges{};
      std::array<std::array<T, kWidth>, kColumns> padded{};
      for (int j = 0; j < kColumns; ++j) {
        own[j] = right[std::min(column + j, block.columns - 1)];
        std::copy(own[j] + whole, own[j] + depth, padded[j].begin());
        edges[j] = padded[j].data();
      }
      std::int64_t turn = 0;
      by_patches<kColumns + 2>(block.rows, [&]<int kHeight>(Height<kHeight>, std::int64_t row) {
        Sums<kHeight> sums{};
        // Each of the first patches fetches one of the next columns, while it computes.
        const T* const next = right[column + kColumns + turn++ % kColumns];
        for (std::int64_t k = 0; k < whole; k += kWidth) {
          prefetch(next + k, 1);
          add_terms<kHeight>(sums, left.from(row, 0), own, k);
        }
        if (whole < depth) add_terms<kHeight>(sums, left.from(row, whole), edges, 0);
#pragma GCC unroll 6
        for (int i = 0; i < kHeight; ++i) {
#pragma GCC unroll 4
          for (int j = 0; j < kColumns; ++j) to[row + i][column + j] = sum_of(sums[i][j]);
        }
      });
    }
  }
};

template <class T>
void widen_left(const Problem& p, const Launch& launch) {
  const auto widen = [&](std::int64_t begin, std::int64_t end) noexcept {
    const std::int64_t step = p.a.by_columns ? p.a.leading : 1;
    for (std::int64_t row = begin; row < end; ++row) {
      const T* const from = static_cast<const T*>(launch.inputs[p.flipped ? 1 : 0]) +
                            row / p.m * p.a.batch_stride +
                            row % p.m * (p.a.by_columns ? 1 : p.a.leading);
      float* const to = static_cast<float*>(launch.workspace) + row * p.left_stride;
      with_strides(step == 1, [=, depth = p.k](auto dense) {
        for (std::int64_t k = 0; k < depth; ++k) to[k] = to_float(from[dense ? k : k * step]);
      });
      std::fill(to + p.k, to + p.left_stride, 0.0f);
    }
  };
  parallel_for(p.batch * p.m, p.k, widen);
}

// Adds the bias and rounds.
template <class T, class Result>
void store_as(const Problem& p, const Launch& launch, const Block& block, float* sums) {
  const T* const bias = p.bias ? static_cast<const T*>(launch.inputs[2]) : nullptr;
  with_strides(!p.flipped, [&, block](auto dense) {
    const std::int64_t down = dense ? p.n : 1;
    const std::int64_t across = dense ? 1 : p.m;
    for (std::int64_t row = block.row; row < block.row + block.rows; ++row) {
      float* const own = sums + (row - block.row) * p.block_columns;
      for (std::int64_t i = 0; bias != nullptr && i < block.columns; ++i) {
        own[i] += to_float(bias[dense ? block.column + i : row]);
      }
      Result* const to = static_cast<Result*>(launch.outputs[0]) + block.matrix * p.m * p.n +
                         row * down + block.column * across;
      for (std::int64_t i = 0; i < block.columns; ++i) to[i * across] = from_float<Result>(own[i]);
    }
  });
}

template <class T>
void store(const Problem& p, const Launch& launch, const Block& block, float* sums) {
  (p.result_dtype == p.dtype ? store_as<T, T> : store_as<T, float>)(p, launch, block, sums);
}

template <class Vectors, class T>
void run_task(const Problem& p, const Launch& launch, std::int64_t task) {
  const Block block = p.block(task % p.blocks());
  const std::int64_t first = task / p.blocks() * p.part_depth;
  const std::int64_t depth = std::min(p.part_depth, p.k - first);
  auto* const workspace = static_cast<float*>(launch.workspace);
  alignas(64) std::array<float, kBlockRows * kBlockColumns> stack;  // NOLINT(*-member-init)
  const Rows<float> sums{
      p.parts() == 1 ? stack.data() : workspace + p.left_floats() + task * p.block_floats(),
      p.block_columns};
  const auto left =
      Rows<const float>{workspace, p.left_stride}.from(block.matrix * p.m + block.row, first);
  const Rows<const T> right{
      static_cast<const T*>(launch.inputs[p.flipped ? 0 : 1]) + block.matrix * p.b.batch_stride,
      p.b.leading};
  if (p.b.by_columns) {
    Vectors::run([=] {
      DotProducts<Vectors, T>::compute(sums, block, left, right.from(block.column, first), depth);
    });
  } else {
    Vectors::run([=] {
      RowSums<Vectors, T>::compute(sums, block, left, right.from(first, block.column), depth);
    });
  }
  if (p.parts() == 1) store<T>(p, launch, block, sums.first);
}

// Each row of each block adds up its parts, into the first.
template <class T>
void add_parts(const Problem& p, const Launch& launch) {
  const std::int64_t rows = std::min(p.m, kBlockRows);
  const auto add = [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t index = begin; index < end; ++index) {
      Block block = p.block(index / rows);
      if (index % rows >= block.rows) continue;
      block.row += index % rows;
      block.rows = 1;
      const Rows<float> parts{
          static_cast<float*>(launch.workspace) + p.left_floats() + index * p.block_columns,
          p.blocks() * p.block_floats()};
      with_wide_vectors([parts, count = p.parts(), columns = block.columns] {
        for (std::int64_t part = 1; part < count; ++part) {
          for (std::int64_t i = 0; i < columns; ++i) parts[0][i] += parts[part][i];
        }
      });
      store<T>(p, launch, block, parts.first);
    }
  };
  parallel_for(p.blocks() * rows, p.parts() * p.block_columns, add);
}

template <class Vectors, class T>
void multiply(const Problem& p, const Launch& launch) {
  widen_left<T>(p, launch);
  parallel_for(p.blocks() * p.parts(), p.block_floats() * p.part_depth / 4,
               [&](std::int64_t begin, std::int64_t end) noexcept {
                 for (std::int64_t task = begin; task < end; ++task) {
                   run_task<Vectors, T>(p, launch, task);
                 }
               });
  if (p.parts() > 1) add_parts<T>(p, launch);
}

}  // namespace

std::optional<Kernel> skinny_matmul(const MatmulProblem& product, std::int64_t longest) {
  const Problem p(product);
  // Shorter runs would leave much of each vector empty, or be summed across it too often.
  const bool has_long_runs = p.b.by_columns ? p.k >= 128 : p.n >= 64;
  if (!has_long_runs || std::min(p.m, p.k) > longest) return std::nullopt;
  const auto run = with_floating_type(p.dtype, []<class T>(T) {
    return with_widest_vectors([]<class Vectors>(Vectors) { return &multiply<Vectors, T>; });
  });
  return Kernel{.launch = [p, run](const Launch& launch) { run(p, launch); },
                .workspace_bytes = p.workspace_bytes()};
}

}  // namespace reprise::ops
