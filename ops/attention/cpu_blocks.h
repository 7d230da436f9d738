#pragma once

// What both directions of the CPU's attention do to one block of queries and one of keys.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "ops/attention/cpu_panel.h"
#include "ops/attention/fused.h"
#include "ops/kernel/wide_vectors.h"

namespace reprise::ops::blocks {

/// Positions in a block. At usual widths, the operands of a product then fit the first cache.
inline constexpr std::int64_t kSize = 64;

/// At most `kSize` neighbouring positions of one head.
struct Block {
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;

  [[nodiscard]] std::int64_t end() const { return first + count; }
};

/// A group is a key head of one sequence, with the heads that share it. Groups share no work.
struct Problem {
  FusedAttention op;
  Signature signature;
  std::int64_t heads = signature.inputs[0].shape[1];
  std::int64_t queries = signature.inputs[0].shape[2];
  std::int64_t width = signature.inputs[0].shape[3];
  std::int64_t key_heads = signature.inputs[1].shape[1];
  std::int64_t keys = signature.inputs[1].shape[2];
  std::int64_t value_width = signature.inputs[2].shape[3];
  std::int64_t groups = signature.inputs[0].shape[0] * key_heads;
  /// Of one group.
  std::int64_t query_blocks = heads / key_heads * divide_up(queries, kSize);
  std::int64_t key_blocks = divide_up(keys, kSize);

  /// Last to first, so that under a causal mask the shortest tasks are left for the end.
  [[nodiscard]] Block query_block(std::int64_t group, std::int64_t index) const {
    const std::int64_t sharing = heads / key_heads;
    const std::int64_t first = (query_blocks - 1 - index) / sharing * kSize;
    return {group / key_heads, group % key_heads * sharing + index % sharing, first,
            std::min(kSize, queries - first)};
  }

  [[nodiscard]] Block key_block(std::int64_t group, std::int64_t index) const {
    const std::int64_t first = index * kSize;
    return {group / key_heads, group % key_heads, first, std::min(kSize, keys - first)};
  }

  [[nodiscard]] std::int64_t key_blocks_seen_by(const Block& block) const {
    return op.causal ? std::min(key_blocks, divide_up(block.end(), kSize)) : key_blocks;
  }
};

/// An operand [batch, heads, positions, width] of any floating dtype and strides.
class Heads {
 public:
  Heads(void* data, const Layout& layout) : data_(data), layout_(layout) {}

  /// Gives `to` a row for each position, of the elements from `start` on.
  void read(const Block& block, const Panel& to, std::int64_t start = 0) const {
    for_each(block, to, start, [](auto& element, float& own) { own = to_float(element); });
  }

  void write(const Block& block, const Panel& from) const {
    for_each(block, from, 0, []<class T>(T& element, float own) { element = from_float<T>(own); });
  }

 private:
  static constexpr std::int64_t kRowsAhead = 6;

  template <class Visit>
  void for_each(const Block& block, const Panel& panel, std::int64_t start, Visit visit) const {
    const Strides& strides = layout_.strides;
    const std::int64_t offset = block.batch * strides[0] + block.head * strides[1] +
                                block.first * strides[2] + start * strides[3];
    with_floating_type(layout_.dtype, [&]<class T>(T) {
      T* const first = static_cast<T*>(data_) + offset;
      const auto copy = [=, rows = block.count, down = strides[2],
                         across = strides[3]](auto dense) {
        for (std::int64_t i = 0; i < rows; ++i) {
          // The rows of a head lie too far apart for the processor to fetch them ahead by itself.
          for (std::int64_t j = 0; j < panel.columns && i + kRowsAhead < rows; j += kLanes) {
            __builtin_prefetch(first + (i + kRowsAhead) * down + j * across);
          }
#pragma omp simd
          for (std::int64_t j = 0; j < panel.columns; ++j) {
            visit(first[i * down + (dense ? j : j * across)],
                  panel.row(i)[dense ? j : j * panel.column_stride]);
          }
        }
      };
      with_strides(strides[3] == 1 && panel.column_stride == 1, copy);
    });
  }

