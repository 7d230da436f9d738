// A team moves along its row in steps. In each, every thread adds a few neighbouring elements, and
// a scan over the team gives it the sum of all before them.

#include "ops/reduce/fold.h"
#include "ops/rows/rows.h"
#include "ops/rows/team.cuh"

namespace reprise::ops {
namespace {

using teams::kWarp;

constexpr int kItems = 4;

template <class State>
struct Scanned {
  State before;  ///< The sum of the earlier threads of the team.
  State total;
};

// The whole block calls it.
template <class Fold>
__device__ Scanned<typename Fold::State> scan_team(typename Fold::State own, int team) {
  using State = typename Fold::State;
  const int width = min(team, kWarp);
  const int lane = teams::lane_in(width);
  for (int distance = 1; distance < width; distance *= 2) {
    const State earlier = __shfl_up_sync(teams::kWholeWarp, own, distance, width);
    if (lane >= distance) own = Fold::merge(earlier, own);
  }
  const State previous = __shfl_up_sync(teams::kWholeWarp, own, 1, width);
  const Scanned<State> in_warp{lane == 0 ? Fold::nothing() : previous,
                               __shfl_sync(teams::kWholeWarp, own, width - 1, width)};
  if (team <= kWarp) return in_warp;

  __shared__ State of_warp[teams::kMaxThreads / kWarp];
  const int warp = static_cast<int>(threadIdx.x) / kWarp;
  if (lane == 0) of_warp[warp] = in_warp.total;
  __syncthreads();
  Scanned<State> result{Fold::nothing(), Fold::nothing()};
  for (int other = 0; other < team / kWarp; ++other) {
    if (other == warp) result.before = Fold::merge(result.total, in_warp.before);
    result.total = Fold::merge(result.total, of_warp[other]);
  }
  __syncthreads();
  return result;
}

struct Job {
  RowLayout input;
  RowLayout output;
  bool from_the_end = false;
  teams::Grid grid;
};

// Float64, since in a long row each step adds little to much.
template <class T>
__global__ void __launch_bounds__(teams::kMaxThreads)
    accumulate_rows(const __grid_constant__ Job job, const T* input, Destination output) {
  using Fold = SumOf<double, T>;
  using State = typename Fold::State;
  const int team = job.grid.team;
  const std::int64_t length = job.input.length;
  const auto place = [&](std::int64_t step) { return job.from_the_end ? length - 1 - step : step; };
  teams::for_each_row(job.input.starts.count, team, [&](std::int64_t row) {
    const bool exists = row < job.input.starts.count;
    const std::int64_t end = exists ? length : 0;
    const std::int64_t from = exists ? job.input.starts.offset(row) : 0;
    const std::int64_t to = exists ? job.output.starts.offset(row) : 0;
    State carried = Fold::nothing();
    for (std::int64_t base = 0; base < length; base += team * kItems) {
      const std::int64_t first = base + teams::lane_in(team) * kItems;
      T items[kItems] = {};
      for (int i = 0; i < kItems; ++i) {
        if (first + i < end) items[i] = input[from + place(first + i) * job.input.stride];
      }
      State own = Fold::nothing();
      for (const T item : items) own = Fold::merge(own, to_number(item));
      const Scanned<State> scanned = scan_team<Fold>(own, team);
      State total = Fold::merge(carried, scanned.before);
      for (int i = 0; i < kItems; ++i) {
        total = Fold::merge(total, to_number(items[i]));
        if (first + i < end) {
          output.store(to + place(first + i) * job.output.stride, Fold{}.result(total));
        }
      }
      carried = Fold::merge(carried, scanned.total);
    }
  });
}

}  // namespace

Kernel CumulativeSum::cuda(const Device& /*device*/, const Signature& signature) const {
  const RowLayout rows = RowLayout::of(signature.inputs[0], axis);
  const Job job{.input = rows,
                .output = RowLayout::of(signature.outputs[0], axis),
                .from_the_end = from_the_end,
                .grid = teams::Grid::of(rows, divide_up(rows.length, kItems))};
  return with_floating_or_int64(signature.inputs[0].dtype, [&]<class T>(T) {
    return Kernel{.launch = [job, dtype = signature.outputs[0].dtype](const Launch& launch) {
      enqueue(launch, accumulate_rows<T>, job.grid.blocks, job.grid.threads, job,
              static_cast<const T*>(launch.inputs[0]), Destination{launch.outputs[0], dtype});
    }};
  });
}

}  // namespace reprise::ops
