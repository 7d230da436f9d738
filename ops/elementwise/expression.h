#pragma once

// What an elementwise node computes, as plain data.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/element.h"
#include "ops/elementwise/scalar.h"

namespace reprise::ops {

/// The limits of one expression. Its operands are its inputs, its outputs and its positions.
inline constexpr std::size_t kMaxOperands = 32;
inline constexpr std::size_t kMaxInstructions = 64;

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

/// A number of either domain. Generated kernels take these as they lie in memory.
struct Constant {
  scalar::Integer integer = 0;
  float real = 0;

  friend bool operator==(const Constant&, const Constant&) = default;
};

/// Makes one value, which later instructions know by this one's index.
struct Instruction {
  enum class Kind : std::uint8_t {
    load,      ///< The element of input `operands[0]`, which is broadcast to the outputs' shape.
    constant,  ///< Constant `operands[0]`.
    uniform,  ///< The element's random number, for the key in input `operands[0]` and the offset in
              ///< constant `operands[1]`. See `random::Draw`. Elements are numbered as they lie in
              ///< the first output's memory.
    position,  ///< The element's index along axis `operands[0]` of the outputs. `operands[1]`
               ///< counts the earlier instructions of this kind.
    apply,     ///< `function` of the values `operands`.
  };

  Kind kind = Kind::apply;
  Domain domain = Domain::real;
  Function function = Function::add;
  std::array<int, 3> operands{};

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// All outputs have one shape. Every input is read before any output is written, so an output may
/// be an input, element for element. An input that no instruction loads may have any shape.
struct Expression {
  std::vector<DType> inputs;
  std::vector<Constant> constants;
  std::vector<Instruction> instructions;

  struct Output {
    int value = 0;  ///< Of the dtype's domain.
    DType dtype = DType::float32;

    friend bool operator==(const Output&, const Output&) = default;
  };
  std::vector<Output> outputs;

  /// A position is walked like an operand without memory, whose offsets are its values.
  [[nodiscard]] std::size_t operand_of_position(int number) const {
    return inputs.size() + outputs.size() + number;
  }

  friend bool operator==(const Expression&, const Expression&) = default;
};

}  // namespace reprise::ops
