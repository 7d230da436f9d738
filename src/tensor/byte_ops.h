#pragma once

// The two ops that the runtime needs itself, which know nothing of elements.

#include <memory>

#include "tensor/op.h"

namespace reprise::runtime {

/// Copies the whole extent of its input to its output, which has the same layout.
[[nodiscard]] std::shared_ptr<const Op> copy_bytes_op();

/// Zeroes the whole extent of its output.
[[nodiscard]] std::shared_ptr<const Op> clear_bytes_op();

}  // namespace reprise::runtime
