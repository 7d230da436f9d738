// A task folds one part of the terms of a few neighbouring sums, adding in float64. The shapes
// alone decide the tasks, so the result does not depend on the threads.

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>

#include "ops/kernel/parallel.h"
#include "ops/kernel/wide_vectors.h"
#include "ops/reduce/fold.h"
#include "ops/reduce/reduce.h"

namespace reprise::ops {
namespace {

constexpr std::int64_t kColumnsPerTask = 256;
constexpr std::int64_t kRowsAhead = 4;
/// Sums are cut into parts until there are about this many tasks.
constexpr std::int64_t kEnoughTasks = 128;

template <class T, class Fold>
class Folding {
 public:
  using State = Fold::State;

  Folding(const Reduce::IndexMaps& maps, const Fold& fold, DType result_dtype)
      : sums_(maps.sums),
        terms_(maps.terms),
        fold_(fold),
        result_dtype_(result_dtype),
        width_(maps.by_columns() ? std::min(kColumnsPerTask, sums_.inner_size()) : 1),
        groups_per_run_(divide_up(sums_.inner_size(), width_)),
        groups_(sums_.count / sums_.inner_size() * groups_per_run_),
        parts_(std::max<std::int64_t>(
            std::min(kEnoughTasks / groups_, terms_.count * width_ / kParallelWork), 1)),
        part_size_(divide_up(terms_.count, parts_)) {}

  [[nodiscard]] std::size_t workspace_bytes() const {
    return parts_ == 1 ? 0 : parts_ * sums_.count * sizeof(State);
  }

  void operator()(const Launch& launch) const {
    parallel_for(groups_ * parts_, part_size_ * width_,
                 [&](std::int64_t begin, std::int64_t end) noexcept {
                   for (std::int64_t task = begin; task < end; ++task) run(launch, task);
                 });
    if (parts_ == 1) return;
    parallel_for(sums_.count, 2 * parts_, [&](std::int64_t begin, std::int64_t end) noexcept {
      for (std::int64_t sum = begin; sum < end; ++sum) {
        const State* const parts = static_cast<const State*>(launch.workspace) + sum * parts_;
        finish(launch, sum, merge_all(parts, parts_));
      }
    });
  }

 private:
  // Other folds are too rare to be compiled three times.
  template <class Body>
  static void with_vectors(const Body& body) {
    if constexpr (std::is_floating_point_v<State>) {
      with_wide_vectors(body);
    } else {
      body();
    }
  }

  void run(const Launch& launch, std::int64_t task) const {
    const std::int64_t group = task % groups_;
    const std::int64_t part = task / groups_;
    const std::int64_t column = group % groups_per_run_ * width_;
    const std::int64_t first = group / groups_per_run_ * sums_.inner_size() + column;
    const std::int64_t count = std::min(width_, sums_.inner_size() - column);
    const T* const input = static_cast<const T*>(launch.inputs[0]) + sums_.offset(first);
    const std::int64_t begin = part * part_size_;
    const std::int64_t end = std::min(terms_.count, begin + part_size_);

    const auto deliver = [&](std::int64_t sum, State total) {
      if (parts_ == 1) {
        finish(launch, sum, total);
      } else {
        static_cast<State*>(launch.workspace)[sum * parts_ + part] = total;
      }
    };
    if (count == 1) {
      with_vectors([&] { deliver(first, fold_row(input, begin, end)); });
      return;
    }
    const auto totals = fold_columns(input, count, begin, end);
    for (std::int64_t i = 0; i < count; ++i) deliver(first + i, totals[i]);
  }

  State merge_all(const State* states, std::int64_t count) const {
    return std::accumulate(states, states + count, fold_.nothing(),
                           [this](State a, State b) { return fold_.merge(a, b); });
  }

  void take(State& total, T element, std::int64_t term) const {
    total = fold_.merge(total, fold_.term(to_number(element), term));
  }

  State fold_run(const T* first, std::int64_t term, std::int64_t count) const {
    // Separate states let the additions overlap without leaving their order to the compiler.
    std::array<State, kLanes> lanes{};
    lanes.fill(fold_.nothing());
    const std::int64_t stride = terms_.inner_stride();
    std::int64_t i = 0;
    for (; stride == 1 && i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) take(lanes[lane], first[i + lane], term + i + lane);
    }
    State total = i == 0
                      ? fold_.nothing()
                      : fold_lanes(lanes, [this](State a, State b) { return fold_.merge(a, b); });
    for (; i < count; ++i) take(total, first[i * stride], term + i);
    return total;
  }

  State fold_row(const T* input, std::int64_t begin, std::int64_t end) const {
    State total = fold_.nothing();
    while (begin < end) {
      const std::int64_t length =
          std::min(end - begin, terms_.inner_size() - begin % terms_.inner_size());
      total = fold_.merge(total, fold_run(input + terms_.offset(begin), begin, length));
      begin += length;
    }
    return total;
  }

  std::array<State, kColumnsPerTask> fold_columns(const T* input, std::int64_t count,
                                                  std::int64_t begin, std::int64_t end) const {
    std::array<State, kColumnsPerTask> totals{};
    totals.fill(fold_.nothing());
    const std::int64_t stride = sums_.inner_stride();
    with_vectors([&, input, count, stride] {
      for (std::int64_t term = begin; term < end; ++term) {
        const T* const row = input + terms_.offset(term);
        if (stride != 1) {
          for (std::int64_t i = 0; i < count; ++i) take(totals[i], row[i * stride], term);
          continue;
        }
        prefetch(input + terms_.offset(std::min(term + kRowsAhead, end - 1)), count);
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) take(totals[i], row[i], term);
      }
    });
    return totals;
  }

  void finish(const Launch& launch, std::int64_t sum, State total) const {
    Destination{launch.outputs[0], result_dtype_}.store(sum, fold_.result(total));
  }

  IndexMap sums_;
  IndexMap terms_;
  Fold fold_;
  DType result_dtype_;
  std::int64_t width_;  ///< The most sums of one task.
  std::int64_t groups_per_run_;
  std::int64_t groups_;
  std::int64_t parts_;
  std::int64_t part_size_;
};

}  // namespace

Kernel Reduce::cpu(const Device& /*device*/, const Signature& signature) const {
  const Layout& input = signature.inputs[0];
  return with_fold<double>(*this, input.dtype, [&]<class T, class Fold>(T, const Fold& fold) {
    const Folding<T, Fold> folding(maps(input), fold, signature.outputs[0].dtype);
    return Kernel{.launch = folding, .workspace_bytes = folding.workspace_bytes()};
  });
}

}  // namespace reprise::ops
