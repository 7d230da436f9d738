#pragma once

// The kernels of Reprise's own for a `FusedMatmul`. Only their launches need a GPU.

#include <functional>
#include <string>
#include <vector>

#include "ops/codegen/cuda_stage.h"
#include "ops/matmul/matmul.h"

namespace reprise::ops {

/// All that a frame computes from its staged product, stores of that product included.
struct StagedWork {
  std::vector<MatmulProblem> problems;  ///< The frame stages the sum of their products.
  int segments = 1;
  Expression expression;
  std::vector<IndexMap> maps;
  std::size_t staged_inputs = 1;

  /// The definitions that cuda_staged.cuh needs.
  [[nodiscard]] std::string definitions() const;
};

struct FramedKernel {
  std::string name;  ///< Tells it from the others for the same work, at any sizes.
  std::string source;
  Stage::Grid grid;
  /// Has `stage` launch with the frame's job, for the matmuls' inputs that `whole` starts with.
  std::function<void(const Launch& whole, Stage& stage, const Launch& own)> launch;
};

/// For work that `suits_hopper`.
[[nodiscard]] std::vector<FramedKernel> hopper_kernels(const StagedWork& work, int processors);

/// For work that `suits_small_tiles`.
[[nodiscard]] std::vector<FramedKernel> small_tile_kernels(const StagedWork& work,
                                                           bool has_clusters);

}  // namespace reprise::ops
