#pragma once

// The launches of a kernel that is generated from an expression.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ops/codegen/elementwise.h"
#include "ops/codegen/jit.h"

namespace reprise::ops {

/// The words of the templates' `Geometry`.
[[nodiscard]] std::vector<std::int64_t> geometry_of(std::span<const IndexMap> maps);

/// One of the launches of a node.
class Stage {
 public:
  struct Grid {
    dim3 blocks;
    BlockShape shape;
    unsigned parts = 1;
    unsigned strips = 1;
    /// Whether column sums go to the workspace, as the `partials` of cuda_table.cuh.
    bool leaves_partials = false;
  };

  Stage(CompiledKernel kernel, const Expression& expression, std::span<const IndexMap> maps,
        const Grid& grid);

  /// `job` is the address of one more argument, for a frame that takes one.
  void operator()(const Launch& launch, void* job = nullptr);

  [[nodiscard]] std::size_t partials_bytes() const;

  /// `first`, which launches this stage, and then the kernel of `source` that adds up any partials.
  [[nodiscard]] Kernel with_parts_added(const Device& device, const std::string& source,
                                        std::function<void(const Launch&)> first) const;

 private:
  CompiledKernel kernel_;
  Grid grid_;
  std::size_t input_count_;
  std::vector<bool> is_sum_;  // For each output.
  std::int64_t slabs_;
  std::int64_t columns_;
  std::vector<std::int64_t> geometry_;
  std::vector<Constant> constants_;
};

}  // namespace reprise::ops
