// A task adds one part of the terms of a few neighbouring sums, in float64. The shapes alone decide
// the tasks, so the result does not depend on the threads.

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/kernel/parallel.h"
#include "ops/reduce/reduce.h"

namespace reprise::ops {
namespace {

constexpr std::int64_t kColumnsPerTask = 128;
/// Sums are cut into parts until there are about this many tasks.
constexpr std::int64_t kEnoughTasks = 128;

template <class T>
double sum_of_run(const T* first, std::int64_t count, std::int64_t stride) {
  // Separate sums let the additions overlap without leaving their order to the compiler.
  constexpr int kLanes = 8;
  std::array<double, kLanes> lanes{};
  std::int64_t i = 0;
  for (; stride == 1 && i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += to_float(first[i + lane]);
  }
  for (; i < count; ++i) lanes[0] += to_float(first[i * stride]);
  return std::accumulate(lanes.begin(), lanes.end(), 0.0);
}

template <class T>
class Summation {
 public:
  Summation(const Reduce::Walks& walks, double divisor)
      : sums_(walks.sums),
        terms_(walks.terms),
        divisor_(divisor),
        width_(walks.by_columns() ? std::min(kColumnsPerTask, sums_.inner_size()) : 1),
        groups_per_run_(divide_up(sums_.inner_size(), width_)),
        groups_(sums_.count / sums_.inner_size() * groups_per_run_),
        parts_(std::max<std::int64_t>(
            std::min(kEnoughTasks / groups_, terms_.count * width_ / kParallelWork), 1)),
        part_size_(divide_up(terms_.count, parts_)) {}

  [[nodiscard]] std::size_t workspace_bytes() const {
    return parts_ == 1 ? 0 : parts_ * sums_.count * sizeof(double);
  }

  void operator()(const Launch& launch) const {
    parallel_for(groups_ * parts_, part_size_ * width_,
                 [&](std::int64_t begin, std::int64_t end) noexcept {
                   for (std::int64_t task = begin; task < end; ++task) run(launch, task);
                 });
    if (parts_ == 1) return;
    for (std::int64_t sum = 0; sum < sums_.count; ++sum) {
      const double* const parts = static_cast<const double*>(launch.workspace) + sum * parts_;
      finish(launch, sum, std::accumulate(parts, parts + parts_, 0.0));
    }
  }

 private:
  void run(const Launch& launch, std::int64_t task) const {
    const std::int64_t group = task % groups_;
    const std::int64_t part = task / groups_;
    const std::int64_t column = group % groups_per_run_ * width_;
    const std::int64_t first = group / groups_per_run_ * sums_.inner_size() + column;
    const std::int64_t count = std::min(width_, sums_.inner_size() - column);
    const T* const input = static_cast<const T*>(launch.inputs[0]) + sums_.offset(first);
    const std::int64_t begin = part * part_size_;
    const std::int64_t end = std::min(terms_.count, begin + part_size_);

    const auto deliver = [&](std::int64_t sum, double total) {
      if (parts_ == 1) {
        finish(launch, sum, total);
      } else {
        static_cast<double*>(launch.workspace)[sum * parts_ + part] = total;
      }
    };
    if (count == 1) {
      deliver(first, add_row(input, begin, end));
      return;
    }
    const auto totals = add_columns(input, count, begin, end);
    for (std::int64_t i = 0; i < count; ++i) deliver(first + i, totals[i]);
  }

  double add_row(const T* input, std::int64_t begin, std::int64_t end) const {
    double total = 0;
    while (begin < end) {
      const std::int64_t length =
          std::min(end - begin, terms_.inner_size() - begin % terms_.inner_size());
      total += sum_of_run(input + terms_.offset(begin), length, terms_.inner_stride());
      begin += length;
    }
    return total;
  }

  std::array<double, kColumnsPerTask> add_columns(const T* input, std::int64_t count,
                                                  std::int64_t begin, std::int64_t end) const {
    std::array<double, kColumnsPerTask> totals{};
    const std::int64_t stride = sums_.inner_stride();
    for (std::int64_t term = begin; term < end; ++term) {
      const T* const row = input + terms_.offset(term);
      for (std::int64_t i = 0; i < count; ++i) totals[i] += to_float(row[i * stride]);
    }
    return totals;
  }

  void finish(const Launch& launch, std::int64_t sum, double total) const {
    static_cast<T*>(launch.outputs[0])[sum] = from_float<T>(static_cast<float>(total / divisor_));
  }

  Walk sums_;
  Walk terms_;
  double divisor_;
  std::int64_t width_;  ///< The most sums of one task.
  std::int64_t groups_per_run_;
  std::int64_t groups_;
  std::int64_t parts_;
  std::int64_t part_size_;
};

}  // namespace

Kernel Reduce::cpu(const Device& /*device*/, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    const Summation<T> summation(walks(signature.inputs[0]), divisor);
    return Kernel{.launch = summation, .workspace_bytes = summation.workspace_bytes()};
  });
}

}  // namespace reprise::ops
