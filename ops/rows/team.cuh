#pragma once

// A team of threads takes each row: part of a warp for a short one, and a block for a long one. Its
// size is a power of two up to a warp, or that of the block.

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/index_map.h"
#include "ops/rows/normalizer.h"
#include "ops/rows/rows.h"

namespace reprise::ops::teams {

inline constexpr int kWarp = 32;
inline constexpr int kThreads = 256;
inline constexpr int kMaxThreads = 1024;
inline constexpr unsigned kWholeWarp = 0xffffffffU;

/// The size of the team for a row of so many loads.
inline int team_for(std::int64_t packs) {
  constexpr std::int64_t kWarpPacks = 256;
  if (packs > kWarpPacks) return kThreads;
  const auto lanes = std::min<std::int64_t>(divide_up(packs, 2), kWarp);
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes)));
}

/// How a launch covers its rows.
struct Grid {
  int team = 1;
  int threads = kThreads;
  unsigned blocks = 1;

  [[nodiscard]] static Grid of(std::int64_t rows, int team) {
    const int threads = std::max(team, kThreads);
    const auto blocks = std::clamp<std::int64_t>(divide_up(rows, threads / team), 1, 1 << 16);
    return {.team = team, .threads = threads, .blocks = static_cast<unsigned>(blocks)};
  }

  /// For rows of `packs` loads each.
  [[nodiscard]] static Grid of(const RowLayout& rows, std::int64_t packs) {
    // So many interleaved rows fill the GPU with one thread for each.
    constexpr std::int64_t kManyRows = 8192;
    // Longer rows get the largest block, so that those in progress fit in the cache.
    constexpr std::int64_t kLongRowPacks = 2048;
    if (rows.interleaved() && rows.starts.count >= kManyRows) return of(rows.starts.count, 1);
    return of(rows.starts.count, packs > kLongRowPacks ? kMaxThreads : team_for(packs));
  }
};

__device__ inline int lane_in(int team) {
  return static_cast<int>(threadIdx.x) & (team - 1);
}

/// Calls `visit(row)`. Every thread of a block makes the same number of calls, so that it can join
/// the merges, and `row` may be past the last.
template <class Visit>
__device__ void for_each_row(std::int64_t rows, int team, const Visit& visit) {
  const std::int64_t teams = blockDim.x / team;
  for (std::int64_t first = blockIdx.x * teams; first < rows; first += gridDim.x * teams) {
    visit(first + threadIdx.x / team);
  }
}

/// Merges the states of each team, and gives all its threads the result. The whole block calls it.
template <class State, class Merge>
__device__ State merge_team(State state, int team, const State& nothing, const Merge& merge) {
  constexpr int kWords = sizeof(State) / sizeof(int);
  const auto merge_lanes = [&](int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      int words[kWords];
      std::memcpy(words, &state, sizeof state);
      for (int& word : words) word = __shfl_xor_sync(kWholeWarp, word, distance);
      State other;
      std::memcpy(static_cast<void*>(&other), words, sizeof other);
      state = merge(state, other);
    }
  };
  merge_lanes(team < kWarp ? team : kWarp);
  if (team <= kWarp) return state;

  __shared__ int of_warp[kMaxThreads / kWarp][kWords];
  const int lane = lane_in(kWarp);
  if (lane == 0) std::memcpy(of_warp[threadIdx.x / kWarp], &state, sizeof state);
  __syncthreads();
  state = nothing;
  if (lane < team / kWarp) std::memcpy(static_cast<void*>(&state), of_warp[lane], sizeof state);
  __syncthreads();
  merge_lanes(kWarp);
  return state;
}

__device__ inline float sum_team(float own, int team) {
  return merge_team(own, team, 0.0f, [](float a, float b) { return a + b; });
}

/// What to subtract before an exponential. While all logits are -inf, that would give NaN.
__device__ inline float shift_for(float largest) {
  return largest == -std::numeric_limits<float>::infinity() ? 0.0f : largest;
}

/// A normalizer takes one pass: the sum so far is scaled down whenever a larger logit turns up.
template <class T, int kWidth>
__device__ void take_logits(Normalizer& own, const Pack<T, kWidth>& pack) {
  float largest = own.largest;
  for (const T logit : pack.lane) largest = fmaxf(largest, to_float(logit));
  const float shift = shift_for(largest);
  own = {largest, own.sum * __expf(own.largest - shift)};
  for (const T logit : pack.lane) own.sum += __expf(to_float(logit) - shift);
}

__device__ inline Normalizer merge_normalizers(const Normalizer& own, int team) {
  return merge_team(own, team, Normalizer{}, [](const Normalizer& a, const Normalizer& b) {
    const float largest = fmaxf(a.largest, b.largest);
    const float shift = shift_for(largest);
    return Normalizer{largest,
                      a.sum * __expf(a.largest - shift) + b.sum * __expf(b.largest - shift)};
  });
}

}  // namespace reprise::ops::teams
