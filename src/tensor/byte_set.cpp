#include "tensor/byte_set.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <span>
#include <vector>

namespace reprise::runtime {
namespace {

struct Axis {
  std::size_t step_bytes = 0;
  std::size_t size = 0;
};

template <class Visit>
void for_each_start(std::span<const Axis> axes, const std::byte* first, const Visit& visit) {
  if (axes.empty()) {
    visit(first);
    return;
  }
  for (std::size_t index = 0; index < axes.back().size; ++index) {
    for_each_start(axes.first(axes.size() - 1), first + index * axes.back().step_bytes, visit);
  }
}

// Calls `visit(begin, end)`. Elements without gaps are one run, in whatever order their axes lie.
template <class Visit>
void for_each_run(const Elements& elements, const Visit& visit) {
  const Layout& layout = elements.layout;
  if (layout.element_count() == 0) return;
  std::size_t run_bytes = size_bytes(layout.dtype);
  std::vector<Axis> axes(layout.shape.rank());
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    axes[axis] = {.step_bytes = static_cast<std::size_t>(layout.strides[axis]) * run_bytes,
                  .size = static_cast<std::size_t>(layout.shape[axis])};
  }
  std::ranges::sort(axes, {}, &Axis::step_bytes);
  std::span<const Axis> outer(axes);
  for (; !outer.empty() && outer.front().step_bytes <= run_bytes; outer = outer.subspan(1)) {
    run_bytes += (outer.front().size - 1) * outer.front().step_bytes;
  }
  for_each_start(outer, elements.first,
                 [&](const std::byte* begin) { visit(begin, begin + run_bytes); });
}

}  // namespace

bool ByteSet::overlaps(const Elements& elements) const {
  bool found = false;
  for_each_run(elements, [&](const std::byte* begin, const std::byte* end) {
    const auto later = ends_.lower_bound(end);
    found = found || (later != ends_.begin() && std::prev(later)->second > begin);
  });
  return found;
}

void ByteSet::add(const Elements& elements) {
  for_each_run(elements, [this](const std::byte* begin, const std::byte* end) {
    remove_run(begin, end);
    ends_.emplace(begin, end);
  });
}

void ByteSet::remove(const Elements& elements) {
  for_each_run(elements,
               [this](const std::byte* begin, const std::byte* end) { remove_run(begin, end); });
}

void ByteSet::remove_run(const std::byte* begin, const std::byte* end) {
  const auto split_at = [this](const std::byte* address) {
    const auto later = ends_.lower_bound(address);
    if (later == ends_.begin()) return;
    const std::byte*& last = std::prev(later)->second;
    if (last <= address) return;
    ends_.emplace(address, last);
    last = address;
  };
  split_at(begin);
  split_at(end);
  ends_.erase(ends_.lower_bound(begin), ends_.lower_bound(end));
}

}  // namespace reprise::runtime
