#pragma once

// What the ops that cut and join tensors share.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/op_of.h"

namespace reprise::ops {

/// `axis` of `shape`, counted from the front.
[[nodiscard]] int axis_of(const runtime::Call& call, const Shape& shape, int axis);

/// `layout` with one more axis, of size 1, at `axis` from the front.
[[nodiscard]] Layout with_axis(const Layout& layout, int axis);

/// `size` indices of `x` from `begin` along `axis`, as a view without history.
[[nodiscard]] Tensor piece_of(const runtime::Call& call, const Tensor& x, int axis,
                              std::int64_t begin, std::int64_t size);

/// Makes a tensor in which its inputs, and stretches of one number, follow each other along an
/// axis.
struct Join {
  static constexpr std::string_view kKind = "join";

  struct Stretch {
    std::int64_t size = 0;
    bool is_input = true;

    bool operator==(const Stretch&) const = default;
  };

  int axis = 0;
  std::vector<Stretch> stretches;
  double number = 0;
  /// Writes the number everywhere before the inputs, which takes fewer and wider kernels.
  bool fills_first = false;

  /// Otherwise each element is written once, and neighbours of one size share a node.
  [[nodiscard]] std::vector<Tensor> expand(const Call& call, std::span<const Tensor> inputs,
                                           std::span<const Layout> outputs) const;

  [[nodiscard]] std::string detail() const;
  [[nodiscard]] std::vector<float> constants() const { return {static_cast<float>(number)}; }
  [[nodiscard]] static bool takes(const Device& /*device*/, const Signature& /*signature*/) {
    return true;
  }
  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }

  bool operator==(const Join& other) const;
};

/// Issues `op` with its gradient, as an op of `kind`, a literal.
[[nodiscard]] Tensor join(const Call& call, std::string_view kind, Join op,
                          std::span<const Tensor> inputs, const Layout& layout);

/// A stretch along an axis. It is zeros if its tensor is undefined.
struct Piece {
  Tensor tensor;
  std::int64_t size = 0;
};

/// A new tensor in which `pieces` follow each other along `axis`.
[[nodiscard]] Tensor join(const Call& call, std::string_view kind, std::span<const Piece> pieces,
                          int axis, const Layout& layout);

}  // namespace reprise::ops
