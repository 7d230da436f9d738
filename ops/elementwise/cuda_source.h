#pragma once

// From an expression to the source of a kernel. Nothing here needs a GPU.

#include <optional>
#include <span>
#include <string>

#include "ops/elementwise/cuda_tiling.h"
#include "ops/elementwise/expression.h"
#include "ops/kernel/walk.h"

namespace reprise::ops {

inline constexpr const char* kGeneratedKernelName = "reprise_elementwise";
/// The second launch of column sums in several parts.
inline constexpr const char* kAddPartsKernelName = "reprise_add_parts";

struct GeneratedKernel {
  /// Holds no size, stride, constant or name, so one source serves many.
  std::string source;
  int width = 1;                      ///< The neighbours that a thread takes together.
  std::optional<TableTiling> tiling;  ///< Without one, each thread takes one pack.
};

/// `walks` and `aligned` are of the operands, and only choose how each is accessed.
[[nodiscard]] GeneratedKernel generate_kernel(const Expression& expression,
                                              std::span<const Walk> walks, bool aligned,
                                              int processors);

/// Divides without a division, after Granlund and Montgomery (1994): for `n` below 2^31, the
/// quotient is `((n * factor >> 32) + n) >> shift`.
struct Reciprocal {
  std::int64_t factor = 0;
  std::int64_t shift = 0;
};

/// It means nothing unless `divisor` is from 1 to 2^31.
[[nodiscard]] Reciprocal reciprocal_of(std::int64_t divisor);

}  // namespace reprise::ops
