#include "ops/elementwise/cuda_source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <limits>

#include "ops/elementwise/elementwise.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;
using OutputKind = Expression::Output::Kind;

DType dtype_of(const Expression& expression, std::size_t operand) {
  const std::size_t inputs = expression.inputs.size();
  return operand < inputs ? expression.inputs[operand] : expression.outputs[operand - inputs].dtype;
}

// Enough elements for a 16-byte access of the narrowest dtype and for a group of random words, if
// every operand lets a thread take that many at once.
int choose_width(const Expression& expression, std::span<const Walk> walks, bool aligned) {
  const std::span<const Walk> in_memory = walks.first(expression.operand_of_position(0));
  int width = 4;
  for (std::size_t operand = 0; operand < in_memory.size(); ++operand) {
    if (walks[operand].inner_stride() == 0) continue;
    const std::size_t bytes = size_bytes(dtype_of(expression, operand));
    width = std::max(width, static_cast<int>(runtime::kOperandAlignment / bytes));
  }
  const bool packs = aligned && std::ranges::all_of(in_memory, [&](const Walk& walk) {
                       if (walk.rank > 1 && walk.inner_size() % width != 0) return false;
                       if (walk.inner_stride() == 0) return true;
                       return walk.inner_stride() == 1 && walk.runs_start_at_multiples_of(width);
                     });
  return packs ? width : 1;
}

// A single axis needs no division, so its one kernel may as well serve every size.
bool indexes_in_32_bits(std::span<const Walk> walks) {
  constexpr std::int64_t kLimit = std::numeric_limits<std::int32_t>::max();
  return std::ranges::all_of(walks, [](const Walk& walk) {
    return walk.rank > 1 && walk.count <= kLimit && walk.offset(walk.count - 1) <= kLimit;
  });
}

/// Writes the source of one kernel.
class Writer {
 public:
  Writer(const Expression& expression, std::span<const Walk> walks, bool aligned,
         const GeneratedKernel& kernel)
      : expression_(&expression),
        walks_(walks),
        aligned_(aligned),
        kernel_(&kernel),
        variations_(variations(expression, walks)) {
    line("constexpr int kOperands = {}, kConstants = {}, kRank = {}, kWidth = {};", walks.size(),
         std::max<std::size_t>(expression.constants.size(), 1), walks.front().rank, kernel.width);
    line("using Index = {};", indexes_in_32_bits(walks) ? "unsigned" : "unsigned long long");
  }

  [[nodiscard]] std::string flat() && {
    line("#include \"ops/elementwise/cuda_flat.cuh\"");
    line("template <int kLanes>");
    line("__device__ void evaluate(const Elements<kLanes>& at, const Constants& constants) {{");
    write_values(false);
    write_values(true);
    write_outputs();
    line("}}");
    return std::move(source_);
  }

  [[nodiscard]] std::string table(const TableTiling& tiling) && {
    const int sums = expression_->column_sum_count();
    line("constexpr int kThreads = {}, kLanes = {}, kRuns = {}, kResidentBlocks = {}, kSums = {};",
         tiling.threads, tiling.lanes, tiling.runs, tiling.resident_blocks, sums);
    line("constexpr bool kWholeRows = {}, kRagged = {};", tiling.whole_rows, is_ragged());
    line("#include \"ops/elementwise/cuda_table.cuh\"");
    line("__device__ void evaluate(Table& at, const Constants& constants) {{");
    write_values(false);
    for (int sum = 0; sum < sums; ++sum) line("  ColumnSums sums{} = {{}};", sum);
    line("#pragma unroll 1\n  for (; at.has_rows(); at.advance()) {{");
    write_values(true);
    write_outputs();
    line("  }}");
    for (int sum = 0; sum < sums; ++sum) line("  at.finish({0}, sums{0});", sum);
    line("}}");
    write_store_sum();
    return std::move(source_);
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    fmt::format_to(std::back_inserter(source_), format, std::forward<Arguments>(arguments)...);
    source_ += '\n';
  }

  [[nodiscard]] bool is_ragged() const { return walks_.front().inner_size() % kernel_->width != 0; }

