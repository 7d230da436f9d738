// Attention by blocks, which keeps no more scores than those of two blocks. Each sum has one order,
// whatever the number of threads and whichever of them takes a task.

#include <array>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <span>
#include <vector>

#include "ops/attention/cpu_blocks.h"
#include "ops/codegen/scalar.h"
#include "ops/kernel/parallel.h"

namespace reprise::ops {
namespace blocks {
namespace {

/// e^x of an `x` that is at most zero. The least are dropped, since subnormal numbers are slow.
float weight_of(float x) {
  constexpr float kLeast = -70;
  const float weight = scalar::exp(x < kLeast ? kLeast : x);
  return x < kLeast ? 0 : weight;
}

/// A task is one block of queries. Its softmax runs along the keys, and shrinks what it has summed
/// whenever it meets a larger score.
class Forward {
 public:
  Forward(const Problem& problem, Scratch& scratch)
      : problem_(&problem),
        scorer_(problem, scratch),
        result_(scratch.take(problem.value_width, kSize)),
        normalizers_(scratch.take(2, kSize)) {}

  void run(const Launch& launch, std::int64_t task) {
    const Problem& p = *problem_;
    const std::int64_t group = task / p.query_blocks;
    const Block queries = p.query_block(group, task % p.query_blocks);
    scorer_.take_queries(launch, queries);
    result_.columns = normalizers_.columns = queries.count;
    fill(result_, 0);
    fill(normalizers_, 0);
    // Finite, so that a hidden score less the largest is never NaN.
    fill(normalizers_.with_rows(1), std::numeric_limits<float>::lowest());
    for (std::int64_t index = 0; index < p.key_blocks_seen_by(queries); ++index) {
      if (scorer_.take_keys(launch, p.key_block(group, index))) add_keys();
    }
    update(result_, [sums = normalizers_.row(1)](float& x, std::int64_t q) { x /= sums[q]; });
    Heads(launch.outputs[0], p.signature.outputs[0]).write(queries, result_.transposed());
    Heads(launch.outputs[1], p.signature.outputs[1]).write(queries, normalizers_.transposed());
  }

 private:
  void add_keys() const {
    const Panel& scores = scorer_.scores();
    float* const largest = normalizers_.row(0);
    std::array<float, kSize> shrink{};
    std::array<float, kSize> added{};
    std::copy_n(largest, kSize, shrink.begin());
    update(scores, [=](float x, std::int64_t q) { largest[q] = x > largest[q] ? x : largest[q]; });
    update(scores, [&added, largest](float& x, std::int64_t q) {
      x = weight_of(x - largest[q]);
      added[q] += x;
    });
    update(normalizers_.with_rows(1, 1), [&, largest](float& sum, std::int64_t q) {
      shrink[q] = weight_of(shrink[q] - largest[q]);
      sum = sum * shrink[q] + added[q];
    });
    update(result_, [&](float& x, std::int64_t q) { x *= shrink[q]; });
    add_product(result_, scorer_.values().transposed(), scores);
  }

  const Problem* problem_;
  Scorer scorer_;
  Panel result_;       // Transposed.
  Panel normalizers_;  // The largest score of each query, and below it the sum of its weights.
};

/// How the gradient is cut into tasks. A whole group makes each score once, for all three
/// gradients. Where groups are too few for the threads, the queries' gradient is cut by queries and
/// the others by keys. That takes seven products in place of five, and gives the same bits.
struct Cut {
  bool whole_groups = false;
  std::int64_t span = 0;  ///< The blocks of keys whose gradients one task sums.
  std::int64_t key_tasks = 0;
  std::int64_t query_tasks = 0;

