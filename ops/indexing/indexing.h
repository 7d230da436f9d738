#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>
#include <vector>

#include "ops/base/op_of.h"
#include "ops/index_check/index_guard.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {

/// Where indices point in a table. A run is `width` neighbouring elements that share one index, as
/// a row of an embedding does. Two runs are either the same elements of the table or lie apart.
struct Runs {
  static constexpr std::int64_t kOutside = -1;

  IndexMap indices;
  IndexMap table;   ///< To the start of each run, were its index zero.
  IndexMap values;  ///< To the start of each run among the updates, or in what a gather writes.
  std::int64_t width = 1;
  std::int64_t axis_size = 0;
  std::int64_t axis_stride = 0;
  bool int64_indices = true;
  IndexGuard guard;

  /// `values` are strides for the shape of `indices`.
  [[nodiscard]] static Runs of(const Layout& table, int axis, const Layout& indices,
                               const Strides& values, const IndexGuard& guard);

  [[nodiscard]] std::int64_t count() const { return indices.count; }

  /// The offset of `run` in the table, or `kOutside` for an index that it has reported.
  [[nodiscard]] std::int64_t start(const void* data, std::int64_t run) const {
    const std::int64_t at = indices.offset(run);
    const std::int64_t index = int64_indices ? static_cast<const std::int64_t*>(data)[at]
                                             : static_cast<const std::int32_t*>(data)[at];
    if (index >= 0 && index < axis_size) return table.offset(run) + index * axis_stride;
    guard.report(index, axis_size);
    return kOutside;
  }

  /// Whether each run consists of whole packs of `size` elements, at multiples of that size.
  [[nodiscard]] bool has_packs_of(std::int64_t size) const;
};

/// Reads a table and indices. The output is dense, of any shape with an element for each index.
struct Gather {
  static constexpr std::string_view kKind = "gather";

  int axis = 0;
  IndexSite site{};
  /// What an index out of range reads in a floating table.
  float outside = std::numeric_limits<float>::quiet_NaN();

  template <class T>
  [[nodiscard]] T outside_as() const {
    if constexpr (std::is_integral_v<T>) {
      return 0;
    } else {
      return from_float<T>(outside);
    }
  }

  [[nodiscard]] Runs runs(const Device& device, const Signature& signature) const;

  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Gather& other) const {
    return axis == other.axis &&
           same_bits<std::uint32_t>(outside) == same_bits<std::uint32_t>(other.outside);
  }
};

/// Several gathers in one launch on a GPU. Each has two inputs and an output, in turn, and all
/// their tables have one dtype.
struct Gathers {
  static constexpr std::string_view kKind = "gather";
  static constexpr std::size_t kMostMembers = 16;

  std::vector<Gather> members;

  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Gathers&) const = default;
};

/// Reads updates, their indices, and a dense table to start from unless that is zeros. The output
/// is dense too, and has that table's dtype. Or it is that very table, with any strides.
struct TableUpdate {
  int axis = 0;
  IndexSite site{};
  /// The table cannot be the very tensor of the updates or the indices, as its shape is another.
  bool may_reuse_table = false;

  /// Enqueues the copy or the clearing that comes before the updates.
  static void begin(const Launch& launch, std::size_t bytes);

  [[nodiscard]] Runs runs(const Device& device, const Signature& signature) const;

  [[nodiscard]] bool may_overwrite(std::size_t read, std::size_t write) const {
    return may_reuse_table && read == 2 && write == 0;
  }

  bool operator==(const TableUpdate& other) const { return axis == other.axis; }
};

/// Floating updates are summed in float32. The output has that dtype, or on a GPU that may add in
/// any order it has the updates' own. Integers keep theirs.
struct ScatterAdd : TableUpdate {
  static constexpr std::string_view kKind = "scatter_add";

  [[nodiscard]] static double flops(const Signature& signature);
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

/// The updates have the table's dtype, and replace its elements.
struct Scatter : TableUpdate {
  static constexpr std::string_view kKind = "scatter";

  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
};

/// Calls `function` with an update of `dtype`. Integers come unsigned, so that their sums wrap.
template <class Function>
decltype(auto) with_update_type(DType dtype, const Function& function) {
  if (dtype == DType::int32) return function(0U);
  return dtype == DType::int64 ? function(0ULL) : with_floating_type(dtype, function);
}

template <class T>
REPRISE_HOST_DEVICE auto as_term(T update) {
  if constexpr (std::is_integral_v<T>) {
    return update;
  } else {
    return to_float(update);
  }
}

template <class T>
using SumOf = std::conditional_t<std::is_integral_v<T>, T, float>;

}  // namespace reprise::ops
