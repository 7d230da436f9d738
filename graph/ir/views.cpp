#include "graph/ir/views.h"

#include <algorithm>
#include <array>
#include <functional>
#include <span>

namespace reprise::graph {
namespace {

/// Axes of two layouts that both step through as through one.
struct Run {
  std::int64_t size = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
  std::int64_t reached = 0;  ///< The greatest index that is used.
};

using Runs = std::array<Run, Dims::kMaxRank>;

// The outermost first.
std::span<Run> find_runs(const Layout& from, const Layout& to, Runs& room) {
  std::size_t axes = 0;
  for (int axis = 0; axis < from.shape.rank(); ++axis) {
    const Run own{.size = from.shape[axis], .from = from.strides[axis], .to = to.strides[axis]};
    if (own.size <= 1) continue;
    std::size_t place = axes++;
    for (; place > 0 && room[place - 1].from < own.from; --place) room[place] = room[place - 1];
    room[place] = own;
  }
  std::size_t count = 0;
  for (const Run& inner : std::span(room).first(axes)) {
    const bool continues = count > 0 && room[count - 1].from == inner.size * inner.from &&
                           room[count - 1].to == inner.size * inner.to;
    const std::int64_t outer_size = continues ? room[--count].size : 1;
    room[count++] = {.size = outer_size * inner.size, .from = inner.from, .to = inner.to};
  }
  return std::span(room).first(count);
}

// The bytes that a window touches within each stretch of `period` bytes, if they are the same in
// all and do not reach into the next.
std::optional<std::pair<std::size_t, std::size_t>> band_of(const Window& window,
                                                           std::size_t period) {
  const std::size_t element = size_bytes(window.layout.dtype);
  const std::size_t begin = window.offset_bytes % period;
  std::size_t end = begin + element;
  for (int axis = 0; axis < window.layout.shape.rank(); ++axis) {
    const std::size_t stride = window.layout.strides[axis] * element;
    if (stride % period != 0) end += (window.layout.shape[axis] - 1) * stride;
  }
  return end <= period ? std::optional(std::pair(begin, end)) : std::nullopt;
}

}  // namespace

bool is_nested(const Layout& layout) {
  const std::span sizes(layout.shape.begin(), layout.shape.end());
  const std::span strides(layout.strides.begin(), layout.strides.end());
  for (std::size_t outer = 0; outer < sizes.size(); ++outer) {
    if (sizes[outer] <= 1) continue;
    if (strides[outer] == 0) return false;
    for (std::size_t inner = 0; inner < sizes.size(); ++inner) {
      const bool inside = inner != outer && sizes[inner] > 1 && strides[inner] <= strides[outer];
      if (inside && strides[outer] / sizes[inner] < strides[inner]) return false;
    }
  }
  return true;
}

bool fills(const Layout& layout, std::size_t bytes) {
  return layout.element_count() * size_bytes(layout.dtype) == bytes &&
         layout.extent_bytes() == bytes && is_nested(layout);
}

bool are_apart(const Window& a, const Window& b) {
  if (a.offset_bytes + a.layout.extent_bytes() <= b.offset_bytes ||
      b.offset_bytes + b.layout.extent_bytes() <= a.offset_bytes) {
    return true;
  }
  return std::ranges::any_of(a.layout.strides, [&](std::int64_t stride) {
    if (stride == 0) return false;
    const auto first = band_of(a, stride * size_bytes(a.layout.dtype));
    const auto second = band_of(b, stride * size_bytes(a.layout.dtype));
    return first && second && (first->second <= second->first || second->second <= first->first);
  });
}

std::optional<Window> translate(const Window& seen, const Window& from, const Window& to) {
  const std::size_t element = size_bytes(from.layout.dtype);
  if (seen.layout.dtype != from.layout.dtype || seen.offset_bytes < from.offset_bytes ||
      (seen.offset_bytes - from.offset_bytes) % element != 0 || !is_nested(from.layout) ||
      seen.layout.element_count() == 0 || from.layout.element_count() == 0) {
    return std::nullopt;
  }
  Runs room;
  const std::span runs = find_runs(from.layout, to.layout, room);
  Window result{.offset_bytes = to.offset_bytes, .layout = seen.layout};
  result.layout.dtype = to.layout.dtype;
  auto skipped = static_cast<std::int64_t>((seen.offset_bytes - from.offset_bytes) / element);
  for (Run& run : runs) {
    run.reached = skipped / run.from;
    skipped %= run.from;
    result.offset_bytes += run.reached * run.to * size_bytes(to.layout.dtype);
  }
  for (int axis = 0; axis < seen.layout.shape.rank(); ++axis) {
    const std::int64_t stride = seen.layout.strides[axis];
    if (seen.layout.shape[axis] == 1 || stride == 0) continue;
    const auto run = std::ranges::find_if(runs, [&](const Run& own) { return own.from <= stride; });
    if (run == runs.end() || stride % run->from != 0) return std::nullopt;
    run->reached += (seen.layout.shape[axis] - 1) * (stride / run->from);
    result.layout.strides[axis] = stride / run->from * run->to;
  }
  const bool stays =
      std::ranges::all_of(runs, [](const Run& run) { return run.reached < run.size; });
  return stays && skipped == 0 ? std::optional(result) : std::nullopt;
}

}  // namespace reprise::graph
