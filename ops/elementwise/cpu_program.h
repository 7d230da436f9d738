#pragma once

// Interprets an expression one tile at a time: each instruction is a simple loop over values that
// stay in the cache.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/elementwise/elementwise.h"

namespace reprise::ops {

/// An expression made ready for the walks of one signature.
struct TileProgram {
  Expression expression;
  std::vector<Walk> walks;  ///< Each on as few axes as it allows by itself.
  std::int64_t columns = 0;
  /// For each instruction, whether it is the same in all tiles of one `TileInterpreter`.
  std::vector<bool> invariant;
  std::vector<int> slots;  ///< For each instruction, where its values are held.
  std::size_t slot_bytes = 0;

  /// With `tabular`, an interpreter's tiles start in one column, and have whole rows or part of
  /// one.
  TileProgram(const Expression& code, const std::vector<Walk>& operands, bool tabular,
              std::int64_t tile_elements);

  [[nodiscard]] std::size_t memory_bytes() const;
};

/// The numbers of a tile's elements, in the order of the walks.
struct Tile {
  std::int64_t first = 0;
  int count = 0;
};

class TileInterpreter {
 public:
  /// `memory` has `program.memory_bytes()`. Column sums are added to `sums`, which is [sums,
  /// columns].
  TileInterpreter(const TileProgram& program, const Launch& launch, std::byte* memory, double* sums)
      : program_(&program), launch_(&launch), memory_(memory), sums_(sums) {}

  /// No tile is longer than the first one.
  void run(Tile tile);

 private:
  [[nodiscard]] const void* evaluate(std::size_t value, Tile tile) const;
  [[nodiscard]] const void* load(std::size_t value, void* slot, Tile tile) const;
  void store(std::size_t output, Tile tile) const;

  const TileProgram* program_;
  const Launch* launch_;
  std::byte* memory_;
  double* sums_;
  std::array<const void*, kMaxInstructions> values_{};
};

}  // namespace reprise::ops
