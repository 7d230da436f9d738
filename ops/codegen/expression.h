#pragma once

// What an elementwise node computes, as plain data.

#include <array>
#include <bit>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/element.h"
#include "ops/codegen/scalar.h"

namespace reprise::ops {

/// The limits of one expression. Its operands are its inputs, its outputs and its positions.
inline constexpr std::size_t kMaxOperands = 32;
inline constexpr std::size_t kMaxInstructions = 160;
inline constexpr std::size_t kMaxConstants = 64;
/// A GPU holds a row that is summed in the registers of one block.
inline constexpr std::int64_t kLongestSummedRow = 8192;
/// From this many elements on, a GPU turns an operand whose axes are in another order in tiles.
inline constexpr std::int64_t kLeastTiledElements = 1 << 14;

/// How a value is held between its load and its store: as a float or as a `scalar::Integer`.
enum class Domain : std::uint8_t { real, integer };

constexpr Domain domain_of(DType dtype) {
  return is_floating(dtype) ? Domain::real : Domain::integer;
}

/// The functions of scalar.h.
enum class Function : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  negate,
  relu,
  sigmoid,
  tanh,
  exp,
  expm1,
  log,
  sqrt,
  rsqrt,
  log1p,
  pow,
  sin,
  cos,
  erf,
  abs,
  sign,
  floor,
  ceil,
  round,
  remainder,
  floor_divide,
  maximum,
  minimum,
  silu,
  silu_slope,
  gelu,
  gelu_slope,
  gelu_tanh,
  gelu_tanh_slope,
  equal,
  not_equal,
  less,
  is_finite,
  less_equal,
  select,
  add_integers,
  subtract_integers,
  multiply_integers,
  clamp_integer,
  maximum_integers,
  minimum_integers,
  equal_integers,
  not_equal_integers,
  less_integers,
  less_equal_integers,
  select_integers,
  remainder_integers,
  floor_divide_integers,
  pow_integers,
  round_to_bfloat16,
  round_to_float16,
  wrap_to_int32,
  wrap_to_uint8,
  truth_to_real,
  truth_to_integer,
  to_real,
  to_integer,
};

inline constexpr int kFunctionCount = static_cast<int>(Function::to_integer) + 1;

struct FunctionTraits {
  std::string_view name;  ///< In scalar.h.
  int arity = 0;
  Domain operands = Domain::real;
  Domain result = Domain::real;
  /// Applies it to `count` elements on the host. No operand overlaps the result.
  void (*over_tile)(void* result, const std::array<const void*, 3>& operands, int count) noexcept;
};

[[nodiscard]] const FunctionTraits& traits_of(Function function);

/// What storing as `dtype` and loading again does to a value.
[[nodiscard]] std::optional<Function> narrowing_to(DType dtype);

/// A number of either domain. Generated kernels take these as they lie in memory.
struct Constant {
  scalar::Integer integer = 0;
  float real = 0;

  /// By their bits, so that NaN equals itself and 0 differs from -0.
  friend bool operator==(const Constant& a, const Constant& b) {
    return a.integer == b.integer &&
           std::bit_cast<std::uint32_t>(a.real) == std::bit_cast<std::uint32_t>(b.real);
  }
};

/// Makes one value, which later instructions know by this one's index.
struct Instruction {
  enum class Kind : std::uint8_t {
    load,      ///< The element of input `operands[0]`, which is broadcast to the outputs' shape.
    constant,  ///< Constant `operands[0]`.
    uniform,  ///< The element's random number, for the key in input `operands[0]` and the offset in
              ///< constant `operands[1]`. See `random::Draw`. Elements are numbered in the order
              ///< of the node's `IterationSpace`.
    position,  ///< The element's index along axis `operands[0]` of the outputs. `operands[1]`
               ///< counts the earlier instructions of this kind.
    apply,     ///< `function` of the values `operands`.
    row_sum,   ///< The sum of the real value `operands[0]` over the element's row.
    row_max,   ///< Likewise the largest, or NaN if there is one.
    bit,       ///< 1 or 0, from the `bits` that input `operands[0]` holds. Only a GPU runs it.
  };

  Kind kind = Kind::apply;
  Domain domain = Domain::real;
  Function function = Function::add;
  std::array<int, 3> operands{};

  /// The earlier values that it takes, which are the first of `operands`.
  [[nodiscard]] std::span<const int> arguments() const;

  friend auto operator<=>(const Instruction&, const Instruction&) = default;
};

/// Every input is read before any output is written, so an output may be an input, element for
/// element. An input that no instruction loads may have any shape.
struct Expression {
  std::vector<DType> inputs;
  std::vector<Constant> constants;
  std::vector<Instruction> instructions;

  struct Output {
    enum class Kind : std::uint8_t {
      each,        ///< The value of each element.
      per_row,     ///< A value that is the same along a row, once. The expression `reduces_rows`.
      column_sum,  ///< The sum of a real value over each column of each slab. See `IterationSpace`.
      column_max,  ///< Likewise the largest, or NaN if there is one.
      bits,  ///< Whether each value is nonzero, eight to a byte, in the elements' order. Only a GPU
      ///< runs it, where a thread can take eight neighbours.
    };

    int value = 0;  ///< Of the dtype's domain.
    DType dtype = DType::float32;
    Kind kind = Kind::each;

    [[nodiscard]] bool reduces_columns() const {
      return kind == Kind::column_sum || kind == Kind::column_max;
    }

    friend bool operator==(const Output&, const Output&) = default;
  };
  std::vector<Output> outputs;

  [[nodiscard]] bool has(Instruction::Kind kind) const;
  [[nodiscard]] bool has(Output::Kind kind) const;
  /// Whether an instruction loads the elements of `input`.
  [[nodiscard]] bool loads(std::size_t input) const;
  /// Of an input, or of an output after them.
  [[nodiscard]] DType dtype_of(std::size_t operand) const {
    return operand < inputs.size() ? inputs[operand] : outputs[operand - inputs.size()].dtype;
  }
  [[nodiscard]] int column_output_count() const;
  [[nodiscard]] bool reduces_rows() const {
    return has(Instruction::Kind::row_sum) || has(Instruction::Kind::row_max);
  }
  [[nodiscard]] bool has_sums() const { return reduces_rows() || column_output_count() > 0; }

  /// A position is walked like an operand without memory, whose offsets are its values.
  [[nodiscard]] std::size_t operand_of_position(int number) const {
    return inputs.size() + outputs.size() + number;
  }

  friend bool operator==(const Expression&, const Expression&) = default;
};

}  // namespace reprise::ops
