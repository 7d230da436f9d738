#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/op_of.h"
#include "ops/codegen/expression.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {

/// The elements that a node visits. Each of its operands broadcasts to `shape`.
struct IterationSpace {
  Shape shape;
  Dims order;  ///< The axes, from the outermost to the innermost.
  /// With sums, so many of the last of `order` number the columns, and the others the rows. Every
  /// operand must step through those as through one axis. The outputs of column sums may differ
  /// along the first few of `order`, all along the same. Each place there is a slab, whose rows are
  /// summed apart from the others'.
  int column_axes = 0;

  /// The elements of `layout`, in the order of its memory.
  [[nodiscard]] static IterationSpace of(const Layout& layout);
  /// Row-major, with the last `column_axes` for columns.
  [[nodiscard]] static IterationSpace of_rows(const Shape& shape, int column_axes);

  friend bool operator==(const IterationSpace&, const IterationSpace&) = default;
};

/// The one op behind all elementwise work. `Formula` is the way to write one.
struct Elementwise {
  static constexpr std::string_view kKind = "elementwise";

  Expression expression;
  std::optional<IterationSpace> space;  ///< By default, that of the first output.

  /// Copies between floating dtypes.
  [[nodiscard]] static Elementwise conversion(DType from, DType to);
  [[nodiscard]] static Elementwise relu(DType dtype);
  [[nodiscard]] bool is_relu() const;

  /// For each input, each output and then each position, how it follows the elements of the space.
  /// With sums, the last axis is the columns and there is at least one more.
  [[nodiscard]] std::vector<IndexMap> maps(const Signature& signature) const;

  [[nodiscard]] std::vector<float> constants() const;
  [[nodiscard]] std::string detail() const;
  [[nodiscard]] bool takes(const Device& device, const Signature& signature) const;
  [[nodiscard]] bool may_overwrite(std::size_t input, std::size_t output) const;

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  [[nodiscard]] std::vector<std::string> sources(const Device& device,
                                                 const Signature& signature) const;

  bool operator==(const Elementwise&) const = default;
};

/// How a value differs among the elements, where the last axis of the index maps is the columns.
struct Variation {
  bool by_row = false;
  bool by_column = false;
};

/// For each instruction, within one place along the first `slab_axes`.
[[nodiscard]] std::vector<Variation> variations(const Expression& expression,
                                                std::span<const IndexMap> maps, int slab_axes = 0);

/// The first axes of the index maps, along which the column sums differ.
struct Slabs {
  int axes = 0;
  std::int64_t count = 1;

  [[nodiscard]] static Slabs of_sums(const Expression& expression, std::span<const IndexMap> maps);
  /// The axes of `map` up to the last of its rows' that it steps along.
  [[nodiscard]] static Slabs of(const IndexMap& map);
};

/// Whether to go row by row, so that what differs only by column is loaded and computed once.
[[nodiscard]] bool is_tabular(const Expression& expression, std::span<const IndexMap> maps);

/// The kernel of a space without elements, where all that there is to write are empty sums.
[[nodiscard]] Kernel clearing_outputs(const Signature& signature);

}  // namespace reprise::ops
