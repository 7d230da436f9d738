#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/text.h"
#include "report/findings.h"
#include "report/formats.h"
#include "report/rows.h"
#include "report/terminal.h"
#include "report/timeline.h"

namespace reprise::report {
namespace {

constexpr std::size_t kRowsWithKernels = 3;
constexpr std::size_t kMostFusedNames = 8;

std::string with_fused(const NodeProfile& node, std::size_t most_names) {
  std::string name = printable(node.name);
  for (const std::string& op : fused_list(node, most_names)) name += " + " + printable(op);
  return name;
}

// With as many of a node's fused ops as the widest column holds.
std::string name_of(const Profile& profile, const Row& row, GroupBy by) {
  if (by == GroupBy::scope && row.name.empty()) return "(no scope)";
  if (!row.node) return printable(row.name);
  for (std::size_t names = kMostFusedNames;; --names) {
    std::string name = with_fused(profile.nodes[*row.node], names);
    if (names == 0 || width_of(name) <= kWidestColumn) return name;
  }
}

std::string rate(double amount, Microseconds time, double unit) {
  const double value = per_second(amount, time) / unit;
  if (value == 0) return "";
  if (value < 0.005) return "<0.01";
  return fmt::format("{:.{}f}", value, value < 10 ? 2 : 1);
}

std::string saving_of(const Row& row) {
  return fmt::format("{}{}", row.saving_is_limit ? "<" : "", figure(row.saving));
}

// The rows, and under them a blank line and the totals, which leave some columns empty.
class Sheet {
 public:
  Sheet(std::span<const Row> rows, std::span<const Row> totals) : rows_(rows), totals_(totals) {}

  template <class Cell, class Total>
  void add(Column column, const Cell& cell, const Total& total) {
    for (const Row& row : rows_) column.cells.push_back(cell(row));
    if (!totals_.empty()) column.cells.emplace_back();
    for (const Row& row : totals_) column.cells.push_back(total(row));
    columns_.push_back(std::move(column));
  }

  template <class Cell>
  void add_for_rows(Column column, const Cell& cell) {
    add(std::move(column), cell, [](const Row&) { return std::string(); });
  }

  template <class Cell>
  void add_for_all(Column column, const Cell& cell) {
    add(std::move(column), cell, cell);
  }

  [[nodiscard]] Grid fitted(std::size_t width) && { return fit(std::move(columns_), width); }

