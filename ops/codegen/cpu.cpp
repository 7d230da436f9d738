// Cuts an elementwise node into tasks, and those into the tiles that cpu_program.h interprets.

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "ops/codegen/cpu_program.h"
#include "ops/kernel/parallel.h"

namespace reprise::ops {
namespace {

constexpr std::int64_t kTileElements = 512;
/// With no power of two, the rows of a panel fall into different sets of the cache.
constexpr std::int64_t kPanelColumns = 272;
/// A program that needs more for its values takes them from the workspace.
constexpr std::size_t kStackBytes = std::size_t{128} << 10U;

using Output = Expression::Output;

double identity_of(const Output& output) {
  return output.kind == Output::Kind::column_max ? -std::numeric_limits<double>::infinity() : 0;
}

double merged(const Output& output, double a, double b) {
  if (output.kind == Output::Kind::column_sum) return a + b;
  return scalar::maximum(static_cast<float>(a), static_cast<float>(b));
}

/// A task is a strip of the columns in a part of a slab's rows. That cut follows from the sizes
/// alone, so no sum depends on the number of threads. What is not tabular is taken as rows of one
/// element.
struct Tasks {
  std::int64_t columns;
  std::int64_t slabs;
  std::int64_t rows;  ///< Of one slab.
  std::int64_t strip = columns;
  std::int64_t tile_rows = 1;
  std::int64_t part_rows = 1;

  Tasks(const Expression& expression, const std::vector<IndexMap>& maps, bool tabular)
      : columns(tabular ? maps.front().inner_size() : 1),
        slabs(Slabs::of_sums(expression, maps).count),
        rows(maps.front().count / columns / slabs) {
    const bool transposes = tabular && std::ranges::any_of(maps, lies_by_columns);
    if (!expression.reduces_rows()) {
      strip = std::min(columns, transposes ? kPanelColumns : kTileElements);
    }
    if (strip == columns) tile_rows = std::clamp<std::int64_t>(kTileElements / columns, 1, rows);
    const std::int64_t most_parts =
        divide_up(expression.column_output_count() > 0 ? 64 : 256, slabs);
    const std::int64_t least_tiles = transposes ? kPanelTiles : 8;
    part_rows = tile_rows * std::max(least_tiles, divide_up(rows, tile_rows * most_parts));
    const std::int64_t panel_rows = kPanelTiles * tile_rows;
    if (transposes) part_rows = divide_up(part_rows, panel_rows) * panel_rows;
  }

  [[nodiscard]] std::int64_t strips() const { return divide_up(columns, strip); }
  [[nodiscard]] std::int64_t parts() const { return divide_up(rows, part_rows); }
  [[nodiscard]] std::int64_t count() const { return slabs * parts() * strips(); }
};

/// The workspace holds the parts' column sums, and then perhaps the values of each share of tasks.
class Job {
 public:
  Job(const Expression& expression, const std::vector<IndexMap>& maps, bool tabular)
      : tasks_(expression, maps, tabular),
        program_(expression, maps, tabular, tasks_.tile_rows * tasks_.strip),
        part_sums_(expression.column_output_count() * tasks_.columns),
        shares_(std::min<std::int64_t>(tasks_.count(), omp_get_max_threads())) {}

  [[nodiscard]] std::size_t workspace_bytes() const {
    return sums_bytes() + (fits_stack() ? 0 : shares_ * program_.memory_bytes());
  }

  void operator()(const Launch& launch) const {
    const auto run_shares = [&](std::int64_t begin, std::int64_t end) noexcept {
      // Not cleared, which would cost more than small ops.
      alignas(64) std::array<std::byte, kStackBytes> stack;  // NOLINT(*-member-init)
      std::byte* memory = stack.data();
      if (!fits_stack()) {
        memory = static_cast<std::byte*>(launch.workspace) + sums_bytes() +
                 begin * program_.memory_bytes();
      }
      const std::int64_t count = tasks_.count();
      for (std::int64_t task = begin * count / shares_; task < end * count / shares_; ++task) {
        run_task(task, launch, memory);
      }
    };
    const std::int64_t steps = std::ssize(program_.expression.instructions) / 2;
    parallel_for(shares_, program_.maps.front().count / shares_ * std::max<std::int64_t>(steps, 1),
                 run_shares);
    if (part_sums_ > 0) add_parts(launch);
  }

 private:
  [[nodiscard]] bool fits_stack() const { return program_.memory_bytes() <= kStackBytes; }
  [[nodiscard]] std::size_t sums_bytes() const {
    return tasks_.slabs * tasks_.parts() * part_sums_ * sizeof(double);
  }

