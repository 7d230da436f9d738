#include "ops/codegen/cpu_program.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <type_traits>
#include <utility>

#include "base/layout.h"
#include "ops/kernel/wide_vectors.h"
#include "random/philox.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;
using OutputKind = Expression::Output::Kind;

constexpr std::size_t kCacheLineBytes = 64;
constexpr std::int64_t kLeastRepeats = 64;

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
void for_each_element(const IndexMap& map, Tile tile, const Visit& visit) {
  const std::int64_t stride = map.inner_stride();
  const std::int64_t size = map.inner_size();
  // Runs are evenly spaced along the next axis, which spares most of the divisions of `offset`.
  const int next = std::max(map.rank - 2, 0);
  std::int64_t skipped = tile.first % size;
  std::int64_t run = 0;
  std::int64_t runs_left = 0;
  for (std::int64_t done = 0; done < tile.count; skipped = 0, run += map.strides[next]) {
    if (runs_left-- == 0) {
      run = map.offset(tile.first + done - skipped);
      runs_left = map.sizes[next] - 1 - (tile.first + done) / size % map.sizes[next];
    }
    const std::int64_t length = std::min(size - skipped, tile.count - done);
    const std::int64_t start = run + skipped * stride;
    if (stride == 1) {
#pragma omp simd
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start + i);
    } else if (stride == 0) {
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start);
    } else {
      for (std::int64_t i = 0; i < length; ++i) visit(done + i, start + i * stride);
    }
    done += length;
  }
}

bool is_one_run(const IndexMap& map, Tile tile) {
  return map.inner_stride() == 1 &&
         (map.rank == 1 || tile.first % map.inner_size() + tile.count <= map.inner_size());
}

