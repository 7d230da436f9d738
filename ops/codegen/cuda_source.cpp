#include "ops/codegen/cuda_source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>
#include <variant>

#include "ops/codegen/elementwise.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;
using OutputKind = Expression::Output::Kind;

// A single axis needs no division, so its one kernel may as well serve every size.
bool indexes_in_32_bits(std::span<const IndexMap> maps) {
  constexpr std::int64_t kLimit = std::numeric_limits<std::int32_t>::max();
  return std::ranges::all_of(maps, [](const IndexMap& map) {
    return map.rank > 1 && map.count <= kLimit && map.offset(map.count - 1) <= kLimit;
  });
}

/// Writes the source of one kernel.
class Writer {
 public:
  Writer(const Expression& expression, std::span<const IndexMap> maps, bool aligned,
         const Tiling& tiling)
      : expression_(&expression),
        maps_(maps),
        aligned_(aligned),
        tiling_(&tiling),
        table_(std::get_if<TableTiling>(&tiling.frame)),
        variations_(variations(expression, maps, table_ != nullptr ? table_->slabs.axes : 0)) {
    line("constexpr int kOperands = {}, kConstants = {}, kRank = {};", maps.size(),
         std::max<std::size_t>(expression.constants.size(), 1), maps.front().rank);
    line("constexpr int kThreads = {}, kWidth = {};", tiling.threads, tiling.width);
    line("using Index = {};", indexes_in_32_bits(maps) ? "unsigned" : "unsigned long long");
  }

  [[nodiscard]] std::string operator()(const FlatTiling& flat) && {
    line("constexpr int kRuns = {};", flat.runs);
    if (flat.members > 1) line("constexpr int kMembers = {};", flat.members);
    line("#include \"ops/codegen/cuda_{}.cuh\"", flat.members > 1 ? "batch" : "flat");
    line("template <int kLanes>");
    write_evaluate("Elements<kLanes>");
    return std::move(source_);
  }

  [[nodiscard]] std::string operator()(const TransposingTiling& tile) && {
    line("constexpr int kAcross = {}, kTileRows = {}, kTileColumns = {};", tile.across, tile.rows,
         tile.columns);
    line("constexpr int kCrossWidth = {}, kSlotBytes = {};", tile.cross_width, tile.slot_bytes);
    line("#include \"ops/codegen/cuda_tile.cuh\"");
    write_evaluate("Tile");
    return std::move(source_);
  }

  [[nodiscard]] std::string operator()(const TableTiling& /*table*/) && {
    write_table("#include \"ops/codegen/cuda_strips.cuh\"");
    return std::move(source_);
  }

  [[nodiscard]] std::string operator()(const EpilogueFrame& frame) && {
    staged_inputs_.resize(frame.staged_inputs);
    std::iota(staged_inputs_.begin(), staged_inputs_.end(),
              static_cast<int>(expression_->inputs.size() - frame.staged_inputs));
    write_table(frame.text);
    write_prefetch();
    return std::move(source_);
  }

  [[nodiscard]] std::string operator()(const PrologueFrame& frame) && {
    staged_inputs_ = frame.staged_inputs;
    staged_value_ = frame.staged_value;
    write_table(frame.text);
    return std::move(source_);
  }

