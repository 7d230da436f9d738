// Puts the profile file and its analyses into the page, where page/data.js reads them.

#include "report/html.h"

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <initializer_list>
#include <utility>

#include "report/formats.h"
#include "report/memory_use.h"
#include "report/page/shell.h"
#include "report/roofline.h"
#include "report/rows.h"
#include "report/timeline.h"

namespace reprise::report {
namespace {

std::string json(std::string_view text) {
  return json_string(text);
}

std::string json(std::integral auto value) {
  return fmt::to_string(value);
}

// For figures that are only shown, and to fewer digits than these.
std::string json(double value) {
  return std::isfinite(value) ? fmt::format("{:.5g}", value) : "null";
}

// To the nanosecond, however late in the step.
std::string json(Microseconds time) {
  return std::isfinite(time.count()) ? fmt::format("{:.3f}", time.count()) : "null";
}

// The fields hold JSON already.
std::string object(std::initializer_list<std::pair<std::string_view, std::string>> fields) {
  std::string text;
  for (const auto& [key, value] : fields) {
    text += fmt::format("{}\"{}\":{}", text.empty() ? '{' : ',', key, value);
  }
  return text + '}';
}

// A list of records goes in as one array for each field, so that keys are not repeated.
template <class Item, class Field = std::identity>
std::string column(const std::vector<Item>& items, const Field& field = {}) {
  std::string text = "[";
  for (const Item& item : items) {
    if (text.size() > 1) text += ',';
    text += json(std::invoke(field, item));
  }
  return text + ']';
}

std::string rows_json(const Profile& profile, GroupBy by, View view) {
  const std::vector<Row> rows = ranked_rows(profile, by, view);
  const auto time = [&](Microseconds Timing::* figure) {
    return column(rows, [&](const Row& row) { return row.time.*figure; });
  };
  const auto rate = [&](double Row::* amount) {
    return column(rows, [&](const Row& row) { return per_second(row.*amount, row.time.median); });
  };
  const auto index = [](const Row& row) { return *row.node; };
  return object({{"key", by == GroupBy::node ? column(rows, index) : column(rows, &Row::name)},
                 {"depth", column(rows, &Row::depth)},
                 {"nodeCount", column(rows, &Row::node_count)},
                 {"median", time(&Timing::median)},
                 {"p95", time(&Timing::p95)},
                 {"spread", time(&Timing::spread)},
                 {"share", column(rows, &Row::share)},
                 {"flopRate", rate(&Row::flops)},
                 {"byteRate", rate(&Row::bytes)},
                 {"bound", column(rows, [](const Row& row) { return to_string(row.bound); })},
                 {"saving", column(rows, &Row::saving)},
                 {"savingIsLimit", column(rows, &Row::saving_is_limit)}});
}

std::string view_json(const Profile& profile, View view) {
  return object({{"node", rows_json(profile, GroupBy::node, view)},
                 {"op", rows_json(profile, GroupBy::op, view)},
                 {"scope", rows_json(profile, GroupBy::scope, view)},
                 {"phase", rows_json(profile, GroupBy::phase, view)}});
}

std::string nodes_json(const Profile& profile, const Timeline& timeline) {
  const auto ceiling = [&](const NodeProfile& node) { return compute_ceiling(profile, node); };
  return object({{"scope", column(scopes_of(profile))},
                 {"flopCeiling", column(profile.nodes, ceiling)},
                 {"start", column(timeline.intervals, &Interval::start)},
                 {"end", column(timeline.intervals, &Interval::end)},
                 {"slack", column(timeline.slack)}});
}

std::string timeline_json(const Timeline& timeline) {
  const std::vector<Gap>& gaps = timeline.gaps;
  return object(
      {{"basis", json(to_string(timeline.basis))},
       {"length", json(timeline.length)},
       {"criticalPath", column(timeline.critical_path)},
       {"criticalTime", json(timeline.critical_time)},
       {"idle", json(timeline.idle)},
       {"betweenSegments", json(timeline.between_segments)},
       {"segmentCount", json(timeline.segment_count)},
       {"overlapped", json(timeline.overlapped)},
       {"communication", json(timeline.communication)},
       {"exposed", json(timeline.exposed)},
       {"gaps", object({{"start", column(gaps, [](const Gap& gap) { return gap.interval.start; })},
                        {"end", column(gaps, [](const Gap& gap) { return gap.interval.end; })},
                        {"before", column(gaps, &Gap::before)},
                        {"betweenSegments", column(gaps, &Gap::between_segments)}})},
       {"lanes", object({{"lane", column(timeline.lanes, &LaneUse::lane)},
                         {"busy", column(timeline.lanes, &LaneUse::busy)}})}});
}

std::string memory_json(const Profile& profile, const Timeline& timeline) {
  const MemoryUse use = memory_use_of(profile);
  const std::vector<MemoryLevel> levels = memory_over_time(profile, timeline);
  return object({{"liveBytes", column(use.live_bytes)},
                 {"peakBytes", json(use.peak_bytes)},
                 {"peakNode", json(use.peak_node)},
                 {"liveAtPeak", column(use.live_at_peak)},
                 {"totalBytes", json(use.total_bytes)},
                 {"savedBytes", json(use.saved_bytes)},
                 {"overTime", object({{"from", column(levels, &MemoryLevel::from)},
                                      {"bytes", column(levels, &MemoryLevel::live_bytes)}})}});
}

std::string data_json(const Profile& profile) {
  const Timeline timeline = timeline_of(profile);
  const auto key = [](View view) { return json(view == View::alone ? "alone" : "as_run"); };
  return object({{"profile", profile.json()},
                 {"costView", key(cost_view(profile))},
                 {"stepView", key(step_view(profile))},
                 {"hasCeilings", json(has_ceilings(profile))},
                 {"nodes", nodes_json(profile, timeline)},
                 {"timeline", timeline_json(timeline)},
                 {"memory", memory_json(profile, timeline)},
                 {"rows", object({{"alone", view_json(profile, View::alone)},
                                  {"as_run", view_json(profile, View::as_run)}})}});
}

}  // namespace

std::string to_html(const Profile& profile) {
  std::string page(kPageBeforeData);
  // Only a '<' can end a script element or start a comment in it, and JSON has none outside
  // strings.
  for (const char letter : data_json(profile)) {
    if (letter == '<') {
      page += "\\u003c";
    } else {
      page += letter;
    }
  }
  page += kPageAfterData;
  return page;
}

}  // namespace reprise::report
