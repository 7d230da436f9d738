#pragma once

// Arithmetic on views of one value, or operands in one buffer.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "reprise/shape.h"

namespace reprise::graph {

/// Where the elements of a view lie in its value.
struct Window {
  std::size_t offset_bytes = 0;
  Layout layout;
};

/// Whether no two elements of `layout` are at one address, by each axis stepping over all that lie
/// inside it.
[[nodiscard]] bool is_nested(const Layout& layout);

/// Whether `layout` has each of so many bytes once.
[[nodiscard]] bool fills(const Layout& layout, std::size_t bytes);

/// Whether two windows of one value are sure to share no byte.
[[nodiscard]] bool are_apart(const Window& a, const Window& b);

/// `from` and `to` have one shape, and pair each element of one value with one of another. The
/// result has the shape of `seen`, and the partners of its elements. There is none if `seen` leaves
/// `from`, or strides cannot express it.
[[nodiscard]] std::optional<Window> translate(const Window& seen, const Window& from,
                                              const Window& to);

/// The same for two views or operands, of which the first two are of one value.
template <class View>
[[nodiscard]] std::optional<View> translate(const View& seen, const View& from, View to) {
  const std::optional<Window> window =
      translate(Window{seen.offset_bytes, seen.layout}, {from.offset_bytes, from.layout},
                {to.offset_bytes, to.layout});
  if (!window) return std::nullopt;
  to.offset_bytes = window->offset_bytes;
  to.layout = window->layout;
  return to;
}

/// `size` indices of `view` from `begin` along `axis`.
template <class View>
[[nodiscard]] View narrowed(View view, int axis, std::int64_t begin, std::int64_t size) {
  view.offset_bytes += begin * view.layout.strides[axis] * size_bytes(view.layout.dtype);
  view.layout.shape[axis] = size;
  return view;
}

/// With its last two axes swapped.
template <class View>
[[nodiscard]] View transposed(View view) {
  std::swap(view.layout.shape[-2], view.layout.shape[-1]);
  std::swap(view.layout.strides[-2], view.layout.strides[-1]);
  return view;
}

}  // namespace reprise::graph
