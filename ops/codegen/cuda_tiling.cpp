#include "ops/codegen/cuda_tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <set>

namespace reprise::ops {
namespace {

constexpr int kWarp = 32;
// Blocks without column sums come in up to this many waves. Those with sums are all resident at
// once, since each leaves a row for the second launch to add.
constexpr int kWaves = 16;

int power_of_two_from(std::int64_t count) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// The operands of one node.
struct Operands {
  const Expression* expression;
  std::span<const IndexMap> maps;  ///< Without those of positions, which have no memory.
  bool aligned;

  [[nodiscard]] const IndexMap& any() const { return maps.front(); }
  [[nodiscard]] std::int64_t columns() const { return any().inner_size(); }
  [[nodiscard]] std::int64_t rows() const { return any().count / columns(); }
  [[nodiscard]] int element_bytes(std::size_t operand) const {
    return static_cast<int>(size_bytes(expression->dtype_of(operand)));
  }

  /// For each element, of the first `count` operands. Those that are broadcast come from a cache.
  [[nodiscard]] int bytes_from_memory(std::size_t count) const {
    int bytes = 0;
    for (std::size_t operand = 0; operand < count; ++operand) {
      const IndexMap& map = maps[operand];
      if (std::count(map.strides.begin(), map.strides.begin() + map.rank, 0) > 0) continue;
      bytes += element_bytes(operand);
    }
    return bytes;
  }

