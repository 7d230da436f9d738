#pragma once

// From an expression to machine code. Nothing here needs a GPU.

#include <span>
#include <string>
#include <vector>

#include "ops/elementwise/expression.h"
#include "ops/kernel/walk.h"

namespace reprise::ops {

inline constexpr const char* kGeneratedKernelName = "reprise_elementwise";

struct GeneratedKernel {
  /// Holds no size, stride, constant or name, so one source serves them all.
  std::string source;
  int width = 1;  ///< The elements of each thread.
};

/// `walks` and `aligned` are of the operands, and only choose how each is accessed.
[[nodiscard]] GeneratedKernel generate_kernel(const Expression& expression,
                                              std::span<const Walk> walks, bool aligned);

/// A cubin for `architecture`, as 90 for sm_90. For a GPU that is newer than the toolkit it is PTX,
/// which the driver compiles. Throws `BackendError` with the compiler's log.
[[nodiscard]] std::vector<char> compile_kernel(const std::string& source, int architecture);

}  // namespace reprise::ops
