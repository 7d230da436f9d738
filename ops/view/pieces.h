#pragma once

// What the ops that cut and join tensors share.

#include <cstdint>
#include <span>

#include "record/issue.h"

namespace reprise::ops {

/// `axis` of `shape`, counted from the front.
[[nodiscard]] int axis_of(const runtime::Call& call, const Shape& shape, int axis);

/// `layout` with one more axis, of size 1, at `axis` from the front.
[[nodiscard]] Layout with_axis(const Layout& layout, int axis);

/// `size` indices of `x` from `begin` along `axis`, as a view without history.
[[nodiscard]] Tensor piece_of(const runtime::Call& call, const Tensor& x, int axis,
                              std::int64_t begin, std::int64_t size);

/// A stretch along an axis. It is zeros if its tensor is undefined.
struct Piece {
  Tensor tensor;
  std::int64_t size = 0;
};

/// A new tensor in which `pieces` follow each other along `axis`, from an op of `kind`, a literal.
/// Each element is written once, and neighbours of one size share a node.
[[nodiscard]] Tensor join(const runtime::Call& call, std::string_view kind,
                          std::span<const Piece> pieces, int axis, const Layout& layout);

}  // namespace reprise::ops