  [[nodiscard]] static Cut of(const Problem& p, std::int64_t threads) {
    // Eight for those seven, since the second way also reads the queries again.
    if (5 * divide_up(p.groups, threads) * threads <= 8 * p.groups) {
      return {.whole_groups = true, .span = p.key_blocks, .key_tasks = p.groups};
    }
    constexpr std::int64_t kTasksPerThread = 4;
    const std::int64_t span =
        divide_up(p.key_blocks, divide_up(kTasksPerThread * threads, p.groups));
    return {.span = span,
            .key_tasks = p.groups * divide_up(p.key_blocks, span),
            .query_tasks = p.groups * p.query_blocks};
  }
};

class Gradient {
 public:
  Gradient(const Problem& problem, Scratch& scratch, const Cut& cut)
      : problem_(&problem),
        cut_(cut),
        scorer_(problem, scratch),
        normalizers_(scratch.take(2, kSize)),
        mean_slopes_(scratch.take(1, kSize)),
        slopes_(scratch.take(kSize, kSize)),
        queries_(scratch.take(kSize, problem.width)),
        result_(scratch.take(kSize, problem.value_width)),
        given_(scratch.take(kSize, problem.value_width)),
        given_transposed_(scratch.take(problem.value_width, kSize)),
        query_gradient_(scratch.take(problem.width, kSize)),
        key_gradient_(scratch.take(cut.span * kSize, problem.width)),
        value_gradient_(scratch.take(cut.span * kSize, problem.value_width)) {}

  void run(const Launch& launch, std::int64_t task) {
    const Problem& p = *problem_;
    if (task < cut_.key_tasks) {
      const std::int64_t begin = task / p.groups * cut_.span;
      run_keys(launch, {.group = task % p.groups,
                        .begin = begin,
                        .end = std::min(p.key_blocks, begin + cut_.span),
                        .for_queries = cut_.whole_groups,
                        .for_keys = true});
      return;
    }
    const auto [group, index] = std::div(task - cut_.key_tasks, p.query_blocks);
    run_queries(launch, p.query_block(group, index),
                {.group = group, .end = p.key_blocks, .for_queries = true});
  }

 private:
  /// Some blocks of the keys of one group, and the gradients to make from them.
  struct Span {
    std::int64_t group = 0;
    std::int64_t begin = 0;
    std::int64_t end = 0;
    bool for_queries = false;
    bool for_keys = false;

    [[nodiscard]] Panel part(const Panel& gradient, const Block& keys) const {
      return gradient.with_rows(keys.count, keys.first - begin * kSize);
    }
  };

  [[nodiscard]] Heads output(const Launch& launch, std::size_t index) const {
    return {launch.outputs[index], problem_->signature.outputs[index]};
  }

  void run_keys(const Launch& launch, const Span& span) {
    fill(key_gradient_, 0);
    fill(value_gradient_, 0);
    for (std::int64_t index = 0; index < problem_->query_blocks; ++index) {
      run_queries(launch, problem_->query_block(span.group, index), span);
    }
    for (std::int64_t index = span.begin; index < span.end; ++index) {
      const Block keys = problem_->key_block(span.group, index);
      output(launch, 1).write(keys, span.part(key_gradient_, keys));
      output(launch, 2).write(keys, span.part(value_gradient_, keys));
    }
  }

  void run_queries(const Launch& launch, const Block& queries, const Span& span) {
    const std::int64_t end = std::min(span.end, problem_->key_blocks_seen_by(queries));
    if (end <= span.begin) return;
    take_queries(launch, queries);
    for (std::int64_t index = span.begin; index < end; ++index) {
      const Block keys = problem_->key_block(span.group, index);
      if (!scorer_.take_keys(launch, keys)) continue;
      find_slopes();
      if (span.for_queries) add_product(query_gradient_, scorer_.keys().transposed(), slopes_);
      if (span.for_keys) {
        add_product(span.part(key_gradient_, keys), slopes_, queries_);
        add_product(span.part(value_gradient_, keys), scorer_.scores(), given_);
      }
    }
    if (span.for_queries) output(launch, 0).write(queries, query_gradient_.transposed());
  }

