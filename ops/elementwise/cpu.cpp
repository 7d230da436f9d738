// Interprets an expression one tile at a time: each instruction is a simple loop over values that
// stay in the first-level cache.

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "ops/elementwise/elementwise.h"
#include "ops/kernel/parallel.h"
#include "random/philox.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

constexpr int kTile = 256;

union alignas(64) Tile {
  std::array<float, kTile> reals;
  std::array<scalar::Integer, kTile> integers;
};

/// The numbers of a tile's elements, in the order of the walks.
struct Range {
  std::int64_t first = 0;
  int count = 0;
};

template <class T>
using Held = std::conditional_t<std::is_integral_v<T>, scalar::Integer, float>;

template <class T>
Held<T> widen(T element) {
  if constexpr (std::is_integral_v<T>) {
    return element;
  } else {
    return to_float(element);
  }
}

template <class T>
T narrow(Held<T> value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(value);
  } else {
    return from_float<T>(value);
  }
}

// Calls `visit(position in the tile, offset in memory)` for each element of `range`.
template <class Visit>
void for_each_element(const Walk& walk, Range range, const Visit& visit) {
  const std::int64_t stride = walk.inner_stride();
  std::int64_t left_in_run = walk.inner_size() - range.first % walk.inner_size();
  for (std::int64_t done = 0; done < range.count; left_in_run = walk.inner_size()) {
    const std::int64_t length = std::min(left_in_run, range.count - done);
    const std::int64_t start = walk.offset(range.first + done);
    if (stride == 1) {
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start + i);
    } else {
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start + i * stride);
    }
    done += length;
  }
}

void draw_uniform(float* tile, const std::int64_t* key, std::uint64_t offset, Range range) {
  for (int i = 0; i < range.count; i += 4) {
    const random::RandomBits bits = random::random_bits(key[0], key[1] + offset,  //
                                                        (range.first + i) / 4);
    for (int word = 0; word < 4; ++word) tile[i + word] = random::unit_interval(bits.word[word]);
  }
}

/// The state of one thread.
class Interpreter {
 public:
  Interpreter(const Expression& expression, std::span<const Walk> walks, const Launch& launch)
      : expression_(&expression), walks_(walks), launch_(&launch) {}

  /// No range is longer than the first one.
  void run(Range range) {
    for (std::size_t index = 0; index < expression_->instructions.size(); ++index) {
      const Instruction& instruction = expression_->instructions[index];
      if (values_[index] == nullptr || !is_invariant(instruction)) {
        values_[index] = evaluate(instruction, tiles_[index], range);
      }
    }
    for (std::size_t output = 0; output < expression_->outputs.size(); ++output) {
      store(output, range);
    }
  }

 private:
  [[nodiscard]] bool is_invariant(const Instruction& instruction) const {
    if (instruction.kind != Kind::load) return instruction.kind == Kind::constant;
    const Walk& walk = walks_[instruction.operands[0]];
    return walk.strides == decltype(walk.strides){};
  }

  const void* evaluate(const Instruction& instruction, Tile& tile, Range range) const {
    const auto [a, b, c] = instruction.operands;
    switch (instruction.kind) {
      case Kind::load:
        return load(a, tile, range);
      case Kind::constant:
        if (instruction.domain == Domain::real) {
          std::fill_n(tile.reals.begin(), range.count, expression_->constants[a].real);
        } else {
          std::fill_n(tile.integers.begin(), range.count, expression_->constants[a].integer);
        }
        break;
      case Kind::uniform:
        draw_uniform(tile.reals.data(), static_cast<const std::int64_t*>(launch_->inputs[a]),
                     expression_->constants[b].integer, range);
        break;
      case Kind::position:
        for_each_element(walks_[expression_->operand_of_position(b)], range,
                         [&](std::int64_t i, std::int64_t at) { tile.integers[i] = at; });
        break;
      case Kind::apply:
        traits_of(instruction.function)
            .over_tile(&tile, {values_[a], values_[b], values_[c]}, range.count);
        break;
    }
    return &tile;
  }

  const void* load(int input, Tile& tile, Range range) const {
    const Walk& walk = walks_[input];
    const DType dtype = expression_->inputs[input];
    if (dtype == DType::float32 && walk.rank == 1 && walk.inner_stride() == 1 &&
        !is_stored_late(input)) {
      return static_cast<const float*>(launch_->inputs[input]) + range.first;
    }
    with_element_type(dtype, [&]<class T>(T) {
      const auto* const from = static_cast<const T*>(launch_->inputs[input]);
      auto* const to = reinterpret_cast<Held<T>*>(&tile);
      for_each_element(walk, range,
                       [=](std::int64_t i, std::int64_t at) { to[i] = widen(from[at]); });
    });
    return &tile;
  }

  // Such an input cannot be used where it lies, since an earlier output may have overwritten it.
  [[nodiscard]] bool is_stored_late(int input) const {
    return std::ranges::any_of(std::span(expression_->outputs).subspan(1), [&](const auto& output) {
      const Instruction& source = expression_->instructions[output.value];
      return source.kind == Kind::load && source.operands[0] == input;
    });
  }

  void store(std::size_t output, Range range) const {
    const Expression::Output& result = expression_->outputs[output];
    with_element_type(result.dtype, [&]<class T>(T) {
      const auto* const from = static_cast<const Held<T>*>(values_[result.value]);
      auto* const to = static_cast<T*>(launch_->outputs[output]);
      for_each_element(walks_[expression_->inputs.size() + output], range,
                       [=](std::int64_t i, std::int64_t at) { to[at] = narrow<T>(from[i]); });
    });
  }

  std::array<Tile, kMaxInstructions>
      tiles_;  ///< Not cleared, which would cost more than small ops.
  std::array<const void*, kMaxInstructions> values_{};
  const Expression* expression_;
  std::span<const Walk> walks_;
  const Launch* launch_;
};

}  // namespace

Kernel Elementwise::cpu(const Device& /*device*/, const Signature& signature) const {
  return {.launch = [code = expression, operands = walks(signature)](const Launch& launch) {
    const std::int64_t count = operands.back().count;
    const auto run_tiles = [&](std::int64_t begin, std::int64_t end) noexcept {
      Interpreter interpreter(code, operands, launch);
      for (std::int64_t first = begin * kTile; first < end * kTile; first += kTile) {
        interpreter.run({first, static_cast<int>(std::min<std::int64_t>(kTile, count - first))});
      }
    };
    parallel_for(divide_up(count, kTile), kTile * std::ssize(code.instructions) / 2, run_tiles);
  }};
}

}  // namespace reprise::ops
