#pragma once

#include <cstdint>
#include <span>

#include "ops/elementwise/expression.h"
#include "ops/kernel/walk.h"

namespace reprise::ops {

/// How the threads of cuda_table.cuh cover the rows and columns. The order of every sum follows
/// from the sizes and from whether rows are summed, so neither alignment nor fusion changes it.
struct TableTiling {
  bool whole_rows = false;
  int threads = 256;
  int lanes = 1;
  int runs = 1;
  int width = 1;
  int resident_blocks = 1;  ///< That fit on one multiprocessor, at the least.
  std::int64_t strips = 1;
  std::int64_t parts = 1;

  [[nodiscard]] static TableTiling of(const Expression& expression, std::span<const Walk> walks,
                                      int processors);
};

}  // namespace reprise::ops