  void take_queries(const Launch& launch, const Block& block) {
    const std::vector<Layout>& layouts = problem_->signature.inputs;
    const auto read = [&](std::size_t index, const Panel& to) {
      Heads(launch.inputs[index], layouts[index]).read(block, to);
    };
    scorer_.take_queries(launch, block);
    slopes_.columns = query_gradient_.columns = block.count;
    read(0, queries_);
    read(layouts.size() - 3, result_);
    read(layouts.size() - 2, normalizers_.transposed());
    read(layouts.size() - 1, given_);
    read(layouts.size() - 1, given_transposed_.transposed());
    fill(query_gradient_, 0);
    for (float& sum : std::span(normalizers_.row(1), block.count)) sum = 1 / sum;
    with_wide_vectors([&] {
      for (std::int64_t q = 0; q < block.count; ++q) {
        const auto term = [a = result_.row(q), b = given_.row(q)](auto i) { return a[i] * b[i]; };
        mean_slopes_.first[q] = static_cast<float>(sum_in_lanes(given_.columns, term));
      }
    });
  }

  // Turns the scores into weights, and finds the gradient of the scores before their scale.
  void find_slopes() {
    const Panel& weights = scorer_.scores();
    slopes_.rows = weights.rows;
    set_product(slopes_, scorer_.values(), given_transposed_);
    with_wide_vectors([weights, slopes = slopes_, largest = normalizers_.row(0),
                       shares = normalizers_.row(1), means = mean_slopes_.first,
                       scale = problem_->op.scale] {
      for (std::int64_t key = 0; key < weights.rows; ++key) {
        float* const weight = weights.row(key);
        float* const slope = slopes.row(key);
#pragma omp simd
        for (std::int64_t q = 0; q < weights.columns; ++q) {
          weight[q] = weight_of(weight[q] - largest[q]) * shares[q];
          slope[q] = weight[q] * (slope[q] - means[q]) * scale;
        }
      }
    });
  }

  const Problem* problem_;
  Cut cut_;
  Scorer scorer_;
  Panel normalizers_;  // The largest score of each query, and one over the sum of its weights.
  Panel mean_slopes_;  // Of each query's weights, by those weights.
  Panel slopes_;
  Panel queries_;
  Panel result_;
  Panel given_;  // The result's gradient.
  Panel given_transposed_;
  Panel query_gradient_;  // Transposed.
  Panel key_gradient_;
  Panel value_gradient_;
};

// Each thread has a `Worker`, and takes the next task when it is free, since their lengths differ.
template <class Worker, class... Settings>
Kernel over_tasks(const Problem& problem, std::int64_t tasks, Settings... settings) {
  Scratch counter;
  (void)Worker(problem, counter, settings...);
  const std::int64_t floats = counter.taken();
  const auto workers = std::min<std::int64_t>(tasks, omp_get_max_threads());
  const std::int64_t work = problem.signature.inputs[0].element_count() / workers * problem.keys;
  const auto run = [=](const Launch& launch) {
    std::atomic<std::int64_t> next = 0;
    parallel_for(workers, work, [&](std::int64_t own, std::int64_t /*end*/) noexcept {
      float* const memory = static_cast<float*>(launch.workspace) + own * floats;
      // What pads a row reaches no result, but stray subnormal numbers there would be slow.
      std::fill_n(memory, floats, 0.0f);
      Scratch scratch(memory);
      Worker worker(problem, scratch, settings...);
      for (std::int64_t task = next++; task < tasks; task = next++) worker.run(launch, task);
    });
  };
  return {.launch = run, .workspace_bytes = workers * floats * sizeof(float)};
}

}  // namespace
}  // namespace blocks

Kernel FusedAttention::cpu(const Device& /*device*/, const Signature& signature) const {
  const blocks::Problem problem{.op = *this, .signature = signature};
  return blocks::over_tasks<blocks::Forward>(problem, problem.groups * problem.query_blocks);
}

Kernel FusedAttentionGradient::cpu(const Device& /*device*/, const Signature& signature) const {
  const blocks::Problem problem{.op = forward, .signature = signature};
  const auto cut = blocks::Cut::of(problem, omp_get_max_threads());
  return blocks::over_tasks<blocks::Gradient>(problem, cut.key_tasks + cut.query_tasks, cut);
}

}  // namespace reprise::ops
