#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <vector>

#include "report/formats.h"
#include "report/rows.h"
#include "report/timeline.h"

namespace reprise::report {
namespace {

// A spreadsheet runs a cell that starts like a formula, quoted or not, unless an apostrophe comes
// first. Some trim the cell before they look.
bool looks_like_formula(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && text.find_first_of("=+-@") == first;
}

std::string cell(std::string_view text) {
  std::string quoted = looks_like_formula(text) ? "\"'" : "\"";
  for (const char letter : valid_utf8(text)) {
    const auto code = static_cast<unsigned char>(letter);
    if ((code < 0x20 || code == 0x7f) && letter != '\t' && letter != '\r' && letter != '\n') {
      quoted += fmt::format("\\x{:02x}", code);
      continue;
    }
    quoted.append(letter == '"' ? 2 : 1, letter);
  }
  return quoted + '"';
}

template <class Named>
std::string names_cell(const std::vector<Named>& items) {
  std::vector<std::string_view> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return cell(fmt::to_string(fmt::join(names, " | ")));
}

constexpr std::string_view kFigures =
    "calls,median_us,p95_us,spread_us,share,flops,bytes,tflops_per_second,gb_per_second,bound,"
    "saving_us";

std::string figures(const Row& row) {
  return fmt::format(
      "{},{:.3f},{:.3f},{:.3f},{:.6f},{:.0f},{:.0f},{:.6f},{:.3f},{},{:.3f}", row.time.calls,
      row.time.median.count(), row.time.p95.count(), row.time.spread.count(), row.share, row.flops,
      row.bytes, per_second(row.flops, row.time.median) / 1e12,
      per_second(row.bytes, row.time.median) / 1e9, to_string(row.bound), row.saving.count());
}

std::string node_records(const Profile& profile, std::span<const Row> rows) {
  const Timeline timeline = timeline_of(profile);
  const std::vector<std::string_view> scopes = scopes_of(profile);
  std::string text = fmt::format(
      "name,op,phase,{},slack_us,index,lane,scope,source,forward,fused,reads,writes,kernels,"
      "kernel_us,slow_path\r\n",
      kFigures);
  const auto operands = [](const std::vector<std::string>& all) {
    return cell(fmt::to_string(fmt::join(all, " | ")));
  };
  for (const Row& row : rows) {
    const NodeProfile& node = profile.nodes[*row.node];
    const Timing& kernels = node.kernel_time;
    text += fmt::format(
        "{},{},{},{},{:.3f},{},{},{},{},{},{},{},{},{},{},{}\r\n", cell(node.name), cell(node.op),
        to_string(node.phase), figures(row), timeline.slack[*row.node].count(), *row.node,
        node.lane, cell(scopes[*row.node]), cell(node.source),
        node.forward ? cell(profile.nodes[*node.forward].name) : "", names_cell(node.fused),
        operands(node.reads), operands(node.writes), names_cell(node.kernels),
        kernels.calls > 0 ? fmt::format("{:.3f}", kernels.median.count()) : "",
        cell(node.slow_path));
  }
  return text;
}

}  // namespace

std::string to_csv(const Profile& profile, const ReportOptions& options) {
  std::vector<Row> rows =
      ranked_rows(profile, options.by, options.view.value_or(cost_view(profile)));
  rows.resize(std::min(rows.size(), options.top.value_or(rows.size())));
  if (options.by == GroupBy::node) return node_records(profile, rows);

  std::string text = fmt::format("name,nodes,depth,{}\r\n", kFigures);
  for (const Row& row : rows) {
    text += fmt::format("{},{},{},{}\r\n", cell(row.name), row.node_count, row.depth, figures(row));
  }
  return text;
}

}  // namespace reprise::report
