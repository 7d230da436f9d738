#pragma once

#include <array>

#include "ops/codegen/expression.h"

namespace reprise::ops {

/// Does the work of `FunctionTraits::over_tile` for one of the costly functions, which are series
/// or divisions with a rest. An element's result depends neither on its place nor on its
/// neighbours, but its last bit may depend on the processor.
void costly_over_tile(Function function, void* result, const std::array<const void*, 3>& operands,
                      int count) noexcept;

}  // namespace reprise::ops