  void run_task(std::int64_t task, const Launch& launch, std::byte* memory) const {
    const std::int64_t part = task / tasks_.strips();
    const std::int64_t column = task % tasks_.strips() * tasks_.strip;
    const std::int64_t width = std::min(tasks_.strip, tasks_.columns - column);
    double* const sums = static_cast<double*>(launch.workspace) + part * part_sums_;
    for (std::int64_t start = column; const Output& output : program_.expression.outputs) {
      if (!output.reduces_columns()) continue;
      std::fill_n(sums + start, width, identity_of(output));
      start += tasks_.columns;
    }
    TileInterpreter interpreter(program_, launch, memory, sums);
    const std::int64_t slab_start = part / tasks_.parts() * tasks_.rows;
    const std::int64_t begin = slab_start + part % tasks_.parts() * tasks_.part_rows;
    const std::int64_t end = std::min(slab_start + tasks_.rows, begin + tasks_.part_rows);
    for (std::int64_t row = begin; row < end; row += tasks_.tile_rows) {
      interpreter.run({.first = row * tasks_.columns + column,
                       .count = static_cast<int>(std::min(tasks_.tile_rows, end - row) * width),
                       .rows_left = end - row});
    }
  }

  void add_parts(const Launch& launch) const {
    const Expression& expression = program_.expression;
    const auto* sums = static_cast<const double*>(launch.workspace);
    for (std::size_t output = 0; output < expression.outputs.size(); ++output) {
      if (!expression.outputs[output].reduces_columns()) continue;
      with_floating_type(expression.outputs[output].dtype, [&]<class T>(T) {
        add_parts(expression.outputs[output], sums, static_cast<T*>(launch.outputs[output]),
                  program_.maps[expression.inputs.size() + output]);
      });
      sums += tasks_.columns;
    }
  }

  template <class T>
  void add_parts(const Output& output, const double* sums, T* to, const IndexMap& map) const {
    constexpr std::int64_t kStrip = 64;
    const std::int64_t parts = tasks_.parts();
    const std::int64_t strips = divide_up(tasks_.columns, kStrip);
    const auto add_strips = [&](std::int64_t begin, std::int64_t end) noexcept {
      for (std::int64_t index = begin; index < end; ++index) {
        const std::int64_t slab = index / strips;
        const std::int64_t column = index % strips * kStrip;
        const std::int64_t width = std::min(kStrip, tasks_.columns - column);
        const double* const own = sums + slab * parts * part_sums_ + column;
        std::array<double, kStrip> totals{};
        totals.fill(identity_of(output));
        for (std::int64_t part = 0; part < parts; ++part) {
          for (std::int64_t i = 0; i < width; ++i) {
            totals[i] = merged(output, totals[i], own[part * part_sums_ + i]);
          }
        }
        T* const row = to + map.offset(slab * tasks_.rows * tasks_.columns);
        for (std::int64_t i = 0; i < width; ++i) {
          row[(column + i) * map.inner_stride()] = from_float<T>(static_cast<float>(totals[i]));
        }
      }
    };
    parallel_for(tasks_.slabs * strips, parts * std::min(kStrip, tasks_.columns), add_strips);
  }

  Tasks tasks_;
  TileProgram program_;
  std::int64_t part_sums_;
  std::int64_t shares_;
};

// If an input lies along another axis than the last, that axis becomes the last of the rows, so
// that panels can transpose it. Sums and random numbers depend on the order, so theirs stays.
void bring_rows_together(const Expression& expression, std::vector<IndexMap>& maps) {
  if (expression.has_sums() || expression.has(Instruction::Kind::uniform)) return;
  for (const IndexMap& input : std::span(maps).first(expression.inputs.size())) {
    const int last = input.rank - 1;
    const auto axis = std::ranges::find(input.strides, 1) - input.strides.begin();
    if (input.inner_stride() <= 1 || axis >= last) continue;
    for (IndexMap& map : maps) {
      for (auto* const axes : {&map.sizes, &map.strides}) {
        std::rotate(axes->begin() + axis, axes->begin() + axis + 1, axes->begin() + last);
      }
    }
    return;
  }
}

}  // namespace

Kernel Elementwise::cpu(const Device& /*device*/, const Signature& signature) const {
  std::vector<IndexMap> operands = maps(signature);
  if (operands.front().count == 0) return clearing_outputs(signature);
  bring_rows_together(expression, operands);
  const bool transposes =
      std::ranges::any_of(std::span(operands).first(expression.inputs.size()), lies_by_columns);
  Job job(expression, operands, transposes || is_tabular(expression, operands));
  const std::size_t bytes = job.workspace_bytes();
  return {.launch = std::move(job), .workspace_bytes = bytes};
}

}  // namespace reprise::ops
