#include <nlohmann/json.hpp>

#include <cmath>

#include "base/file.h"
#include "reprise/profile.h"

namespace reprise {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

// To the nanosecond: the digits beyond are noise.
double rounded(Microseconds time) {
  return std::round(time.count() * 1000) / 1000;
}

Json to_json(const Timing& timing) {
  return {{"calls", timing.calls},
          {"median_us", rounded(timing.median)},
          {"p95_us", rounded(timing.p95)}};
}

Json to_json(const Timings& timings) {
  return {{"alone", to_json(timings.alone)}, {"as_run", to_json(timings.as_run)}};
}

}  // namespace

std::string Profile::json() const {
  const View node_view = step.alone.calls > 0 ? View::alone : View::as_run;
  const View step_view = step.as_run.calls > 0 ? View::as_run : View::alone;
  Json rows = Json::array();
  for (const NodeProfile& node : nodes) {
    Json fused = Json::array();
    for (const FusedOp& op : node.fused) fused.push_back(op.name);
    rows.push_back({{"name", node.name},
                    {"op", node.op},
                    {"phase", to_string(node.phase)},
                    {"median_us", rounded(node.time.in(node_view).median)},
                    {"source", node.source},
                    {"fused", std::move(fused)},
                    {"lane", node.lane},
                    {"flops", node.flops},
                    {"bytes", node.bytes},
                    {"views", to_json(node.time)}});
  }
  const Json document{{"format", "reprise-profile"},
                      {"version", kFormatVersion},
                      {"device", device},
                      {"device_name", device_name},
                      {"inputs", inputs},
                      {"steps", steps},
                      {"step_us", rounded(step.in(step_view).median)},
                      {"launch_gap_us", rounded(launch_gap)},
                      {"views", to_json(step)},
                      {"nodes", std::move(rows)}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

void Profile::save(const std::filesystem::path& path) const {
  replace_file(path, json());
}

}  // namespace reprise
