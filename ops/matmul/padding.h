#pragma once

// Tensor cores run at full speed only on rows that start at multiples of 16 bytes. Where a size
// rules that out, a large matmul goes through copies in its workspace that have longer rows.

#include <functional>
#include <optional>

#include "ops/matmul/matmul.h"

namespace reprise::ops {

/// The kernel of a matmul on such copies, which `prepare` gives for their signature. There is none
/// if the operands are aligned as they are, or if the copies would take longer than they save.
[[nodiscard]] std::optional<Kernel> padded_matmul(
    const Device& device, const Signature& signature,
    const std::function<Kernel(const Signature&)>& prepare);

}  // namespace reprise::ops
