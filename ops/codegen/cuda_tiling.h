#pragma once

// How the threads of a generated kernel cover its elements. Nothing here needs a GPU.

#include <cstdint>
#include <span>
#include <variant>

#include "ops/codegen/elementwise.h"

namespace reprise::ops {

/// For cuda_flat.cuh.
struct FlatTiling {
  int runs = 1;
  int members = 1;  ///< More are for cuda_batch.cuh.
};

/// For cuda_table.cuh. The order of every sum follows from the sizes and from whether rows are
/// reduced, so neither alignment nor fusion changes it.
struct TableTiling {
  int lanes = 1;
  int column_runs = 1;
  int full_runs = 0;  ///< In whole rows, so many of those lie within the row in every lane.
  int row_runs = 1;
  int resident_blocks = 1;  ///< That fit on one multiprocessor, at the least.
  Slabs slabs;
  std::int64_t strips = 1;
  std::int64_t parts = 1;  ///< Of each slab.
};

/// For cuda_tile.cuh.
struct TransposingTiling {
  int across = 0;
  int rows = 1;
  int columns = 1;
  int cross_width = 1;
  int slot_bytes = 4;

  [[nodiscard]] bool transposes(const IndexMap& map) const {
    return map.inner_stride() > 1 && map.strides[across] == 1;
  }
};

struct Tiling {
  int threads = 256;
  int width = 1;  ///< The neighbours that a thread takes together.
  std::int64_t blocks = 1;
  std::variant<FlatTiling, TableTiling, TransposingTiling> frame;

  /// `maps` and `aligned` are of the operands.
  [[nodiscard]] static Tiling of(const Expression& expression, std::span<const IndexMap> maps,
                                 bool aligned, int processors);
};

}  // namespace reprise::ops
