#include "reprise/profile.h"

#include <algorithm>
#include <functional>

#include "report/diff.h"
#include "report/page/shell.h"
#include "report/terminal.h"
#include "tests/fuzz/json_text.h"
#include "tests/fuzz/target.h"
#include "tests/report/sample.h"

namespace reprise::fuzz {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> seeds(const fs::path& /*scratch*/) {
  Profile job = test::sample_profile();
  job.nodes[2].communicates = true;
  job.rank = 1;
  for (const double step_us : {90.0, 102.0}) {
    job.ranks.push_back({.host = "host",
                         .device = "cuda:0",
                         .step = Microseconds(step_us),
                         .work = Microseconds(80),
                         .communication = Microseconds(4),
                         .exposed = Microseconds(1)});
  }
  return {test::sample_profile().json(), job.json(), Profile{.step = test::timings(1)}.json(),
          R"({"format": "reprise-profile", "version": 1, "step_us": 9, "nodes": [
              {"name": "a/b", "op": "add", "phase": "forward", "median_us": 3, "fused": ["c"]},
              {"name": "a/b/d", "op": "mul", "phase": "backward", "median_us": 50}]})"};
}

ReportOptions any_options(ReportFormat format, std::mt19937& random) {
  ReportOptions options{.format = format, .by = test::kGroupings.at(random() % 4)};
  if (random() % 2 == 0) options.top = random() % 4;
  if (random() % 2 == 0) options.view = random() % 2 == 0 ? View::alone : View::as_run;
  if (random() % 2 == 0) options.columns = random() % 160;
  return options;
}

void check_table(std::string_view table, std::size_t columns) {
  require(is_plain_text(table), "a table is plain text");
  while (!table.empty()) {
    const std::string_view line = table.substr(0, table.find('\n'));
    require(report::width_of(line) <= columns, "a table fits its terminal");
    table.remove_prefix(std::min(line.size() + 1, table.size()));
  }
}

void check_page(std::string_view page) {
  page.remove_prefix(report::kPageBeforeData.size());
  page.remove_suffix(report::kPageAfterData.size());
  require(is_json(page) && page.find('<') == std::string_view::npos,
          "the page's data is JSON that cannot end its element");
}

// `saved` is the profile's own file, which has its names.
void check_figures(std::string_view text, std::string_view saved) {
  for (const std::string_view word : {"nan", "inf"}) {
    require(text.find(word) == std::string_view::npos || saved.find(word) != std::string_view::npos,
            "all figures are finite");
  }
}

void check_report(const Profile& profile, const ReportOptions& options, std::string_view saved) {
  const std::string text = profile.render(options);
  if (options.format == ReportFormat::html) {
    check_page(text);
    return;
  }
  check_figures(text, saved);
  if (options.format == ReportFormat::table) {
    check_table(text, options.columns.value_or(report::kNoLimit));
  } else if (options.format == ReportFormat::json || options.format == ReportFormat::trace) {
    require(is_json(text), "a report in JSON is valid");
  }
}

void check_diff(const Profile& before, const Profile& after, std::size_t columns,
                std::string_view saved) {
  report::Diff diff;
  try {
    diff = report::compare(before, after);
  } catch (const InvalidArgument&) {
    return;  // They share no view.
  }
  const std::string table = report::to_table(diff, 5, columns);
  check_table(table, columns);
  check_figures(table, saved);
  if (&before == &after) require(!diff.regressed(0), "a profile is no slower than itself");
}

bool accepts(std::string_view bytes, const fs::path& scratch) {
  const fs::path path = scratch / "input.json";
  const std::optional<Profile> profile = read_or_refuse(path, bytes, Profile::load);
  if (!profile) return false;
  require(is_json(bytes), "a profile is JSON");

  const std::string saved = profile->json();
  require(read_or_refuse(path, saved, Profile::load).has_value(),
          "a profile that was read can be saved and read again");

  // The options follow from the input, so that a finding can be repeated.
  std::mt19937 random(std::hash<std::string_view>()(bytes));
  for (const ReportFormat format : test::kFormats) {
    check_report(*profile, any_options(format, random), saved);
  }
  const Profile sample = test::sample_profile();
  const Profile& before = random() % 2 == 0 ? sample : *profile;
  const Profile& after = random() % 2 == 0 ? sample : *profile;
  check_diff(before, after, random() % 160, saved);
  return true;
}

}  // namespace

Target profile_target() {
  return {.seeds = seeds, .accepts = accepts, .mutate = mutate_json};
}

}  // namespace reprise::fuzz
