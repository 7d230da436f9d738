#pragma once

#include <span>

#include "tensor/op.h"

namespace reprise::runtime {

/// Prepares `op` and launches it on `stream`, or on the compute stream if that is null, with a
/// workspace from the scratch stack.
void run_now(const Device& device, const Op& op, const Label& label, std::span<const Tensor> inputs,
             std::span<const Tensor> outputs, const Stream* stream);

}  // namespace reprise::runtime