  [[nodiscard]] std::string_view access_of(std::size_t operand) const {
    const Walk& walk = walks_[operand];
    if (walk.inner_stride() == 0) return "repeated";
    if (!kernel_->tiling) return kernel_->width == 1 ? "strided" : "packed";
    const bool packs = aligned_ && !is_ragged() && walk.inner_stride() == 1 &&
                       walk.runs_start_at_multiples_of(kernel_->width);
    return packs ? "packed" : "strided";
  }

  [[nodiscard]] std::string code_of(std::size_t value) const {
    const Instruction& instruction = expression_->instructions[value];
    const auto [first, second, third] = instruction.operands;
    switch (instruction.kind) {
      case Kind::load:
        return fmt::format("at.template load<{}, Access::{}{}>({})",
                           to_string(expression_->inputs[first]), access_of(first),
                           kernel_->tiling ? fmt::format(", {}", variations_[value].by_row) : "",
                           first);
      case Kind::constant:
        return fmt::format("constant(constants.of[{}].{})", first,
                           instruction.domain == Domain::real ? "real" : "integer");
      case Kind::uniform:
        return fmt::format("at.uniform({}, constants.of[{}].integer)", first, second);
      case Kind::position:
        return fmt::format("at.position({})", expression_->operand_of_position(second));
      case Kind::row_sum:
        return fmt::format("at.row_sum(v{})", first);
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
        const bool is_load = expression_->instructions[value].kind == Kind::load;
        if (variations_[value].by_row != by_row || is_load != loads) continue;
        line("  const auto v{} = {};", value, code_of(value));
      }
    }
  }

  void write_outputs() {
    int sum = 0;
    for (std::size_t operand = expression_->inputs.size();
         const auto& [value, dtype, kind] : expression_->outputs) {
      if (kind == OutputKind::column_sum) {
        line("  at.add_to(sums{}, v{});", sum++, value);
      } else if (kind == OutputKind::per_row) {
        line("  at.store_per_row<{}>({}, v{});", to_string(dtype), operand, value);
      } else {
        line("  at.template store<{}, Access::{}>({}, v{});", to_string(dtype), access_of(operand),
             operand, value);
      }
      ++operand;
    }
  }

  void write_store_sum() {
    line("__device__ void store_sum(const Addresses& addresses, const Geometry& geometry,");
    line("                          int which, Index column, float total) {{");
    int sum = 0;
    for (std::size_t operand = expression_->inputs.size();
         const auto& output : expression_->outputs) {
      if (output.kind == OutputKind::column_sum) {
        line("  if (which == {}) store_column<{}>(addresses, geometry, {}, column, total);", sum++,
             to_string(output.dtype), operand);
      }
      ++operand;
    }
    line("}}");
  }

  const Expression* expression_;
  std::span<const Walk> walks_;
  bool aligned_;
  const GeneratedKernel* kernel_;
  std::vector<Variation> variations_;
  std::string source_;
};

}  // namespace

GeneratedKernel generate_kernel(const Expression& expression, std::span<const Walk> walks,
                                bool aligned, int processors) {
  GeneratedKernel kernel{.width = choose_width(expression, walks, aligned)};
  // Without packs, neighbouring threads had better take neighbouring elements.
  if (is_tabular(expression, walks) && (kernel.width > 1 || expression.has_sums())) {
    kernel.tiling = TableTiling::of(expression, walks, processors);
    kernel.width = kernel.tiling->width;
  }
  Writer writer(expression, walks, aligned, kernel);
  kernel.source =
      kernel.tiling ? std::move(writer).table(*kernel.tiling) : std::move(writer).flat();
  return kernel;
}

Reciprocal reciprocal_of(std::int64_t divisor) {
  const auto size = static_cast<std::uint64_t>(std::clamp<std::int64_t>(divisor, 1, 1LL << 31U));
  const std::uint64_t power = std::bit_ceil(size);
  return {.factor = static_cast<std::int64_t>(((power - size) << 32U) / size + 1),
          .shift = std::countr_zero(power)};
}

}  // namespace reprise::ops
