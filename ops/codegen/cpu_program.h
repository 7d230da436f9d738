#pragma once

// Interprets an expression one tile at a time: each instruction is a simple loop over values that
// stay in the cache.

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/codegen/elementwise.h"

namespace reprise::ops {

inline constexpr std::int64_t kPanelTiles = 16;

/// Whether neighbouring rows of an operand lie side by side, while the elements of a row do not.
[[nodiscard]] bool lies_by_columns(const IndexMap& map);

/// An expression made ready for the index maps of one signature.
struct TileProgram {
  Expression expression;
  std::vector<IndexMap> maps;    ///< Each on as few axes as it allows by itself.
  std::vector<IndexMap> tables;  ///< As they were given, with the columns on the last axis.
  std::int64_t columns = 0;
  /// For each instruction, whether it is the same in all tiles of one `TileInterpreter`.
  std::vector<bool> invariant;
  /// For each instruction, whether it is computed for one element of each row, and then repeated.
  std::vector<bool> once_a_row;
  std::vector<int> slots;  ///< For each instruction, where its values are held.
  std::size_t slot_bytes = 0;
  /// For each instruction, the float32 output whose memory could hold its values, or else -1.
  std::vector<int> homes;
  /// For each instruction: if it loads an operand that lies by columns, the number of its panel,
  /// and else -1. A panel holds the rows of `kPanelTiles` tiles, so that whole cache lines are
  /// read.
  std::vector<int> panels;

  /// With `tabular`, an interpreter's tiles start in one column, and have whole rows or part of
  /// one.
  TileProgram(const Expression& code, const std::vector<IndexMap>& operands, bool tabular,
              std::int64_t tile_elements);

  [[nodiscard]] std::size_t memory_bytes() const;
};

/// The numbers of a tile's elements, in the order of the index maps.
struct Tile {
  std::int64_t first = 0;
  int count = 0;
  std::int64_t rows_left = 0;  ///< Its own, and those of the tiles that follow on below it.
};

class TileInterpreter {
 public:
  /// `memory` has `program.memory_bytes()`. Column sums are added to `sums`, which is [sums,
  /// columns].
  TileInterpreter(const TileProgram& program, const Launch& launch, std::byte* memory,
                  double* sums);

  /// No tile is longer than the first one, and all but the last are as long.
  void run(Tile tile);

 private:
  [[nodiscard]] const void* evaluate(std::size_t value, Tile tile) const;
  void apply_once_a_row(const Instruction& instruction, float* to, Tile tile) const;
  [[nodiscard]] const void* load(std::size_t value, void* slot, Tile tile) const;
  [[nodiscard]] const void* load_from_panel(std::size_t value, Tile tile) const;
  [[nodiscard]] float* home_of(std::size_t value, Tile tile) const;
  void store(std::size_t output, Tile tile) const;

  const TileProgram* program_;
  const Launch* launch_;
  std::byte* memory_;
  double* sums_;
  std::int64_t tiles_done_ = 0;
  std::int64_t whole_tile_ = 0;                 ///< The elements of the first.
  std::bitset<kMaxOperands> overwrites_input_;  ///< For each output.
  std::array<const void*, kMaxInstructions> values_{};
};

}  // namespace reprise::ops
