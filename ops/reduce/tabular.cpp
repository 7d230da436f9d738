#include "ops/reduce/tabular.h"

#include "ops/base/order.h"
#include "tensor/target.h"

namespace reprise::ops {
namespace {

// Below this, one launch takes the same time either way, and a new size would compile a kernel.
constexpr std::int64_t kLeastElements = 1 << 15;

// `order` with those of its first `count` axes that `goes_first` marks before the others.
Dims partitioned(const Dims& order, int count, const auto& goes_first) {
  Dims result;
  for (const bool first : {true, false}) {
    for (int i = 0; i < count; ++i) {
      if (goes_first(static_cast<int>(order[i])) == first) result.push_back(order[i]);
    }
  }
  for (int i = count; i < order.rank(); ++i) result.push_back(order[i]);
  return result;
}

/// The innermost axes of a layout, which it steps through as through one.
struct InnerRun {
  IterationSpace space;  ///< Has them for its columns.
  std::int64_t length = 1;

  /// It goes outward while `takes(axis, length with it)`.
  InnerRun(const Layout& layout, const auto& takes)
      : space{.shape = layout.shape, .order = axes_in_memory(layout.shape, {&layout, 1})} {
    space.order = partitioned(space.order, layout.shape.rank(),
                              [&](int axis) { return layout.shape[axis] == 1; });
    while (space.column_axes < layout.shape.rank()) {
      const auto axis = static_cast<int>(space.order[-1 - space.column_axes]);
      const std::int64_t size = layout.shape[axis];
      if (size == 1 || layout.strides[axis] != length || !takes(axis, length * size)) break;
      length *= size;
      ++space.column_axes;
    }
  }
};

bool is_worthwhile(const Tensor& x) {
  return runtime::target_of(x.device()).is_gpu && is_floating(x.dtype()) &&
         x.layout().element_count() >= kLeastElements;
}

}  // namespace

std::optional<IterationSpace> space_of_reduced_rows(const Tensor& x,
                                                    std::bitset<Dims::kMaxRank> axes) {
  constexpr std::int64_t kShortestRow = 16;
  if (!is_worthwhile(x)) return std::nullopt;
  const InnerRun run(x.layout(), [&](int axis, std::int64_t length) {
    return axes[axis] && length <= kLongestSummedRow;
  });
  return run.length >= kShortestRow ? std::optional(run.space) : std::nullopt;
}

std::optional<IterationSpace> space_of_summed_columns(const Tensor& x,
                                                      std::bitset<Dims::kMaxRank> axes) {
  constexpr std::int64_t kLeastColumns = 8;
  if (!is_worthwhile(x)) return std::nullopt;
  // The results are row-major, and must step through the columns as through one axis too.
  int inner = -1;
  InnerRun run(x.layout(), [&](int axis, std::int64_t /*length*/) {
    if (axes[axis] || (inner >= 0 && axis > inner)) return false;
    for (int between = axis + 1; between < inner; ++between) {
      if (!axes[between] && x.shape()[between] > 1) return false;
    }
    inner = axis;
    return true;
  });
  if (run.length < kLeastColumns) return std::nullopt;
  IterationSpace& space = run.space;
  space.order = partitioned(space.order, x.shape().rank() - space.column_axes,
                            [&](int axis) { return !axes[axis]; });
  return space;
}

}  // namespace reprise::ops