  /// Whether a thread can take `width` neighbours of `map` at once.
  [[nodiscard]] bool packs(const IndexMap& map, int width) const {
    if (!aligned || (map.rank > 1 && map.inner_size() % width != 0)) return false;
    return map.inner_stride() == 0 ||
           (map.inner_stride() == 1 && map.runs_start_at_multiples_of(width));
  }
};

// Enough elements for a 16-byte access of the narrowest dtype, or as many as every operand allows.
// Several runs then make up for narrow ones.
Tiling flat(const Operands& in) {
  int widest = 1;
  int wanted = 2;
  int narrow_bytes = 0;
  for (std::size_t operand = 0; operand < in.maps.size(); ++operand) {
    if (in.maps[operand].inner_stride() == 0) continue;
    widest = std::max(widest, in.element_bytes(operand));
    if (in.element_bytes(operand) < 4) narrow_bytes += in.element_bytes(operand);
    wanted = std::max<int>(wanted, runtime::kOperandAlignment / in.element_bytes(operand));
  }
  // Threads that are over 32 bytes apart share no sector.
  wanted = std::min(wanted, std::max(32 / widest, 4));
  // Where nearly all bytes are of float32, as in an update, a warp had better take those in one
  // piece.
  const int all_bytes = in.bytes_from_memory(in.maps.size());
  if (widest == 4 && 8 * narrow_bytes < all_bytes) wanted = std::min(wanted, 4);
  if (in.expression->has(Expression::Output::Kind::bits)) wanted = std::max(wanted, 8);
  Tiling tiling{.width = wanted};
  const auto all_pack = [&] {
    return std::ranges::all_of(in.maps,
                               [&](const IndexMap& map) { return in.packs(map, tiling.width); });
  };
  while (tiling.width > 1 && !all_pack()) tiling.width /= 2;
  const int runs = std::min(wanted / tiling.width, in.maps.size() > 4 ? 4 : 8);
  const std::int64_t count = in.any().count;
  tiling.blocks = divide_up(count / tiling.width + count % tiling.width, tiling.threads * runs);
  tiling.frame = FlatTiling{runs};
  return tiling;
}

Tiling in_whole_rows(const Operands& in, const Slabs& slabs, int processors) {
  constexpr int kMostCells = 16;
  constexpr int kLeastLanes = 8;  // With fewer, narrow runs would not fill a sector.
  const bool sums = in.expression->column_output_count() > 0;
  Tiling tiling{.width = static_cast<int>(std::gcd(in.columns(), 4))};
  const std::int64_t packs = in.columns() / tiling.width;
  // Column sums take so many registers that a third block would make the threads spill them.
  TableTiling table{.resident_blocks = sums ? 2 : 3, .slabs = slabs};
  table.lanes = power_of_two_from(divide_up(packs, kMostCells / tiling.width));
  if (tiling.width < 4) {
    table.lanes = std::max(table.lanes, std::min(power_of_two_from(packs), kLeastLanes));
  }
  table.column_runs = static_cast<int>(divide_up(packs, table.lanes));
  // Counted one by one, narrow runs would give every few lengths a kernel of their own. Idle cells
  // cost nothing where the kernel waits for memory.
  const bool rounds = table.column_runs * tiling.width > kMostCells / 2 && !sums &&
                      !in.expression->has(Instruction::Kind::uniform) &&
                      in.bytes_from_memory(in.maps.size()) >= 8;
  const int group = rounds ? 4 / tiling.width : 1;
  table.column_runs = static_cast<int>(divide_up(table.column_runs, group)) * group;
  table.full_runs = table.column_runs - group;
  if (table.lanes > tiling.threads) {
    tiling.threads = table.lanes;
    table.resident_blocks = 1;
  }
  const std::int64_t most = std::int64_t{processors} * table.resident_blocks * (sums ? 1 : kWaves);
  const std::int64_t wanted = divide_up(in.rows() / slabs.count, tiling.threads / table.lanes);
  table.parts = std::clamp<std::int64_t>(most / slabs.count, 1, wanted);
  tiling.blocks = slabs.count * table.parts;
  tiling.frame = table;
  return tiling;
}

// The widest strip of whole cache lines that leaves no lane idle. If there is none, the strips are
// as few as a warp's lanes allow, and equally wide.
int lanes_for(std::int64_t packs, int width) {
  for (int lanes = kWarp; lanes * width >= 64; lanes /= 2) {
    if (packs % lanes == 0) return lanes;
  }
  const auto lanes = static_cast<int>(divide_up(packs, divide_up(packs, kWarp)));
  return lanes == packs ? lanes : lanes + lanes % 2;
}

int count_streamed_inputs(const Operands& in, const Slabs& slabs) {
  const std::vector<Variation> each = variations(*in.expression, in.maps, slabs.axes);
  int count = 0;
  for (std::size_t value = 0; value < each.size(); ++value) {
    const bool loads = in.expression->instructions[value].kind == Instruction::Kind::load;
    if (loads && each[value].by_row) ++count;
  }
  return count;
}

// The values of a column that a thread keeps from row to row.
int count_held_values(const Operands& in, const Slabs& slabs) {
  const std::vector<Variation> each = variations(*in.expression, in.maps, slabs.axes);
  std::set<int> held;
  for (std::size_t value = 0; value < each.size(); ++value) {
    for (const int argument : in.expression->instructions[value].arguments()) {
      if (each[value].by_row && !each[argument].by_row && each[argument].by_column) {
        held.insert(argument);
      }
    }
  }
  return static_cast<int>(held.size()) + in.expression->column_output_count();
}

Tiling in_strips(const Operands& in, const Slabs& slabs, int processors) {
  // With up to this many rows, narrow strips finish their sums sooner than a second launch would.
  constexpr std::int64_t kFewRows = 512;
  constexpr int kLeastRowsOfTeam = 4;
  const bool sums = in.expression->column_output_count() > 0;
  const std::int64_t rows = in.rows() / slabs.count;
  Tiling tiling{.width = static_cast<int>(std::gcd(in.columns(), 8))};
  const std::int64_t packs = in.columns() / tiling.width;
  TableTiling table{.lanes = lanes_for(packs, tiling.width), .resident_blocks = 3, .slabs = slabs};
  // A kernel that only spreads its inputs, as one for a mask does, loses nothing by idle lanes, and
  // then serves every length.
  if (!sums && packs > kWarp / 2 && in.bytes_from_memory(in.expression->inputs.size()) == 0) {
    table.lanes = kWarp;
  }
  const std::int64_t resident = std::int64_t{processors} * table.resident_blocks;
  const auto count_blocks = [&](int lanes) { return slabs.count * divide_up(packs, lanes); };
  const bool one_part = sums && rows <= kFewRows;
  if (one_part && count_blocks(table.lanes) < processors) {
    table.lanes = std::min(table.lanes, (rows > 64 ? 16 : 64) / tiling.width);
  }
  while (table.lanes < packs && 2 * table.lanes <= tiling.threads &&
         tiling.threads / table.lanes * kLeastRowsOfTeam > rows &&
         count_blocks(2 * table.lanes) >= resident) {
    table.lanes *= 2;
  }
  if (slabs.count >= resident) {
    // Blocks of small slabs do without the teams that would have no rows.
    const std::int64_t busy =
        std::int64_t{table.lanes} * power_of_two_from(std::min<std::int64_t>(
                                        divide_up(rows, kLeastRowsOfTeam), tiling.threads));
    tiling.threads = static_cast<int>(std::clamp<std::int64_t>(busy, kWarp, tiling.threads));
  }
  tiling.threads -= tiling.threads % table.lanes;
  table.column_runs = static_cast<int>(std::clamp<std::int64_t>(
      count_blocks(table.lanes) / (one_part ? resident : slabs.count), 1,
      std::min<std::int64_t>(divide_up(4, tiling.width), divide_up(packs, table.lanes))));
  const int row_cells = table.column_runs * tiling.width;
  const int streamed = count_streamed_inputs(in, slabs);
  table.row_runs = (streamed > 1 ? 2 : 4) * (row_cells > 4 ? 1 : 2);
  table.strips = divide_up(packs, table.lanes * table.column_runs);
  if (!one_part) {
    const int team_rows = sums ? kLeastRowsOfTeam : table.row_runs;
    table.parts =
        std::clamp<std::int64_t>(resident * (sums ? 1 : kWaves) / (slabs.count * table.strips), 1,
                                 divide_up(rows, tiling.threads / table.lanes * team_rows));
  }
  // Threads that would spill registers take half as many columns, which leaves each sum's order.
  constexpr int kMostRegisters = 64;
  const auto stored = std::ssize(in.expression->outputs) - in.expression->column_output_count();
  const auto values =
      count_held_values(in, slabs) + table.row_runs * (streamed + (sums ? 2 * stored : 0)) / 2;
  if (tiling.width == 8 && tiling.width * values > kMostRegisters &&
      !in.expression->has(Expression::Output::Kind::bits)) {
    tiling.width /= 2;
    if (streamed == 2) table.row_runs *= 2;
    table.strips = divide_up(2 * packs, table.lanes);
  }
  tiling.blocks = slabs.count * table.parts * table.strips;
  tiling.frame = table;
  return tiling;
}

// Where operands have a value for each column of many rows, as for each channel of an image, slabs
// let a thread load those once.
Slabs slabs_for_loads(const Operands& in) {
  constexpr std::int64_t kLeastRows = 256;
  Slabs finest;
  for (const IndexMap& map : in.maps) {
    const Slabs own = Slabs::of(map);
    const bool pays = map.inner_stride() != 0 && in.rows() / own.count >= kLeastRows;
    if (pays && own.axes > finest.axes) finest = own;
  }
  return finest;
}

// The axis along which the most bytes are neighbours, of the operands that have none in a row.
std::optional<int> find_cross_axis(const Operands& in) {
  std::optional<int> best;
  std::int64_t most = kLeastTiledElements - 1;
  for (int axis = 0; axis + 1 < in.any().rank; ++axis) {
    std::int64_t elements = 0;
    for (const IndexMap& map : in.maps) {
      if (!TransposingTiling{.across = axis}.transposes(map)) continue;
      elements += std::min(map.count, map.offset(map.count - 1) + 1);
    }
    if (elements > most) best = axis;
    most = std::max(most, elements);
  }
  return best;
}

// A side is shorter than a warp only if its axis is. Of the shapes that leave, this takes the one
// that leaves fewest threads idle, and of equal ones the squarest.
void shape_tile(TransposingTiling& tile, std::int64_t rows, std::int64_t columns, int elements) {
  const int fewest_rows = power_of_two_from(std::min<std::int64_t>(rows, kWarp));
  const int fewest_columns = power_of_two_from(std::min<std::int64_t>(columns, kWarp));
  const auto price = [&](int height) {
    const int width = elements / height;
    return std::pair(divide_up(rows, height) * divide_up(columns, width), height + width);
  };
  tile.rows = fewest_rows;
  for (int height = fewest_rows; height * fewest_columns <= elements; height *= 2) {
    if (price(height) < price(tile.rows)) tile.rows = height;
  }
  tile.columns = elements / tile.rows;
}

// There is none where the two axes are so short that most threads would idle. What they span then
// stays in the L1 cache by itself.
std::optional<Tiling> transposing(const Operands& in, int across) {
  constexpr int kWidth = 4;
  TransposingTiling tile{.across = across};
  const std::int64_t rows = in.any().sizes[across];
  bool crosses_in_packs = in.aligned && rows % kWidth == 0;
  bool packs = in.columns() % kWidth == 0;
  int widest = 1;
  for (std::size_t operand = 0; operand < in.maps.size(); ++operand) {
    const IndexMap& map = in.maps[operand];
    widest = std::max(widest, in.element_bytes(operand));
    if (!tile.transposes(map)) {
      packs = packs && in.packs(map, kWidth);
      continue;
    }
    tile.slot_bytes = std::max(tile.slot_bytes, in.element_bytes(operand));
    for (int axis = 0; axis < map.rank; ++axis) {
      crosses_in_packs = crosses_in_packs && (axis == across || map.strides[axis] % kWidth == 0);
    }
  }
  tile.cross_width = crosses_in_packs ? kWidth : 1;
  Tiling tiling{.width = packs ? kWidth : 1};
  for (int cells = in.maps.size() > 4 || widest > 4 ? 8 : 16; cells >= kWidth; cells /= 2) {
    shape_tile(tile, rows, in.columns(), cells * tiling.threads);
    tiling.blocks =
        in.rows() / rows * divide_up(rows, tile.rows) * divide_up(in.columns(), tile.columns);
    tiling.frame = tile;
    const std::int64_t places = tiling.blocks * cells * tiling.threads;
    if (places <= in.any().count * (cells > kWidth ? 2 : 4)) return tiling;
  }
  return std::nullopt;
}

}  // namespace

Tiling Tiling::of(const Expression& expression, std::span<const IndexMap> maps, bool aligned,
                  int processors) {
  const Operands in{&expression, maps.first(expression.operand_of_position(0)), aligned};
  const Slabs of_sums = Slabs::of_sums(expression, maps);
  if (expression.reduces_rows()) return in_whole_rows(in, of_sums, processors);
  if (expression.has_sums()) return in_strips(in, of_sums, processors);
  if (const std::optional<int> across = find_cross_axis(in)) {
    if (const std::optional<Tiling> tiles = transposing(in, *across)) return *tiles;
  }
  const Tiling plain = flat(in);
  // Without packs, neighbouring threads had better take neighbouring elements.
  if (plain.width < 4 || expression.has(Instruction::Kind::position)) return plain;
  const Slabs slabs = slabs_for_loads(in);
  const bool in_rows = slabs.axes > 0 || is_tabular(expression, maps);
  const bool whole_runs =
      plain.width >= std::gcd(in.columns(), 8) ||
      std::ranges::all_of(in.maps, [&](const IndexMap& map) { return in.packs(map, 8); });
  return in_rows && whole_runs ? in_strips(in, slabs, processors) : plain;
}

}  // namespace reprise::ops
