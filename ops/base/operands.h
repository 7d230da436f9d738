#pragma once

// Checks of operands that several families make. Each rejects through its `call`.

#include "record/issue.h"

namespace reprise::ops {

void require_floating(const runtime::Call& call, const Tensor& x);
void require_same_dtype(const runtime::Call& call, const Tensor& a, const Tensor& b);

/// Rejects values of a higher kind than `to`: boolean, then integer, then floating.
void require_holds(const runtime::Call& call, DType to, DType from);

/// Rejects a tensor that cannot be written, since two of its elements may be at one address.
void require_distinct_elements(const runtime::Call& call, const Tensor& to);

/// Rejects a `from` that shares memory with `to`, unless element for element once it is broadcast.
void require_no_partial_overlap(const runtime::Call& call, const Tensor& to, const Tensor& from);

/// The shape to which both `a` and `b` broadcast.
[[nodiscard]] Shape joint_shape(const runtime::Call& call, const Shape& a, const Shape& b);

void require_broadcasts(const runtime::Call& call, const Shape& from, const Shape& to);

/// `layout` repeated to fill `shape`, to which it broadcasts.
[[nodiscard]] Layout broadcast_layout(const Layout& layout, const Shape& shape);

/// Without gaps, and with axis 1 innermost, for a `shape` of at least two axes.
[[nodiscard]] Layout channels_last_layout(const runtime::Call& call, const Shape& shape,
                                          DType dtype);

/// `Layout::dense`, whose errors name the call.
[[nodiscard]] Layout dense_layout(const runtime::Call& call, const Shape& shape, DType dtype);

}  // namespace reprise::ops