 private:
  void write_table(std::string_view frame) {
    const TableTiling& table = *table_;
    const int sums = expression_->column_output_count();
    line("constexpr int kLanes = {}, kColumnRuns = {}, kRowRuns = {};", table.lanes,
         table.column_runs, table.row_runs);
    line("constexpr int kFullRuns = {};", table.full_runs);
    line("constexpr int kResidentBlocks = {}, kSlabAxes = {}, kSums = {};", table.resident_blocks,
         table.slabs.axes, sums);
    line("constexpr bool kWholeRows = {};", expression_->reduces_rows());
    unsigned maxima = 0;
    for (unsigned sum = 0; const Expression::Output& output : expression_->outputs) {
      if (output.kind == OutputKind::column_max) maxima |= 1U << sum;
      if (output.reduces_columns()) ++sum;
    }
    line("constexpr unsigned kMaxima = {};", maxima);
    line("{}", frame);
    line("__device__ void evaluate(Table& at, const Constants& constants) {{");
    write_values(false);
    for (int sum = 0; const Expression::Output& output : expression_->outputs) {
      if (!output.reduces_columns()) continue;
      line("  auto sums{0} = no_sums<{1}>({0});", sum, variations_[output.value].by_column);
      if (is_steady_maximum(output)) line("  at.add_to({0}, sums{0}, v{1});", sum, output.value);
      ++sum;
    }
    line("#pragma unroll 1\n  for (; at.has_rows(); at.advance()) {{");
    write_values(true);
    if (staged_value_) line("  at.stage(v{});", *staged_value_);
    write_outputs();
    line("  }}");
    for (int sum = 0; sum < sums; ++sum) line("  at.finish({0}, sums{0});", sum);
    line("}}");
    write_store_sum();
  }

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    fmt::format_to(std::back_inserter(source_), format, std::forward<Arguments>(arguments)...);
    source_ += '\n';
  }

  [[nodiscard]] std::string_view access_of(std::size_t operand) const {
    const IndexMap& map = maps_[operand];
    if (map.inner_stride() == 0) return "repeated";
    const auto* const tile = std::get_if<TransposingTiling>(&tiling_->frame);
    if (tile != nullptr && tile->transposes(map)) return "transposed";
    const int width = tiling_->width;
    const bool packs = (aligned_ || width == 1) && map.inner_stride() == 1 &&
                       map.runs_start_at_multiples_of(width);
    if (!packs) return "strided";
    return std::holds_alternative<FlatTiling>(tiling_->frame) && map.is_dense() ? "dense"
                                                                                : "packed";
  }

  [[nodiscard]] std::string code_of(std::size_t value) const {
    const Instruction& instruction = expression_->instructions[value];
    const auto [first, second, third] = instruction.operands;
    switch (instruction.kind) {
      case Kind::load:
        if (const auto own = std::ranges::find(staged_inputs_, first);
            own != staged_inputs_.end()) {
          return variations_[value].by_row
                     ? fmt::format("at.staged({})", own - staged_inputs_.begin())
                     : "at.first_staged_row()";
        }
        return fmt::format("at.template load<{}, Access::{}{}>({})",
                           to_string(expression_->inputs[first]), access_of(first),
                           table_ != nullptr ? fmt::format(", {}", variations_[value].by_row) : "",
                           first);
      case Kind::constant:
        return fmt::format("constant(constants.of[{}].{})", first,
                           instruction.domain == Domain::real ? "real" : "integer");
      case Kind::uniform:
        return fmt::format("at.uniform({}, constants.of[{}].integer)", first, second);
      case Kind::bit:
        return fmt::format("at.template bits<{}>({})",
                           instruction.domain == Domain::real ? "float" : "Integer", first);
      case Kind::position:
        return fmt::format("at.position({})", expression_->operand_of_position(second));
      case Kind::row_sum:
        return fmt::format("at.row_sum(v{})", first);
      case Kind::row_max:
        return fmt::format("at.row_max(v{})", first);
      case Kind::apply:
        break;
    }
    return fmt::format("apply<scalar::{}>(v{})", traits_of(instruction.function).name,
                       fmt::join(instruction.arguments(), ", v"));
  }

  // The loads come first, so that all are on their way before anything waits.
  void write_values(bool by_row) {
    for (const bool loads : {true, false}) {
      for (std::size_t value = 0; value < variations_.size(); ++value) {
        const Kind kind = expression_->instructions[value].kind;
        const bool is_load = kind == Kind::load || kind == Kind::bit;
        if (variations_[value].by_row != by_row || is_load != loads) continue;
        line("  const auto v{} = {};", value, code_of(value));
      }
    }
  }

  // A thread's first rows then tell it all.
  [[nodiscard]] bool is_steady_maximum(const Expression::Output& output) const {
    return output.kind == OutputKind::column_max && !variations_[output.value].by_row;
  }

  void write_outputs() {
    int sum = 0;
    for (std::size_t operand = expression_->inputs.size();
         const Expression::Output& output : expression_->outputs) {
      const auto& [value, dtype, kind] = output;
      if (output.reduces_columns()) {
        if (!is_steady_maximum(output)) line("  at.add_to({0}, sums{0}, v{1});", sum, value);
        ++sum;
      } else if (kind == OutputKind::bits) {
        line("  at.store_bits({}, v{});", operand, value);
      } else if (kind == OutputKind::per_row) {
        line("  at.store_per_row<{}>({}, v{});", to_string(dtype), operand, value);
      } else {
        line("  at.template store<{}, Access::{}>({}, v{});", to_string(dtype), access_of(operand),
             operand, value);
      }
      ++operand;
    }
  }

  void write_evaluate(std::string_view frame) {
    line("__device__ void evaluate(const {}& at, const Constants& constants) {{", frame);
    write_values(false);
    write_values(true);
    write_outputs();
    line("}}");
  }

  void write_store_sum() {
    line("__device__ void store_sum(const Addresses& addresses, const Geometry& geometry,");
    line("                          int which, Index slab, Index column, float total) {{");
    int sum = 0;
    for (std::size_t operand = expression_->inputs.size();
         const auto& output : expression_->outputs) {
      if (output.reduces_columns()) {
        line("  if (which == {}) store_column<{}>(addresses, geometry, {}, slab, column, total);",
             sum++, to_string(output.dtype), operand);
      }
      ++operand;
    }
    line("}}");
  }

  void write_prefetch() {
    line("__device__ void prefetch_inputs(const Addresses& addresses, const Geometry& geometry,");
    line("                                Index row, Index column) {{");
    for (int input = 0; input < staged_inputs_.front(); ++input) {
      if (access_of(input) != "packed" || maps_[input].strides[maps_[input].rank - 2] == 0) {
        continue;
      }
      line("  prefetch<{}>(addresses, geometry, {}, row, column);",
           to_string(expression_->inputs[input]), input);
    }
    for (const Instruction& instruction : expression_->instructions) {
      if (instruction.kind != Kind::bit) continue;
      line("  prefetch_bits(addresses, geometry, {}, row, column);", instruction.operands[0]);
    }
    line("}}");
  }

  const Expression* expression_;
  std::span<const IndexMap> maps_;
  bool aligned_;
  const Tiling* tiling_;
  const TableTiling* table_;  // Null in the other frames.
  std::vector<Variation> variations_;
  std::vector<int> staged_inputs_;
  std::optional<int> staged_value_;
  std::string source_;
};

}  // namespace

