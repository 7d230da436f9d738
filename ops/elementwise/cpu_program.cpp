#include "ops/elementwise/cpu_program.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <type_traits>

#include "base/layout.h"
#include "ops/kernel/wide_vectors.h"
#include "random/philox.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;
using OutputKind = Expression::Output::Kind;

constexpr std::size_t kCacheLineBytes = 64;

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

// Calls `visit(position in the tile, offset in memory)` for each element of `tile`.
template <class Visit>
void for_each_element(const Walk& walk, Tile tile, const Visit& visit) {
  const std::int64_t stride = walk.inner_stride();
  std::int64_t left_in_run = walk.inner_size() - tile.first % walk.inner_size();
  for (std::int64_t done = 0; done < tile.count; left_in_run = walk.inner_size()) {
    const std::int64_t length = std::min(left_in_run, tile.count - done);
    const std::int64_t start = walk.offset(tile.first + done);
    if (stride == 1) {
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start + i);
    } else if (stride == 0) {
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start);
    } else {
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start + i * stride);
    }
    done += length;
  }
}

void draw_uniform(float* to, const std::int64_t* key, std::uint64_t offset, Tile tile) {
  random::RandomBits bits{};
  for (std::int64_t number = tile.first; number < tile.first + tile.count; ++number) {
    if (number == tile.first || number % 4 == 0) {
      bits = random::random_bits(key[0], key[1] + offset, number / 4);
    }
    to[number - tile.first] = random::unit_interval(bits.word[number % 4]);
  }
}

void sum_rows(float* to, const float* terms, int count, std::int64_t columns) {
  with_wide_vectors([=] {
    for (std::int64_t start = 0; start < count; start += columns) {
      const double total = sum_in_lanes(columns, [=](std::int64_t i) { return terms[start + i]; });
      std::fill_n(to + start, columns, static_cast<float>(total));
    }
  });
}

void find_largest_of_rows(float* to, const float* terms, int count, std::int64_t columns) {
  for (std::int64_t start = 0; start < count; start += columns) {
    const float* const row = terms + start;
    std::fill_n(to + start, columns, std::accumulate(row, row + columns, *row, scalar::maximum));
  }
}

void add_to_columns(double* sums, const float* terms, Tile tile, std::int64_t columns) {
  const std::int64_t width = std::min<std::int64_t>(columns, tile.count);
  double* const own = sums + tile.first % columns;
  with_wide_vectors([=] {
    for (std::int64_t start = 0; start < tile.count; start += width) {
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) own[i] += terms[start + i];
    }
  });
}

Walk on_fewest_axes(const Walk& walk) {
  const Strides strides(std::span(walk.strides).first(walk.rank));
  return collapse(Shape(std::span(walk.sizes).first(walk.rank)), {&strides, 1}).front();
}

// A value gives up its slot after its last use, unless later tiles need it too.
std::vector<int> assign_slots(const Expression& expression, const std::vector<bool>& invariant) {
  const std::size_t count = expression.instructions.size();
  std::vector<std::size_t> last_use(count);
  for (std::size_t value = 0; value < count; ++value) {
    for (const int argument : expression.instructions[value].arguments()) {
      last_use[argument] = value;
    }
  }
  for (const Expression::Output& output : expression.outputs) last_use[output.value] = count;

  std::vector<int> slots;
  std::vector<std::size_t> taken_until;
  for (std::size_t value = 0; value < count; ++value) {
    auto slot = std::ranges::find_if(taken_until, [&](std::size_t end) { return end < value; });
    if (invariant[value] || slot == taken_until.end()) {
      slot = taken_until.emplace(taken_until.end());
    }
    *slot = invariant[value] ? count : last_use[value];
    slots.push_back(static_cast<int>(slot - taken_until.begin()));
  }
  return slots;
}

}  // namespace

TileProgram::TileProgram(const Expression& code, const std::vector<Walk>& operands, bool tabular,
                         std::int64_t tile_elements)
    : expression(code), columns(operands.front().inner_size()) {
  std::ranges::transform(operands, std::back_inserter(walks), on_fewest_axes);
  for (const Variation own : variations(code, operands)) {
    invariant.push_back(!own.by_row && (tabular || !own.by_column));
  }
  slots = assign_slots(code, invariant);
  const bool has_integers =
      std::ranges::count(code.instructions, Domain::integer, &Instruction::domain) > 0;
  slot_bytes = align_up(tile_elements * (has_integers ? sizeof(scalar::Integer) : sizeof(float)),
                        kCacheLineBytes);
}

