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

/// Divides without a division, after Granlund and Montgomery (1994): for `n` below 2^31, the
/// quotient is `((n * factor >> 32) + n) >> shift`.
struct Reciprocal {
  std::int64_t factor = 0;
  std::int64_t shift = 0;
};

/// It means nothing unless `divisor` is from 1 to 2^31.
[[nodiscard]] Reciprocal reciprocal_of(std::int64_t divisor);

/// A cubin for `architecture`, as 90 for sm_90. For a GPU that is newer than the toolkit it is PTX,
/// which the driver compiles. Throws `BackendError` with the compiler's log.
[[nodiscard]] std::vector<char> compile_kernel(const std::string& source, int architecture);

}  // namespace reprise::ops