// Copies `rows` rows of `width` elements, from that of number `first`, into dense ones.
template <class T>
void transpose(Held<T>* to, const T* from, const IndexMap& map, std::int64_t first,
               std::int64_t rows, std::int64_t width) {
  constexpr std::int64_t kMostRows = 16;
  constexpr std::int64_t kColumnsAhead = 16;
  const std::int64_t height = map.sizes[map.rank - 2];
  const std::int64_t stride = map.inner_stride();
  for (std::int64_t row = 0; row < rows;) {
    const std::int64_t number = first + row * map.inner_size();
    const std::int64_t count =
        std::min({kMostRows, rows - row, height - number / map.inner_size() % height});
    const T* const corner = from + map.offset(number);
    for (std::int64_t x = 0; x < width; ++x) {
      prefetch(corner + std::min(x + kColumnsAhead, width - 1) * stride + count - 1, 1);
#pragma GCC unroll 4
      for (std::int64_t y = 0; y < count; ++y) {
        to[(row + y) * width + x] = widen(corner[x * stride + y]);
      }
    }
    row += count;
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

void add_to_columns(double* sums, const float* terms, Tile tile, std::int64_t columns,
                    OutputKind kind) {
  const std::int64_t width = std::min<std::int64_t>(columns, tile.count);
  double* const own = sums + tile.first % columns;
  if (kind == OutputKind::column_max) {
    for (std::int64_t i = 0; i < tile.count; ++i) {
      own[i % width] = scalar::maximum(static_cast<float>(own[i % width]), terms[i]);
    }
    return;
  }
  with_wide_vectors([=] {
    for (std::int64_t start = 0; start < tile.count; start += width) {
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) own[i] += terms[start + i];
    }
  });
}

// Whether repeating its result `kLeastRepeats` times is faster than computing them all.
bool is_costly(const Instruction& instruction) {
  using enum Function;
  constexpr std::array kCostly{divide, sqrt, rsqrt, exp, log, sigmoid, tanh, pow};
  return instruction.kind == Kind::apply && std::ranges::count(kCostly, instruction.function) > 0;
}

IndexMap on_fewest_axes(const IndexMap& map) {
  const Strides strides(std::span(map.strides).first(map.rank));
  return collapse(Shape(std::span(map.sizes).first(map.rank)), {&strides, 1}).front();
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

bool lies_by_columns(const IndexMap& map) {
  return map.rank > 1 && map.inner_stride() > 1 && map.strides[map.rank - 2] == 1;
}

TileProgram::TileProgram(const Expression& code, const std::vector<IndexMap>& operands,
                         bool tabular, std::int64_t tile_elements)
    : expression(code), tables(operands), columns(operands.front().inner_size()) {
  std::ranges::transform(operands, std::back_inserter(maps), on_fewest_axes);
  for (const Variation own : variations(code, operands)) {
    invariant.push_back(!own.by_row && (tabular || !own.by_column));
    const Instruction& instruction = code.instructions[once_a_row.size()];
    once_a_row.push_back(tabular && columns >= kLeastRepeats && !own.by_column &&
                         is_costly(instruction));
  }
  slots = assign_slots(code, invariant);
  const bool has_integers =
      std::ranges::count(code.instructions, Domain::integer, &Instruction::domain) > 0;
  slot_bytes = align_up(tile_elements * (has_integers ? sizeof(scalar::Integer) : sizeof(float)),
                        kCacheLineBytes);
  int panel_count = 0;
  for (const Instruction& instruction : code.instructions) {
    const bool has_panel = tabular && instruction.kind == Kind::load &&
                           lies_by_columns(operands[instruction.operands[0]]);
    panels.push_back(has_panel ? panel_count++ : -1);
  }
  homes.assign(code.instructions.size(), -1);
  for (int index = 0; index < std::ssize(code.outputs); ++index) {
    const Expression::Output& output = code.outputs[index];
    if (output.kind == OutputKind::each && output.dtype == DType::float32 &&
        code.instructions[output.value].kind == Kind::apply && !invariant[output.value]) {
      homes[output.value] = index;
    }
  }
}

std::size_t TileProgram::memory_bytes() const {
  return (std::ranges::max(slots) + 1 + (std::ranges::max(panels) + 1) * kPanelTiles) * slot_bytes;
}

TileInterpreter::TileInterpreter(const TileProgram& program, const Launch& launch,
                                 std::byte* memory, double* sums)
    : program_(&program), launch_(&launch), memory_(memory), sums_(sums) {
  for (std::size_t output = 0; output < launch.outputs.size(); ++output) {
    overwrites_input_[output] = std::ranges::count(launch.inputs, launch.outputs[output]) > 0;
  }
}

void TileInterpreter::run(Tile tile) {
  if (tiles_done_ == 0) whole_tile_ = tile.count;
  const Expression& expression = program_->expression;
  for (std::size_t value = 0; value < expression.instructions.size(); ++value) {
    if (values_[value] == nullptr || !program_->invariant[value]) {
      values_[value] = evaluate(value, tile);
    }
  }
  double* sums = sums_;
  for (std::size_t output = 0; output < expression.outputs.size(); ++output) {
    if (!expression.outputs[output].reduces_columns()) {
      store(output, tile);
      continue;
    }
    const auto* const terms = static_cast<const float*>(values_[expression.outputs[output].value]);
    add_to_columns(sums, terms, tile, program_->columns, expression.outputs[output].kind);
    sums += program_->columns;
  }
  ++tiles_done_;
}

// Computing a value straight into its output saves a copy, and hides the wait for that memory.
float* TileInterpreter::home_of(std::size_t value, Tile tile) const {
  const int output = program_->homes[value];
  if (output < 0 || overwrites_input_[output]) return nullptr;
  const IndexMap& map = program_->maps[program_->expression.inputs.size() + output];
  if (!is_one_run(map, tile)) return nullptr;
  return static_cast<float*>(launch_->outputs[output]) + map.offset(tile.first);
}

const void* TileInterpreter::evaluate(std::size_t value, Tile tile) const {
  const Expression& expression = program_->expression;
  const Instruction& instruction = expression.instructions[value];
  void* slot = home_of(value, tile);
  if (slot == nullptr) slot = memory_ + program_->slots[value] * program_->slot_bytes;
  auto* const reals = static_cast<float*>(slot);
  auto* const integers = static_cast<scalar::Integer*>(slot);
  const auto [a, b, c] = instruction.operands;
  switch (instruction.kind) {
    case Kind::load:
      return program_->panels[value] < 0 ? load(value, slot, tile) : load_from_panel(value, tile);
    case Kind::constant:
      if (instruction.domain == Domain::real) {
        std::fill_n(reals, tile.count, expression.constants[a].real);
      } else {
        std::fill_n(integers, tile.count, expression.constants[a].integer);
      }
      break;
    case Kind::bit:
      throw InternalError("the CPU has no packed masks");
    case Kind::uniform:
      draw_uniform(reals, static_cast<const std::int64_t*>(launch_->inputs[a]),
                   expression.constants[b].integer, tile);
      break;
    case Kind::position:
      for_each_element(program_->maps[expression.operand_of_position(b)], tile,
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
      if (program_->once_a_row[value]) {
        apply_once_a_row(instruction, reals, tile);
        break;
      }
      traits_of(instruction.function)
          .over_tile(slot, {values_[a], values_[b], values_[c]}, tile.count);
      break;
  }
  return slot;
}

void TileInterpreter::apply_once_a_row(const Instruction& instruction, float* to, Tile tile) const {
  const std::int64_t width = std::min<std::int64_t>(program_->columns, tile.count);
  for (std::int64_t start = 0; start < tile.count; start += width) {
    std::array<const void*, 3> operands{};
    std::ranges::transform(instruction.arguments(), operands.begin(), [&](int argument) {
      return static_cast<const float*>(values_[argument]) + start;
    });
    float result = 0;
    traits_of(instruction.function).over_tile(&result, operands, 1);
    with_wide_vectors([=] { std::fill_n(to + start, width, result); });
  }
}

const void* TileInterpreter::load(std::size_t value, void* slot, Tile tile) const {
  const Expression& expression = program_->expression;
  const int input = expression.instructions[value].operands[0];
  const IndexMap& map = program_->maps[input];
  // What a later output takes cannot stay where it lies, since an earlier one may overwrite that.
  const bool is_stored_late = std::ranges::count(std::span(expression.outputs).subspan(1), value,
                                                 &Expression::Output::value) > 0;
  if (expression.inputs[input] == DType::float32 && !is_stored_late && is_one_run(map, tile)) {
    return static_cast<const float*>(launch_->inputs[input]) + map.offset(tile.first);
  }
  with_element_type(expression.inputs[input], [&]<class T>(T) {
    const auto* const from = static_cast<const T*>(launch_->inputs[input]);
    auto* const to = static_cast<Held<T>*>(slot);
    with_wide_vectors([=, &map] {
      for_each_element(map, tile,
                       [=](std::int64_t i, std::int64_t at) { to[i] = widen(from[at]); });
    });
  });
  return slot;
}

const void* TileInterpreter::load_from_panel(std::size_t value, Tile tile) const {
  const int input = program_->expression.instructions[value].operands[0];
  const std::int64_t first_slot =
      std::ranges::max(program_->slots) + 1 + program_->panels[value] * kPanelTiles;
  void* const panel = memory_ + first_slot * program_->slot_bytes;
  const std::int64_t width = std::min<std::int64_t>(program_->columns, tile.count);
  return with_element_type(program_->expression.inputs[input], [&]<class T>(T) -> const void* {
    auto* const held = static_cast<Held<T>*>(panel);
    const std::int64_t place = tiles_done_ % kPanelTiles;
    if (place == 0) {
      transpose(held, static_cast<const T*>(launch_->inputs[input]), program_->tables[input],
                tile.first, std::min(tile.rows_left, kPanelTiles * (tile.count / width)), width);
    }
    return held + place * whole_tile_;
  });
}

void TileInterpreter::store(std::size_t output, Tile tile) const {
  const Expression::Output& result = program_->expression.outputs[output];
  if (std::cmp_equal(program_->homes[result.value], output) &&
      home_of(result.value, tile) != nullptr) {
    return;
  }
  const IndexMap& map = program_->maps[program_->expression.inputs.size() + output];
  with_element_type(result.dtype, [&]<class T>(T) {
    const auto* const from = static_cast<const Held<T>*>(values_[result.value]);
    auto* const to = static_cast<T*>(launch_->outputs[output]);
    if (result.kind == OutputKind::each) {
      with_wide_vectors([=, &map] {
        for_each_element(map, tile,
                         [=](std::int64_t i, std::int64_t at) { to[at] = narrow<T>(from[i]); });
      });
      return;
    }
    for (std::int64_t i = 0; i < tile.count; i += program_->columns) {
      to[map.offset(tile.first + i)] = narrow<T>(from[i]);
    }
  });
}

}  // namespace reprise::ops
