#pragma once

// A write through one view changes the history of all the others, and of every copy of their
// handles. They meet in a `ViewBase`. It is not part of the storage, which history holds.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "reprise/tensor.h"

namespace reprise::runtime {

struct GradientNote;

/// The history of a whole base, which holds while its storage has that version.
struct Written {
  Lineage lineage;
  std::uint64_t version = 0;
};

/// What a tensor shares with its views.
struct ViewBase {
  Layout layout;
  std::size_t offset_bytes = 0;
  /// After the latest eager write that gradients pass. A recording keeps its own.
  std::optional<Written> written;
  std::shared_ptr<const GradientNote> note;
  std::uint64_t note_version = 0;
};

/// `tensor` as the base of the views that are made of the result, and a view of none.
[[nodiscard]] Tensor as_base(Tensor tensor);

/// The base of `view`, which has one, without history.
[[nodiscard]] Tensor base_of(const Tensor& view);

/// Elements of `base`, from `offset_bytes` past its first, that share its history if it has been
/// written. Unlike a view op, this remembers nothing by itself.
[[nodiscard]] Tensor region_of(const Tensor& base, const Layout& layout, std::size_t offset_bytes);

/// Null unless the base of `tensor` has been written in a way that gradients pass.
[[nodiscard]] const Written* written_of(const Tensor& tensor);
void set_written(const Tensor& tensor, Lineage lineage);

}  // namespace reprise::runtime
