#pragma once

// How a thread finds its part of `Runs`, without a division.

#include <cuda_runtime.h>

#include <bit>
#include <cstdint>

#include "ops/indexing/indexing.h"

namespace reprise::ops {

/// Divides numbers from 0 to below 2^63 by a multiplication (Granlund and Montgomery, 1994).
struct InvariantDivisor {
  std::int64_t value = 1;
  std::uint64_t multiplier = 1;
  int shift = 0;

  /// For a `value` of at least 1.
  static InvariantDivisor of(std::int64_t value) {
    const auto divisor = static_cast<std::uint64_t>(value);
    const auto shift = static_cast<int>(std::bit_width(divisor - 1));
    const __uint128_t excess = (std::uint64_t{1} << shift) - divisor;
    return {value, static_cast<std::uint64_t>((excess << 64U) / divisor) + 1, shift};
  }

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
    return packed;
  }

  __host__ __device__ std::int64_t pack_count() const { return count * packs.value; }

  __device__ Offsets offsets_of(std::int64_t run) const {
    Offsets at;
    const auto move = [&](int axis, std::int64_t steps) {
      at.index += steps * strides[axis].index;
      at.table += steps * strides[axis].table;
      at.value += steps * strides[axis].value;
    };
#pragma unroll 1
    for (int axis = rank - 1; axis > 0; --axis) {
      const std::int64_t outer = sizes[axis].quotient(run);
      move(axis, run - outer * sizes[axis].value);
      run = outer;
    }
    move(0, run);
    return at;
  }

  /// Starts to load the index, and does not wait for it, so that a thread can have several under way.
  __device__ Place place_of(const void* indices, std::int64_t run, std::int64_t column) const {
    const Offsets at = offsets_of(run);
    const std::int64_t index = int64_indices ? static_cast<const std::int64_t*>(indices)[at.index]
                                             : static_cast<const std::int32_t*>(indices)[at.index];
    return {index, at.table + column, at.value + column};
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

}  // namespace reprise::ops