  void* data_;
  Layout layout_;
};

/// Divides one thread's part of the workspace into panels. Without memory it only counts.
class Scratch {
 public:
  explicit Scratch(float* memory = nullptr) : memory_(memory) {}

  [[nodiscard]] Panel take(std::int64_t rows, std::int64_t columns) {
    float* const first = memory_ == nullptr ? nullptr : memory_ + taken_;
    taken_ += rows * padded(columns);
    return {first, rows, columns, padded(columns)};
  }

  [[nodiscard]] std::int64_t taken() const { return taken_; }

 private:
  float* memory_;
  std::int64_t taken_ = 0;
};

/// Calls `visit(element, column)` for the rows of `panel` in their order, and what pads them.
template <class Visit>
void update(const Panel& panel, Visit visit) {
  with_wide_vectors([=] {
    for (std::int64_t i = 0; i < panel.rows; ++i) {
#pragma omp simd
      for (std::int64_t j = 0; j < padded(panel.columns); ++j) visit(panel.row(i)[j], j);
    }
  });
}

inline void fill(const Panel& panel, float value) {
  std::fill_n(panel.first, panel.rows * panel.row_stride, value);
}

/// Makes the scores of two blocks, with a row for each key and a column for each query. A query
/// thus keeps to one lane of the vectors, and its softmax needs no sum across them.
class Scorer {
 public:
  Scorer(const Problem& problem, Scratch& scratch)
      : problem_(&problem),
        queries_(scratch.take(problem.width, kSize)),
        keys_(scratch.take(kSize, problem.width)),
        values_(scratch.take(kSize, problem.value_width)),
        scores_(scratch.take(kSize, kSize)) {}

  void take_queries(const Launch& launch, const Block& block) {
    query_block_ = block;
    queries_.columns = scores_.columns = block.count;
    if (block.count < kSize) fill(queries_, 0);
    input(launch, 0).read(block, queries_.transposed());
    update(queries_, [scale = problem_->op.scale](float& x, std::int64_t) { x *= scale; });
  }

  /// False if the bias hides them all from these queries. Nothing is computed then.
  [[nodiscard]] bool take_keys(const Launch& launch, const Block& block) {
    keys_.rows = values_.rows = scores_.rows = block.count;
    if (problem_->op.bias && !take_bias(launch, block)) return false;
    input(launch, 1).read(block, keys_);
    input(launch, 2).read(block, values_);
    (problem_->op.bias ? add_product : set_product)(scores_, keys_, queries_);
    if (problem_->op.causal && block.first == query_block_.first) {
      for (std::int64_t key = 0; key < block.count; ++key) {
        std::fill_n(scores_.row(key), key, kHidden);
      }
    }
    return true;
  }

  [[nodiscard]] const Panel& keys() const { return keys_; }
  [[nodiscard]] const Panel& values() const { return values_; }
  [[nodiscard]] const Panel& scores() const { return scores_; }

 private:
  static constexpr float kHidden = -std::numeric_limits<float>::infinity();

  [[nodiscard]] Heads input(const Launch& launch, std::size_t index) const {
    return {launch.inputs[index], problem_->signature.inputs[index]};
  }

  [[nodiscard]] bool take_bias(const Launch& launch, const Block& block) const {
    fill(scores_, 0);
    input(launch, 3).read(query_block_, scores_.transposed(), block.first);
    for (std::int64_t key = 0; key < block.count; ++key) {
      const float* const row = scores_.row(key);
      if (std::count(row, row + scores_.columns, kHidden) < scores_.columns) return true;
    }
    return false;
  }

  const Problem* problem_;
  Block query_block_;
  Panel queries_;  // Scaled and transposed.
  Panel keys_;
  Panel values_;
  Panel scores_;
};

}  // namespace reprise::ops::blocks