GeneratedKernel generate_kernel(const Expression& expression, std::span<const IndexMap> maps,
                                bool aligned, int processors) {
  const Tiling tiling = Tiling::of(expression, maps, aligned, processors);
  return {.source = std::visit(Writer(expression, maps, aligned, tiling), tiling.frame),
          .tiling = tiling};
}

std::string generate_epilogue(const Expression& expression, std::span<const IndexMap> maps,
                              const Tiling& tiling, const EpilogueFrame& frame) {
  return Writer(expression, maps, true, tiling)(frame);
}

std::string generate_prologue(const Expression& expression, std::span<const IndexMap> maps,
                              const Tiling& tiling, const PrologueFrame& frame) {
  // What cuda_values.cuh includes belongs outside.
  return fmt::format(
      "#include \"ops/codegen/elements.cuh\"\n#include \"ops/codegen/scalar.h\"\n"
      "#include \"random/philox.h\"\nnamespace prologue {{\n{}}}\n",
      Writer(expression, maps, true, tiling)(frame));
}

GeneratedKernel generate_batch_kernel(const Expression& expression, std::span<const IndexMap> maps,
                                      std::size_t members) {
  constexpr int kFloatsInAPack = 4;
  const FlatTiling flat{.members = static_cast<int>(members)};
  const Tiling tiling{.width = kFloatsInAPack, .frame = flat};
  return {.source = Writer(expression, maps, true, tiling)(flat), .tiling = tiling};
}

}  // namespace reprise::ops
