#pragma once

// From an expression to the source of a kernel. Nothing here needs a GPU.

#include <span>
#include <string>

#include "ops/codegen/cuda_tiling.h"
#include "ops/codegen/expression.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {

inline constexpr const char* kGeneratedKernelName = "reprise_elementwise";
/// The second launch of column sums in several parts.
inline constexpr const char* kAddPartsKernelName = "reprise_add_parts";

struct GeneratedKernel {
  /// Holds no size, stride, constant or name, so one source serves many.
  std::string source;
  Tiling tiling;
};

/// `maps` and `aligned` are of the operands, and only choose how each is accessed.
[[nodiscard]] GeneratedKernel generate_kernel(const Expression& expression,
                                              std::span<const IndexMap> maps, bool aligned,
                                              int processors);

inline constexpr const char* kBatchKernelName = "reprise_batch";

/// For up to so many sets of operands, each of which is dense or a single number as in `maps`.
[[nodiscard]] GeneratedKernel generate_batch_kernel(const Expression& expression,
                                                    std::span<const IndexMap> maps,
                                                    std::size_t members);

}  // namespace reprise::ops
