#pragma once

// The kernels of Reprise's own for a `FusedMatmul`. Only their launches need a GPU.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/codegen/cuda_stage.h"
#include "ops/epilogue/fused_matmul.h"
#include "ops/libraries/tuned_ranges.h"

namespace reprise::ops {

/// How a frame makes the left operand, which is the expression's last output.
struct PrologueWork {
  Expression expression;
  std::vector<IndexMap> maps;
  std::vector<int> copied_inputs;
  bool keeps_left = false;
};

/// All that a frame computes from its staged product, stores of that product included.
struct StagedWork {
  std::vector<MatmulProblem> problems;  ///< The frame stages the sum of their products.
  int segments = 1;
  Expression expression;
  std::vector<IndexMap> maps;
  std::size_t staged_inputs = 1;
  std::optional<PrologueWork> prologue;

  [[nodiscard]] static StagedWork of(const FusedMatmul& op, const Signature& signature);

  /// For the tuner. `detail` is that of the op.
  [[nodiscard]] SizedJob job(std::string_view detail) const;

  /// The definitions that cuda_staged.cuh needs.
  [[nodiscard]] std::string definitions() const;
};

struct FramedKernel {
  std::string name;  ///< Tells it from the others for the same work, at any sizes.
  std::string source;
  Stage::Grid grid;
  /// Has `stage` launch with the frame's job, for the matmuls' inputs that `whole` starts with.
  /// Its last inputs are all inputs and then all stored outputs of any prologue.
  std::function<void(const Launch& whole, Stage& stage, const Launch& own)> launch;

  /// It is for `work`, which is that of `op`.
  [[nodiscard]] Kernel kernel(const FusedMatmul& op, const Device& device,
                              const Signature& signature, const StagedWork& work) const;
};

/// For work that `suits_hopper`.
[[nodiscard]] std::vector<FramedKernel> hopper_kernels(const StagedWork& work, int processors);

/// For work that `suits_small_tiles`.
[[nodiscard]] std::vector<FramedKernel> small_tile_kernels(const StagedWork& work,
                                                           bool has_clusters);

}  // namespace reprise::ops
