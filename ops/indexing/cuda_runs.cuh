#pragma once

// How a thread finds its part of `Runs`, without a division.

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "ops/indexing/indexing.h"
#include "ops/kernel/reciprocal.h"

namespace reprise::ops {

/// Divides numbers from 0 to below 2^63 by a multiplication (Granlund and Montgomery, 1994).
struct InvariantDivisor {
  std::int64_t value = 1;
  std::uint64_t multiplier = 1;
  int shift = 0;
  Reciprocal narrow;  ///< For numbers below 2^31, if `value` is one too.

  /// For a `value` of at least 1.
  static InvariantDivisor of(std::int64_t value) {
    const auto divisor = static_cast<std::uint64_t>(value);
    const auto shift = static_cast<int>(std::bit_width(divisor - 1));
    const __uint128_t excess = (std::uint64_t{1} << shift) - divisor;
    return {value, static_cast<std::uint64_t>((excess << 64U) / divisor) + 1, shift,
            Reciprocal::of(value)};
  }

  __device__ std::uint32_t quotient(std::uint32_t number) const { return narrow.quotient(number); }

  __device__ std::int64_t quotient(std::int64_t number) const {
    const auto dividend = static_cast<std::uint64_t>(number);
    return static_cast<std::int64_t>((__umul64hi(dividend, multiplier) + dividend) >> shift);
  }
};

/// `Runs` cut into packs of neighbouring elements. Offsets in the table and among the values count
/// packs. A kernel takes it as a `__grid_constant__`, for the sake of the guard.
struct PackedRuns {
  struct Offsets {
    std::int64_t index = 0;
    std::int64_t table = 0;  ///< Were the index zero.
    std::int64_t value = 0;
  };

  /// A run, or one pack of it, and the index that it has.
  struct Place {
    std::int64_t index = 0;
    std::int64_t table = 0;  ///< Were the index zero.
    std::int64_t value = 0;
  };

  std::int64_t count = 0;
  InvariantDivisor packs;  ///< Of one run.
  int rank = 1;
  InvariantDivisor sizes[Dims::kMaxRank];
  Offsets strides[Dims::kMaxRank];
  std::int64_t axis_size = 0;
  std::int64_t axis_stride = 0;
  bool int64_indices = true;
  /// Whether the numbers of all packs, and all `Offsets`, are below 2^31. Finding a run then takes
  /// a quarter of the instructions.
  bool is_narrow = false;
  IndexGuard guard;

  /// For at least one run, and `runs.has_packs_of(pack)`.
  static PackedRuns of(const Runs& runs, std::int64_t pack) {
    PackedRuns packed;
    packed.count = runs.count();
    packed.packs = InvariantDivisor::of(runs.width / pack);
    packed.rank = runs.indices.rank;
    for (int axis = 0; axis < packed.rank; ++axis) {
      packed.sizes[axis] = InvariantDivisor::of(runs.indices.sizes[axis]);
      packed.strides[axis] = {runs.indices.strides[axis], runs.table.strides[axis] / pack,
                              runs.values.strides[axis] / pack};
    }
    packed.axis_size = runs.axis_size;
    packed.axis_stride = runs.axis_stride / pack;
    packed.int64_indices = runs.int64_indices;
    packed.guard = runs.guard;
    const std::int64_t last = runs.count() - 1;
    packed.is_narrow =
        std::max({packed.pack_count(), runs.indices.offset(last), runs.table.offset(last),
                  runs.values.offset(last)}) <= std::numeric_limits<std::int32_t>::max();
    return packed;
  }

  __host__ __device__ std::int64_t pack_count() const { return count * packs.value; }

  __device__ Offsets offsets_of(std::int64_t run) const {
    return is_narrow ? offsets_in(static_cast<std::uint32_t>(run)) : offsets_in(run);
  }

