#include "ops/elementwise/cuda_tiling.h"

#include <algorithm>
#include <bit>

#include "ops/elementwise/elementwise.h"

namespace reprise::ops {
namespace {

// Blocks without column sums come in up to this many waves. Those with sums are all resident at
// once, since each leaves a row for the second launch to add.
constexpr int kWaves = 16;

int power_of_two_from(std::int64_t count) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

TableTiling in_whole_rows(std::int64_t rows, std::int64_t columns, bool sums, int processors) {
  constexpr int kMostRuns = 4;
  TableTiling tiling{.whole_rows = true, .width = 4};
  const std::int64_t packs = divide_up(columns, tiling.width);
  tiling.lanes = power_of_two_from(divide_up(packs, kMostRuns));
  tiling.runs = static_cast<int>(divide_up(packs, tiling.lanes));
  // Column sums take so many registers that a third block would make the threads spill them.
  tiling.resident_blocks = sums ? 2 : 3;
  if (tiling.lanes > tiling.threads) {
    tiling.threads = tiling.lanes;
    tiling.resident_blocks = 1;
  }
  const std::int64_t most = std::int64_t{processors} * tiling.resident_blocks * (sums ? 1 : kWaves);
  tiling.parts = std::min(divide_up(rows, tiling.threads / tiling.lanes), most);
  return tiling;
}

// The widest strip, from one cache line of 16-bit elements up, of those that leave fewest idle.
int lanes_for(std::int64_t packs) {
  constexpr int kNarrowest = 8;
  if (packs <= kNarrowest) return power_of_two_from(packs);
  int lanes = 32;
  while (divide_up(packs, lanes) * lanes > divide_up(packs, kNarrowest) * kNarrowest) lanes /= 2;
  return lanes;
}

TableTiling in_strips(std::int64_t rows, std::int64_t columns, bool sums, int streamed_inputs,
                      int processors) {
  // With up to this many rows, narrow strips finish their sums sooner than a second launch would.
  constexpr std::int64_t kFewRows = 512;
  TableTiling tiling{.runs = streamed_inputs > 1 ? 2 : 4, .width = 8, .resident_blocks = 3};
  const std::int64_t packs = divide_up(columns, tiling.width);
  const bool one_part = sums && rows <= kFewRows;
  tiling.lanes = one_part ? std::min(lanes_for(packs), rows > 64 ? 2 : 8) : lanes_for(packs);
  tiling.strips = divide_up(packs, tiling.lanes);
  if (one_part) return tiling;
  const std::int64_t blocks =
      std::int64_t{processors} * tiling.resident_blocks * (sums ? 1 : kWaves);
  const std::int64_t wanted =
      divide_up(rows, tiling.threads / tiling.lanes * (sums ? 4 : tiling.runs));
  tiling.parts = std::clamp<std::int64_t>(blocks / tiling.strips, 1, wanted);
  return tiling;
}

}  // namespace

TableTiling TableTiling::of(const Expression& expression, std::span<const Walk> walks,
                            int processors) {
  const std::int64_t columns = walks.front().inner_size();
  const std::int64_t rows = walks.front().count / columns;
  const bool sums = expression.column_sum_count() > 0;
  if (expression.has(Instruction::Kind::row_sum)) {
    return in_whole_rows(rows, columns, sums, processors);
  }
  const std::vector<Variation> each = variations(expression, walks);
  int streamed_inputs = 0;
  for (std::size_t value = 0; value < each.size(); ++value) {
    const bool loads = expression.instructions[value].kind == Instruction::Kind::load;
    if (loads && each[value].by_row) ++streamed_inputs;
  }
  return in_strips(rows, columns, sums, streamed_inputs, processors);
}

}  // namespace reprise::ops