std::size_t TileProgram::memory_bytes() const {
  return (std::ranges::max(slots) + 1) * slot_bytes;
}

void TileInterpreter::run(Tile tile) {
  const Expression& expression = program_->expression;
  for (std::size_t value = 0; value < expression.instructions.size(); ++value) {
    if (values_[value] == nullptr || !program_->invariant[value]) {
      values_[value] = evaluate(value, tile);
    }
  }
  double* sums = sums_;
  for (std::size_t output = 0; output < expression.outputs.size(); ++output) {
    if (expression.outputs[output].kind != OutputKind::column_sum) {
      store(output, tile);
      continue;
    }
    const auto* const terms = static_cast<const float*>(values_[expression.outputs[output].value]);
    add_to_columns(sums, terms, tile, program_->columns);
    sums += program_->columns;
  }
}

const void* TileInterpreter::evaluate(std::size_t value, Tile tile) const {
  const Expression& expression = program_->expression;
  const Instruction& instruction = expression.instructions[value];
  void* const slot = memory_ + program_->slots[value] * program_->slot_bytes;
  auto* const reals = static_cast<float*>(slot);
  auto* const integers = static_cast<scalar::Integer*>(slot);
  const auto [a, b, c] = instruction.operands;
  switch (instruction.kind) {
    case Kind::load:
      return load(value, slot, tile);
    case Kind::constant:
      if (instruction.domain == Domain::real) {
        std::fill_n(reals, tile.count, expression.constants[a].real);
      } else {
        std::fill_n(integers, tile.count, expression.constants[a].integer);
      }
      break;
    case Kind::uniform:
      draw_uniform(reals, static_cast<const std::int64_t*>(launch_->inputs[a]),
                   expression.constants[b].integer, tile);
      break;
    case Kind::position:
      for_each_element(program_->walks[expression.operand_of_position(b)], tile,
                       [&](std::int64_t i, std::int64_t at) { integers[i] = at; });
      break;
    case Kind::row_sum:
      sum_rows(reals, static_cast<const float*>(values_[a]), tile.count, program_->columns);
      break;
    case Kind::row_max:
      find_largest_of_rows(reals, static_cast<const float*>(values_[a]), tile.count,
                           program_->columns);
      break;
    case Kind::apply:
      traits_of(instruction.function)
          .over_tile(slot, {values_[a], values_[b], values_[c]}, tile.count);
      break;
  }
  return slot;
}

const void* TileInterpreter::load(std::size_t value, void* slot, Tile tile) const {
  const Expression& expression = program_->expression;
  const int input = expression.instructions[value].operands[0];
  const Walk& walk = program_->walks[input];
  // What a later output takes cannot stay where it lies, since an earlier one may overwrite that.
  const bool is_stored_late = std::ranges::count(std::span(expression.outputs).subspan(1), value,
                                                 &Expression::Output::value) > 0;
  if (expression.inputs[input] == DType::float32 && walk.inner_stride() == 1 && !is_stored_late &&
      tile.first % walk.inner_size() + tile.count <= walk.inner_size()) {
    return static_cast<const float*>(launch_->inputs[input]) + walk.offset(tile.first);
  }
  with_element_type(expression.inputs[input], [&]<class T>(T) {
    const auto* const from = static_cast<const T*>(launch_->inputs[input]);
    auto* const to = static_cast<Held<T>*>(slot);
    for_each_element(walk, tile, [=](std::int64_t i, std::int64_t at) { to[i] = widen(from[at]); });
  });
  return slot;
}

void TileInterpreter::store(std::size_t output, Tile tile) const {
  const Expression::Output& result = program_->expression.outputs[output];
  const Walk& walk = program_->walks[program_->expression.inputs.size() + output];
  with_element_type(result.dtype, [&]<class T>(T) {
    const auto* const from = static_cast<const Held<T>*>(values_[result.value]);
    auto* const to = static_cast<T*>(launch_->outputs[output]);
    if (result.kind == OutputKind::each) {
      for_each_element(walk, tile,
                       [=](std::int64_t i, std::int64_t at) { to[at] = narrow<T>(from[i]); });
      return;
    }
    for (std::int64_t i = 0; i < tile.count; i += program_->columns) {
      to[walk.offset(tile.first + i)] = narrow<T>(from[i]);
    }
  });
}

}  // namespace reprise::ops
