#pragma once

// What a whole step reads and writes, in the terms of tensor/validity.h.

#include <span>

#include "compile/prepared_step.h"
#include "tensor/validity.h"

namespace reprise::runtime {

/// Invalidates all that `step` writes, given these tensors.
void invalidate(const Failure& failure, const PreparedStep& step, std::span<const Tensor> inputs,
                std::span<const Tensor> destinations);

/// Throws `InvalidState` if `step` reads an invalid element before it has overwritten it.
void check_valid(const PreparedStep& step, std::span<const Tensor> inputs);

/// Notes that `step` has run.
void revalidate(const PreparedStep& step, std::span<const Tensor> inputs,
                std::span<const Tensor> destinations);

}  // namespace reprise::runtime
