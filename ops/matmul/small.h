#pragma once

// How the blocks of small_tile.cuh cover a small TF32 matmul. Nothing here needs a GPU.

#include <optional>
#include <vector>

#include "ops/matmul/matmul.h"
#include "ops/matmul/small_operands.h"

namespace reprise::ops {

struct SmallMatmul {
  MatmulProblem problem;

  /// There is none where the library always wins.
  [[nodiscard]] static std::optional<SmallMatmul> of(const Device& device,
                                                     const MatmulProblem& problem);

  [[nodiscard]] small_tile::Packing left_packing() const;
  [[nodiscard]] small_tile::Packing right_packing() const;

  /// How many blocks may usefully share a tile. More than one need clusters.
  [[nodiscard]] std::vector<unsigned> sharers(bool has_clusters) const;

  /// From the inputs of a `Matmul`, which are those of `launch` from `first` on.
  [[nodiscard]] small_tile::Operands operands(const Launch& launch, std::size_t first = 0) const;
};

}  // namespace reprise::ops
