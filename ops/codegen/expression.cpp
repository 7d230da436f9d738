#include "ops/codegen/expression.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "ops/codegen/cpu_math.h"
#include "ops/kernel/wide_vectors.h"

namespace reprise::ops {
namespace {

template <class T>
constexpr Domain kDomainOf = std::is_same_v<T, float> ? Domain::real : Domain::integer;

template <auto kFunction, class Result, class Operand, int kArity>
void over_tile(void* result, const std::array<const void*, 3>& operands, int count) noexcept {
  auto* const out = static_cast<Result*>(result);
  const auto operand = [operands](int which, int i) {
    return static_cast<const Operand*>(operands[which])[i];
  };
  with_wide_vectors([=] {
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      if constexpr (kArity == 1) {
        out[i] = kFunction(operand(0, i));
      } else if constexpr (kArity == 2) {
        out[i] = kFunction(operand(0, i), operand(1, i));
      } else {
        out[i] = kFunction(operand(0, i), operand(1, i), operand(2, i));
      }
    }
  });
}

template <Function kFunction>
void over_tile_at_cost(void* result, const std::array<const void*, 3>& operands,
                       int count) noexcept {
  costly_over_tile(kFunction, result, operands, count);
}

template <auto kFunction, class Result, class Operand, class... Others>
constexpr FunctionTraits traits(std::string_view name, Result (*)(Operand, Others...)) {
  constexpr int kArity = 1 + sizeof...(Others);
  return {.name = name,
          .arity = kArity,
          .operands = kDomainOf<Operand>,
          .result = kDomainOf<Result>,
          .over_tile = over_tile<kFunction, Result, Operand, kArity>};
}

template <Function kFunction, class... Operands>
constexpr FunctionTraits costly_traits(std::string_view name, float (*)(Operands...)) {
  return {.name = name, .arity = sizeof...(Operands), .over_tile = over_tile_at_cost<kFunction>};
}

constexpr auto kTraits = [] {
  std::array<FunctionTraits, kFunctionCount> table{};
#define REPRISE_DESCRIBE(name) \
  table[static_cast<int>(Function::name)] = traits<scalar::name>(#name, scalar::name)
#define REPRISE_DESCRIBE_COSTLY(name) \
  table[static_cast<int>(Function::name)] = costly_traits<Function::name>(#name, scalar::name)
  REPRISE_DESCRIBE(add);
  REPRISE_DESCRIBE(subtract);
  REPRISE_DESCRIBE(multiply);
  REPRISE_DESCRIBE(divide);
  REPRISE_DESCRIBE(negate);
  REPRISE_DESCRIBE(relu);
  REPRISE_DESCRIBE_COSTLY(sigmoid);
  REPRISE_DESCRIBE_COSTLY(tanh);
  REPRISE_DESCRIBE_COSTLY(exp);
  REPRISE_DESCRIBE_COSTLY(expm1);
  REPRISE_DESCRIBE_COSTLY(log);
  REPRISE_DESCRIBE(sqrt);
  REPRISE_DESCRIBE(rsqrt);
  REPRISE_DESCRIBE_COSTLY(log1p);
  REPRISE_DESCRIBE_COSTLY(pow);
  REPRISE_DESCRIBE_COSTLY(sin);
  REPRISE_DESCRIBE_COSTLY(cos);
  REPRISE_DESCRIBE_COSTLY(erf);
  REPRISE_DESCRIBE(abs);
  REPRISE_DESCRIBE(sign);
  REPRISE_DESCRIBE(floor);
  REPRISE_DESCRIBE(ceil);
  REPRISE_DESCRIBE(round);
  REPRISE_DESCRIBE_COSTLY(remainder);
  REPRISE_DESCRIBE_COSTLY(floor_divide);
  REPRISE_DESCRIBE(maximum);
  REPRISE_DESCRIBE(minimum);
  REPRISE_DESCRIBE_COSTLY(silu);
  REPRISE_DESCRIBE_COSTLY(silu_slope);
  REPRISE_DESCRIBE_COSTLY(gelu);
  REPRISE_DESCRIBE_COSTLY(gelu_slope);
  REPRISE_DESCRIBE_COSTLY(gelu_tanh);
  REPRISE_DESCRIBE_COSTLY(gelu_tanh_slope);
  REPRISE_DESCRIBE(equal);
  REPRISE_DESCRIBE(not_equal);
  REPRISE_DESCRIBE(less);
  REPRISE_DESCRIBE(is_finite);
  REPRISE_DESCRIBE(less_equal);
  REPRISE_DESCRIBE(select);
  REPRISE_DESCRIBE(add_integers);
  REPRISE_DESCRIBE(subtract_integers);
  REPRISE_DESCRIBE(multiply_integers);
  REPRISE_DESCRIBE(clamp_integer);
  REPRISE_DESCRIBE(maximum_integers);
  REPRISE_DESCRIBE(minimum_integers);
  REPRISE_DESCRIBE(equal_integers);
  REPRISE_DESCRIBE(not_equal_integers);
  REPRISE_DESCRIBE(less_integers);
  REPRISE_DESCRIBE(less_equal_integers);
  REPRISE_DESCRIBE(select_integers);
  REPRISE_DESCRIBE(remainder_integers);
  REPRISE_DESCRIBE(floor_divide_integers);
  REPRISE_DESCRIBE(pow_integers);
  REPRISE_DESCRIBE(round_to_bfloat16);
  REPRISE_DESCRIBE(round_to_float16);
  REPRISE_DESCRIBE(wrap_to_int32);
  REPRISE_DESCRIBE(wrap_to_uint8);
  REPRISE_DESCRIBE(truth_to_real);
  REPRISE_DESCRIBE(truth_to_integer);
  REPRISE_DESCRIBE(to_real);
  REPRISE_DESCRIBE(to_integer);
#undef REPRISE_DESCRIBE_COSTLY
#undef REPRISE_DESCRIBE
  return table;
}();

}  // namespace

const FunctionTraits& traits_of(Function function) {
  return kTraits[static_cast<std::size_t>(function)];
}

std::optional<Function> narrowing_to(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return Function::round_to_bfloat16;
    case DType::float16:
      return Function::round_to_float16;
    case DType::int32:
      return Function::wrap_to_int32;
    case DType::uint8:
      return Function::wrap_to_uint8;
    case DType::float32:
    case DType::int64:
    case DType::boolean:
      return std::nullopt;
  }
  refuse_dtype(dtype);
}

std::span<const int> Instruction::arguments() const {
  if (kind == Kind::apply) return std::span(operands).first(traits_of(function).arity);
  return std::span(operands).first(kind == Kind::row_sum || kind == Kind::row_max ? 1 : 0);
}

bool Expression::has(Instruction::Kind kind) const {
  return std::ranges::find(instructions, kind, &Instruction::kind) != instructions.end();
}

bool Expression::has(Output::Kind kind) const {
  return std::ranges::find(outputs, kind, &Output::kind) != outputs.end();
}

bool Expression::loads(std::size_t input) const {
  return std::ranges::any_of(instructions, [input](const Instruction& instruction) {
    return instruction.kind == Instruction::Kind::load &&
           std::cmp_equal(instruction.operands[0], input);
  });
}

int Expression::column_output_count() const {
  return static_cast<int>(std::ranges::count_if(outputs, &Output::reduces_columns));
}

}  // namespace reprise::ops