  template <class Number>
  __device__ Offsets offsets_in(Number run) const {
    Number index = 0;
    Number table = 0;
    Number value = 0;
    const auto move = [&](int axis, Number steps) {
      index += steps * static_cast<Number>(strides[axis].index);
      table += steps * static_cast<Number>(strides[axis].table);
      value += steps * static_cast<Number>(strides[axis].value);
    };
#pragma unroll 1
    for (int axis = rank - 1; axis > 0; --axis) {
      const Number outer = sizes[axis].quotient(run);
      move(axis, run - outer * static_cast<Number>(sizes[axis].value));
      run = outer;
    }
    move(0, run);
    return {index, table, value};
  }

  /// Starts to load the index, and does not wait for it, so that a thread can have several under
  /// way.
  __device__ Place place_at(const void* indices, const Offsets& at, std::int64_t column) const {
    const std::int64_t index = int64_indices ? static_cast<const std::int64_t*>(indices)[at.index]
                                             : static_cast<const std::int32_t*>(indices)[at.index];
    return {index, at.table + column, at.value + column};
  }

  __device__ Place place_of(const void* indices, std::int64_t run, std::int64_t column) const {
    return place_at(indices, offsets_of(run), column);
  }

  /// Of the pack with this row-major number.
  __device__ Place place_of(const void* indices, std::int64_t pack) const {
    const std::int64_t run = packs.value == 1 ? pack : packs.quotient(pack);
    return place_of(indices, run, pack - run * packs.value);
  }

  __device__ bool is_inside(const Place& place) const {
    return static_cast<std::uint64_t>(place.index) < static_cast<std::uint64_t>(axis_size);
  }

  /// The offset in the table, for an index in range.
  __device__ std::int64_t target(const Place& place) const {
    return place.table + place.index * axis_stride;
  }

  __device__ void report(const Place& place) const { guard.report(place.index, axis_size); }
};

/// Gives each thread `kCount` packs, so that a warp takes neighbours.
template <int kCount>
struct Turns {
  static constexpr int kWarp = 32;
  static constexpr int kOfWarp = kCount * kWarp;

  /// Of a row of single elements with indices of their own, or else zero. A warp then keeps to one
  /// row, and its threads search the axes only once.
  InvariantDivisor warps_in_row{.value = 0};
  std::int64_t threads = 0;

  Turns() = default;
  explicit Turns(const PackedRuns& runs) : threads(divide_up(runs.pack_count(), kOfWarp) * kWarp) {
    const std::int64_t length = runs.sizes[runs.rank - 1].value;
    if (runs.packs.value > 1 || length < kOfWarp / 2) return;
    warps_in_row = InvariantDivisor::of(divide_up(length, kOfWarp));
    threads = runs.count / length * warps_in_row.value * kWarp;
  }

  /// Returns how many of `places` exist. The others repeat one of those, which keeps branches from
  /// between the loads.
  __device__ int find(const PackedRuns& runs, const void* indices, std::int64_t thread,
                      PackedRuns::Place (&places)[kCount]) const {
    if (thread >= threads) return 0;
    const std::int64_t warp = thread / kWarp;
    const bool by_rows = warps_in_row.value > 0;
    const std::int64_t row = by_rows ? warps_in_row.quotient(warp) : 0;
    const std::int64_t length = by_rows ? runs.sizes[runs.rank - 1].value : runs.pack_count();
    const std::int64_t first = (warp - row * warps_in_row.value) * kOfWarp + thread % kWarp;
    if (first >= length) return 0;
    const auto count =
        static_cast<int>(min(divide_up(length - first, kWarp), std::int64_t{kCount}));
    if (by_rows) {
      const PackedRuns::Offsets& along = runs.strides[runs.rank - 1];
      PackedRuns::Offsets at = runs.offsets_of(row * length + first);
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        places[k] = runs.place_at(indices, at, 0);
        const int step = k + 1 < count ? kWarp : 0;
        at = {at.index + step * along.index, at.table + step * along.table,
              at.value + step * along.value};
      }
    } else {
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        places[k] = runs.place_of(indices, k < count ? first + k * kWarp : first);
      }
    }
    return count;
  }
};

}  // namespace reprise::ops