 private:
  std::span<const Row> rows_;
  std::span<const Row> totals_;
  std::vector<Column> columns_;
};

std::vector<Row> totals_of(const Profile& profile, GroupBy by, View view) {
  const std::vector<Row> phases = ranked_rows(profile, GroupBy::phase, view);
  std::vector<Row> totals;
  for (const Phase phase : {Phase::forward, Phase::backward, Phase::update}) {
    const auto found = std::ranges::find(phases, to_string(phase), &Row::name);
    if (found != phases.end() && by != GroupBy::phase) totals.push_back(*found);
  }
  totals.push_back(total_row(profile, view));
  return totals;
}

Grid rows_grid(const Profile& profile, const Timeline& timeline, std::span<const Row> rows,
               const ReportOptions& options, View view) {
  const std::vector<Row> totals = totals_of(profile, options.by, view);
  const bool by_node = options.by == GroupBy::node;
  const auto node_of = [&](const Row& row) -> auto& { return profile.nodes[*row.node]; };

  Sheet sheet(rows, totals);
  Column names{.title = by_node ? "name" : to_string(options.by), .is_number = false};
  for (const Row& row : rows) {
    // Shortening the whole list would cut the end off the node's own name.
    if (by_node) names.briefs.push_back(with_fused(node_of(row), 0));
  }
  sheet.add(
      std::move(names), [&](const Row& row) { return name_of(profile, row, options.by); },
      [](const Row& row) { return "total " + row.name; });
  if (by_node) {
    sheet.add_for_rows({.title = "phase", .is_number = false, .worth = 2},
                       [&](const Row& row) { return std::string(to_string(node_of(row).phase)); });
    sheet.add_for_rows({.title = "calls", .worth = 1},
                       [](const Row& row) { return std::to_string(row.time.calls); });
  } else {
    sheet.add_for_all({.title = "nodes", .worth = 6},
                      [](const Row& row) { return std::to_string(row.node_count); });
  }
  sheet.add_for_all({.title = "median us", .worth = 12},
                    [](const Row& row) { return figure(row.time.median); });
  sheet.add_for_rows({.title = "p95 us", .worth = 8},
                     [](const Row& row) { return figure(row.time.p95); });
  if (totals.back().time.spread.count() > 0) {
    sheet.add_for_rows({.title = "spread us", .worth = 3},
                       [](const Row& row) { return figure(row.time.spread); });
  }
  sheet.add_for_all({.title = "share", .worth = 10},
                    [](const Row& row) { return percent(row.share); });
  sheet.add_for_all({.title = "TFLOP/s", .worth = 7},
                    [](const Row& row) { return rate(row.flops, row.time.median, 1e12); });
  sheet.add_for_all({.title = "GB/s", .worth = 7},
                    [](const Row& row) { return rate(row.bytes, row.time.median, 1e9); });
  if (has_ceilings(profile)) {
    sheet.add_for_rows({.title = "bound", .is_number = false, .worth = 9},
                       [](const Row& row) { return std::string(to_string(row.bound)); });
    sheet.add_for_all({.title = "saving us", .worth = 11}, saving_of);
  }
  if (by_node && timeline.critical_path.size() < profile.nodes.size()) {
    sheet.add_for_rows({.title = "slack us", .worth = 4},
                       [&](const Row& row) { return figure(timeline.slack[*row.node]); });
  }
  if (by_node) {
    sheet.add_for_rows({.title = "source", .is_number = false, .worth = 5},
                       [&](const Row& row) { return printable(node_of(row).source); });
  }
  return std::move(sheet).fitted(options.columns.value_or(kNoLimit));
}

std::string legend(const Profile& profile, std::span<const Row> rows, std::size_t all_rows,
                   GroupBy by, const Grid& grid) {
  std::string text = has_ceilings(profile)
                         ? "Rows rank by saving: the time that reaching the ceiling would take off."
                         : "Rows rank by time.";
  if (rows.size() < all_rows) text += fmt::format(" These are {} of {}.", rows.size(), all_rows);
  if (has_ceilings(profile) && std::ranges::any_of(rows, &Row::saving_is_limit)) {
    text += " A saving with < is an upper limit, as FLOPs or their ceiling are unknown.";
  }
  if (by != GroupBy::node) text += " Each time is the sum of its nodes' own.";
  if (by == GroupBy::scope) text += " A scope includes those inside it.";
  if (!grid.left_out.empty()) {
    text += fmt::format(" A wider terminal also shows {}.", fmt::join(grid.left_out, ", "));
  }
  return text;
}

// Its parameters can run to hundreds of characters, and say nothing of what it does.
std::string_view without_signature(std::string_view kernel) {
  if (kernel.starts_with("void ")) kernel.remove_prefix(5);
  int depth = 0;
  for (std::size_t index = kernel.size(); kernel.ends_with(')') && index-- > 1;) {
    if (kernel[index] == ')') ++depth;
    if (kernel[index] == '(' && --depth == 0) return kernel.substr(0, index);
  }
  return kernel;
}

std::string kernels_section(const Profile& profile, std::span<const Row> rows, std::size_t width) {
  std::vector<Column> columns{{.title = "Kernels of the first rows", .is_number = false},
                              {.title = "median us"}};
  const auto add = [&](std::string name, Microseconds time) {
    columns[0].cells.push_back(std::move(name));
    columns[1].cells.push_back(figure(time));
  };
  for (const Row& row : rows.first(std::min(rows.size(), kRowsWithKernels))) {
    if (!row.node || profile.nodes[*row.node].kernels.empty()) continue;
    const NodeProfile& node = profile.nodes[*row.node];
    add("  " + printable(node.name), node.kernel_time.median);
    for (const KernelProfile& kernel : node.kernels) {
      // The name of a template's instance can run to thousands of characters.
      add(shortened("    " + printable(without_signature(kernel.name)), kWidestColumn),
          kernel.median);
    }
  }
  return columns[0].cells.empty() ? "" : '\n' + fit(std::move(columns), width).text;
}

}  // namespace

std::string to_table(const Profile& profile, const ReportOptions& options) {
  const View view = options.view.value_or(cost_view(profile));
  const std::size_t width = options.columns.value_or(kNoLimit);
  std::string title = fmt::format("Nodes timed {}", to_string(view));
  if (!profile.device.empty()) title += " on " + printable(profile.device);
  if (!profile.device_name.empty()) title += fmt::format(" ({})", printable(profile.device_name));
  if (!profile.inputs.empty()) title += ", for " + printable(profile.inputs);
  std::string text = wrapped("", title, width);
  if (profile.step.in(view).calls == 0) {
    return text + wrapped("", "No step was timed in this view.", width);
  }

  const Timeline timeline = timeline_of(profile);
  const std::vector<Row> all = ranked_rows(profile, options.by, view);
  const std::span rows(all.data(), std::min(all.size(), options.top.value_or(all.size())));
  const Grid grid = rows_grid(profile, timeline, rows, options, view);
  text += grid.text;
  text += wrapped("", legend(profile, rows, all.size(), options.by, grid), prose_width(width));
  text += kernels_section(profile, rows, width);
  return text + findings(profile, timeline, view, width);
}

}  // namespace reprise::report
