#pragma once

// From an expression to the source of a kernel. Nothing here needs a GPU.

#include <span>
#include <string>
#include <vector>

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

/// A kernel that computes some inputs of an expression itself, and stages them in shared memory.
struct EpilogueFrame {
  /// Defines the kernel and the `Table`, which also has `staged` and `first_staged_row`.
  std::string text;
  /// So many of the last inputs. One that is the same in all rows is the first row of the first.
  std::size_t staged_inputs = 0;
};

/// `tiling` is of a table, and the operands are aligned.
[[nodiscard]] std::string generate_epilogue(const Expression& expression,
                                            std::span<const IndexMap> maps, const Tiling& tiling,
                                            const EpilogueFrame& frame);

/// A part of a kernel that finds some inputs of an expression in shared memory, and leaves one of
/// its values there.
struct PrologueFrame {
  /// Defines the `Table`, which also has `staged` and `stage`.
  std::string text;
  std::vector<int> staged_inputs;
  int staged_value = 0;
};

/// Likewise. It is in the namespace `prologue`, so that an epilogue can follow it.
[[nodiscard]] std::string generate_prologue(const Expression& expression,
                                            std::span<const IndexMap> maps, const Tiling& tiling,
                                            const PrologueFrame& frame);

inline constexpr const char* kBatchKernelName = "reprise_batch";

/// For up to so many sets of operands, each of which is dense or a single number as in `maps`.
[[nodiscard]] GeneratedKernel generate_batch_kernel(const Expression& expression,
                                                    std::span<const IndexMap> maps,
                                                    std::size_t members);

}  // namespace reprise::ops
