// Writes the profile file and the JSON report.

#include <cmath>
#include <functional>

#include "base/file.h"
#include "report/formats.h"
#include "report/json_output.h"
#include "report/memory_use.h"
#include "report/rows.h"
#include "report/timeline.h"

namespace reprise {
namespace report {
namespace {

using Json = JsonOutput;

// To the nanosecond: the digits beyond are noise.
double rounded(Microseconds time) {
  return std::round(time.count() * 1000) / 1000;
}

template <class Range, class Convert = std::identity>
Json list_of(const Range& items, const Convert& convert = {}) {
  Json list = Json::list();
  for (const auto& item : items) list.add({}, convert(item));
  return list;
}

Json timing_json(const Timing& timing) {
  return {{"calls", timing.calls},
          {"median_us", rounded(timing.median)},
          {"p95_us", rounded(timing.p95)},
          {"spread_us", rounded(timing.spread)}};
}

Json views_json(const Timings& timings) {
  return {{"alone", timing_json(timings.alone)}, {"as_run", timing_json(timings.as_run)}};
}

Json interval_json(const Interval& interval) {
  return {{"start_us", rounded(interval.start)}, {"end_us", rounded(interval.end)}};
}

Json fused_json(const FusedOp& op) {
  return {{"name", op.name}, {"op", op.op}, {"source", op.source}};
}

Json kernel_json(const KernelProfile& kernel) {
  return {{"name", kernel.name}, {"median_us", rounded(kernel.median)}};
}

Json ceilings_json(const Ceilings& ceilings) {
  Json rates = Json::object();
  for (const auto& [arithmetic, rate] : ceilings.flops_per_second) rates.add(arithmetic, rate);
  return {{"bytes_per_second", ceilings.bytes_per_second}, {"flops_per_second", rates}};
}

Json node_json(const NodeProfile& node, View view) {
  Json entry{{"name", node.name},
             {"op", node.op},
             {"phase", to_string(node.phase)},
             {"median_us", rounded(node.time.in(view).median)},
             {"source", node.source},
             {"fused", list_of(node.fused, [](const FusedOp& op) { return op.name; })},
             {"reads", list_of(node.reads)},
             {"writes", list_of(node.writes)},
             {"segment", node.segment},
             {"lane", node.lane},
             {"predecessors", list_of(node.predecessors)},
             {"flops", node.flops},
             {"bytes", node.bytes},
             {"arithmetic", node.arithmetic},
             {"views", views_json(node.time)},
             {"typical", interval_json(node.typical)}};
  if (node.communicates) entry.add("communicates", true);
  if (!node.slow_path.empty()) entry.add("slow_path", node.slow_path);
  if (node.forward) entry.add("forward", *node.forward);
  if (!node.fused.empty()) entry.add("fused_ops", list_of(node.fused, fused_json));
  if (!node.kernels.empty()) entry.add("kernels", list_of(node.kernels, kernel_json));
  if (node.kernel_time.calls > 0) entry.add("kernel_time", timing_json(node.kernel_time));
  return entry;
}

Json buffer_json(const BufferProfile& buffer) {
  return {{"name", buffer.name},
          {"bytes", buffer.bytes},
          {"offset_bytes", buffer.offset_bytes},
          {"first_node", buffer.first_node},
          {"last_node", buffer.last_node}};
}

Json rank_json(const RankProfile& rank) {
  return {{"host", rank.host},
          {"device", rank.device},
          {"step_us", rounded(rank.step)},
          {"input_wait_us", rounded(rank.input_wait)},
          {"work_us", rounded(rank.work)},
          {"communication_us", rounded(rank.communication)},
          {"exposed_us", rounded(rank.exposed)}};
}

// What the profile file and the report both start with.
Json heading_json(const Profile& profile, std::string_view format, int version) {
  Json heading{{"format", format},
               {"version", version},
               {"device", profile.device},
               {"device_name", profile.device_name},
               {"inputs", profile.inputs},
               {"steps", profile.steps},
               {"step_us", rounded(profile.step.in(step_view(profile)).median)},
               {"views", views_json(profile.step)},
               {"between_steps", timing_json(profile.between_steps)},
               {"input_wait", timing_json(profile.input_wait)},
               {"launch_gap_us", rounded(profile.launch_gap)},
               {"starts_measured", profile.starts_measured},
               {"ceilings", ceilings_json(profile.ceilings)},
               {"notes", list_of(profile.notes)}};
  if (!profile.ranks.empty()) {
    heading.add("rank", profile.rank);
    heading.add("ranks", list_of(profile.ranks, rank_json));
  }
  return heading;
}

Json row_json(const Profile& profile, const Timeline& timeline,
              const std::vector<std::string_view>& scopes, const Row& row) {
  Json entry{{"name", row.name}};
  entry.extend(timing_json(row.time));
  entry.extend({{"share", row.share},
                {"flops", row.flops},
                {"bytes", row.bytes},
                {"tflops_per_second", per_second(row.flops, row.time.median) / 1e12},
                {"gb_per_second", per_second(row.bytes, row.time.median) / 1e9},
                {"bound", to_string(row.bound)},
                {"saving_us", rounded(row.saving)}});
  if (!row.node) {
    entry.extend({{"nodes", row.node_count}, {"depth", row.depth}});
    return entry;
  }
  const NodeProfile& node = profile.nodes[*row.node];
  entry.extend({{"index", *row.node},
                {"op", node.op},
                {"phase", to_string(node.phase)},
                {"scope", scopes[*row.node]},
                {"source", node.source},
                {"forward", node.forward ? Json(profile.nodes[*node.forward].name) : Json()},
                {"fused", list_of(node.fused, fused_json)},
                {"reads", list_of(node.reads)},
                {"writes", list_of(node.writes)},
                {"lane", node.lane},
                {"slack_us", rounded(timeline.slack[*row.node])},
                {"kernels", list_of(node.kernels, kernel_json)},
                {"kernel_time", timing_json(node.kernel_time)},
                {"slow_path", node.slow_path}});
  return entry;
}

Json timeline_json(const Profile& profile, const Timeline& timeline) {
  const auto name_of = [&](std::size_t node) { return profile.nodes[node].name; };
  const auto gap_json = [&](const Gap& gap) {
    Json entry = interval_json(gap.interval);
    entry.extend({{"before", name_of(gap.before)}, {"between_segments", gap.between_segments}});
    return entry;
  };
  const auto lane_json = [](const LaneUse& use) {
    return Json{{"lane", use.lane}, {"nodes", use.node_count}, {"busy_us", rounded(use.busy)}};
  };
  return {{"basis", to_string(timeline.basis)},
          {"length_us", rounded(timeline.length)},
          {"critical_path", list_of(timeline.critical_path, name_of)},
          {"critical_us", rounded(timeline.critical_time)},
          {"overlapped_us", rounded(timeline.overlapped)},
          {"communication_us", rounded(timeline.communication)},
          {"exposed_us", rounded(timeline.exposed)},
          {"idle_us", rounded(timeline.idle)},
          {"segments", timeline.segment_count},
          {"between_segments_us", rounded(timeline.between_segments)},
          {"lanes", list_of(timeline.lanes, lane_json)},
          {"gaps", list_of(timeline.gaps, gap_json)}};
}

Json memory_use_json(const Profile& profile) {
  const MemoryUse use = memory_use_of(profile);
  const auto live_json = [&](std::size_t index) {
    const BufferProfile& buffer = profile.memory.temporaries[index];
    const NodeProfile& maker = profile.nodes[buffer.first_node];
    return Json{{"name", buffer.name},
                {"bytes", buffer.bytes},
                {"made_by", maker.name},
                {"source", maker.source}};
  };
  return {{"arena_bytes", profile.memory.arena_bytes},
          {"external_bytes", profile.memory.external_bytes},
          {"total_bytes", use.total_bytes},
          {"saved_bytes", use.saved_bytes},
          {"peak_bytes", use.peak_bytes},
          {"peak_node", use.peak_bytes > 0 ? Json(profile.nodes[use.peak_node].name) : Json()},
          {"live_bytes", list_of(use.live_bytes)},
          {"live_at_peak", list_of(use.live_at_peak, live_json)}};
}

}  // namespace

std::string to_json(const Profile& profile, const ReportOptions& options) {
  const View view = options.view.value_or(cost_view(profile));
  const Timeline timeline = timeline_of(profile);
  std::vector<Row> rows = ranked_rows(profile, options.by, view);
  if (options.top && *options.top < rows.size()) rows.resize(*options.top);

  Json document = heading_json(profile, "reprise-report", 1);
  document.add("by", to_string(options.by));
  document.add("view", to_string(view));
  document.add("timeline", timeline_json(profile, timeline));
  document.add("memory", memory_use_json(profile));
  const std::vector<std::string_view> scopes = scopes_of(profile);
  document.add("rows", list_of(rows, [&](const Row& row) {
                 return row_json(profile, timeline, scopes, row);
               }));
  return document.text();
}

}  // namespace report

std::string Profile::json() const {
  const View view = report::cost_view(*this);
  report::Json document =
      report::heading_json(*this, report::kProfileFormat, report::kProfileVersion);
  document.add("memory",
               {{"arena_bytes", memory.arena_bytes},
                {"external_bytes", memory.external_bytes},
                {"temporaries", report::list_of(memory.temporaries, report::buffer_json)}});
  document.add("nodes", report::list_of(nodes, [&](const NodeProfile& node) {
                 return report::node_json(node, view);
               }));
  return document.text();
}

void Profile::save(const std::filesystem::path& path) const {
  replace_file(path, json());
}

}  // namespace reprise
