#pragma once

// What every optimizer checks and keeps.

#include <span>
#include <string_view>
#include <vector>

#include "runtime/issue.h"

namespace reprise::ops {

inline constexpr std::string_view kStateTag = "optimizer";

/// The call of a constructor, once `parameters` have proved to be float32 tensors of one device
/// that share no memory.
[[nodiscard]] runtime::Call begin_construction(std::string_view name,
                                               std::span<const Tensor> parameters,
                                               SourceLine where);

/// Rejects an option that is negative, or is not finite as a float32.
void require_not_negative(const runtime::Call& call, std::string_view option, double value);

/// Rejects unless each parameter has a gradient that its update can read.
void check_gradients(std::string_view name, std::span<const Tensor> parameters,
                     std::span<const Tensor> gradients, SourceLine where);

/// Zeros like each parameter, named after it and `role`.
[[nodiscard]] std::vector<Tensor> make_state(std::span<const Tensor> parameters,
                                             std::string_view role, SourceLine where);

/// A scalar of zero, named after the call and `role`.
[[nodiscard]] Tensor make_scalar(const runtime::Call& call, std::string_view role, DType dtype);

/// Checks `value`, and writes it to `rate` in stream order.
void upload_rate(std::string_view name, const Tensor& rate, double value, SourceLine where);

}  // namespace reprise::ops
