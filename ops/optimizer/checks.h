#pragma once

// What every optimizer checks.

#include <span>
#include <string_view>

#include "record/issue.h"

namespace reprise::ops {

/// The call of a constructor, once `parameters` have proved to be floating tensors of one device
/// that share no memory.
[[nodiscard]] runtime::Call begin_construction(std::string_view name,
                                               std::span<const Tensor> parameters,
                                               SourceLine where);

/// Rejects an option that is negative, or is not finite as a float32.
void require_not_negative(const runtime::Call& call, std::string_view option, double value);

/// Rejects unless each parameter has a gradient that its update can read.
void check_gradients(std::string_view name, std::span<const Tensor> parameters,
                     std::span<const Tensor> gradients, SourceLine where);

/// Rejects a gradient that was taken for another of `parameters` than the one in its place.
void check_targets(const runtime::Call& call, std::span<const Tensor> parameters,
                   std::span<const Tensor> gradients);

/// Rejects a gradient that is known not to hold the loss scale of `owner`, or to hold any if that
/// is null.
void check_scaling(const runtime::Call& call, std::span<const Tensor> parameters,
                   std::span<const Tensor> gradients, const void* owner);

}  // namespace reprise::ops
