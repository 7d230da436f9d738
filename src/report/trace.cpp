// Writes the Trace Event Format, which Perfetto and chrome://tracing read.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <vector>

#include "report/formats.h"
#include "report/memory_use.h"
#include "report/rows.h"
#include "report/timeline.h"

namespace reprise::report {
namespace {

// In whole nanoseconds.
struct Slice {
  double start = 0;
  double end = 0;
};

std::string in_us(double nanoseconds) {
  return fmt::format("{:.3f}", nanoseconds / 1000);
}

// Viewers take thread 0 for the kernel's idle task.
int thread_of(int lane) {
  return lane + 1;
}

// A viewer that turns decimal microseconds back into nanoseconds can be off by one. So slices of a
// track keep that far apart, and are long enough for an arrow to end well inside.
std::vector<Slice> slices_of(const Profile& profile, const Timeline& timeline) {
  std::vector<Slice> slices;
  std::map<int, double> free_from;
  for (std::size_t index = 0; index < profile.nodes.size(); ++index) {
    const Interval& interval = timeline.intervals[index];
    double& earliest = free_from[profile.nodes[index].lane];
    const double start = std::max(std::round(interval.start.count() * 1000), earliest);
    const double end = std::max(std::round(interval.end.count() * 1000), start + 4);
    slices.push_back({start, end});
    earliest = end + 1;
  }
  return slices;
}

std::string details(const Profile& profile, const NodeProfile& node, Microseconds slack) {
  const View view = cost_view(profile);
  const Microseconds median = node.time.in(view).median;
  const Headroom room = headroom(profile, node, view);
  std::string text = fmt::format(
      R"("op":{},"source":{},"median_us":{:.3f},"slack_us":{:.3f},"tflops_per_second":{:.6f},)"
      R"("gb_per_second":{:.3f},"bound":"{}","saving_us":{:.3f})",
      json_string(node.op), json_string(node.source), median.count(), slack.count(),
      per_second(node.flops, median) / 1e12, per_second(node.bytes, median) / 1e9,
      to_string(room.bound), room.saving.count());
  const auto add_list = [&](std::string_view key, const auto& items, const auto& text_of) {
    std::vector<std::string> texts;
    texts.reserve(items.size());
    for (const auto& item : items) texts.push_back(json_string(std::invoke(text_of, item)));
    if (!texts.empty()) text += fmt::format(R"(,"{}":[{}])", key, fmt::join(texts, ","));
  };
  add_list("reads", node.reads, std::identity());
  add_list("writes", node.writes, std::identity());
  add_list("fused", node.fused, &FusedOp::name);
  add_list("kernels", node.kernels, &KernelProfile::name);
  if (!node.slow_path.empty()) text += R"(,"slow_path":)" + json_string(node.slow_path);
  if (node.forward) text += R"(,"forward":)" + json_string(profile.nodes[*node.forward].name);
  return text;
}

void add_tracks(const Profile& profile, const Timeline& timeline,
                std::vector<std::string>& events) {
  events.push_back(fmt::format(R"({{"ph":"M","name":"process_name","pid":1,"args":{{"name":{}}}}})",
                               json_string(profile.device + ' ' + profile.device_name)));
  for (const LaneUse& use : timeline.lanes) {
    events.push_back(fmt::format(
        R"({{"ph":"M","name":"thread_name","pid":1,"tid":{},"args":{{"name":"stream {}"}}}})",
        thread_of(use.lane), use.lane));
  }
}

void add_arrows(const Profile& profile, const std::vector<Slice>& slices,
                std::vector<std::string>& events) {
  std::size_t id = 0;
  const auto add_end = [&](std::string_view kind, std::size_t node, double time) {
    events.push_back(
        fmt::format(R"({{{},"name":"waits","cat":"dependence","id":{},"pid":1,"tid":{},"ts":{}}})",
                    kind, id, thread_of(profile.nodes[node].lane), in_us(time)));
  };
  for (std::size_t node = 0; node < slices.size(); ++node) {
    const double arrival = slices[node].start + 1;
    for (const std::size_t earlier : profile.nodes[node].predecessors) {
      ++id;
      // Measured times can put a node's start before its predecessor's end.
      add_end(R"("ph":"s")", earlier,
              std::clamp(arrival - 1, slices[earlier].start + 1, slices[earlier].end - 2));
      add_end(R"("ph":"f","bp":"e")", node, arrival);
    }
  }
}

}  // namespace

std::string to_trace(const Profile& profile) {
  const Timeline timeline = timeline_of(profile);
  const std::vector<Slice> slices = slices_of(profile, timeline);
  std::vector<bool> critical(slices.size());
  for (const std::size_t node : timeline.critical_path) critical[node] = true;

  std::vector<std::string> events;
  add_tracks(profile, timeline, events);
  for (std::size_t index = 0; index < slices.size(); ++index) {
    const NodeProfile& node = profile.nodes[index];
    events.push_back(fmt::format(
        R"({{"ph":"X","name":{},"cat":"{}","pid":1,"tid":{},"ts":{},"dur":{},)"
        R"("args":{{"critical":{},{}}}}})",
        json_string(node.name), to_string(node.phase), thread_of(node.lane),
        in_us(slices[index].start), in_us(slices[index].end - slices[index].start),
        static_cast<bool>(critical[index]), details(profile, node, timeline.slack[index])));
  }
  add_arrows(profile, slices, events);
  for (const MemoryLevel& level : memory_over_time(profile, timeline)) {
    events.push_back(
        fmt::format(R"({{"ph":"C","name":"memory","pid":1,"ts":{:.3f},"args":{{"bytes":{}}}}})",
                    level.from.count(), level.live_bytes));
  }
  return fmt::format(R"({{"displayTimeUnit":"ns","otherData":{{"inputs":{},"basis":"{}"}},)"
                     "\"traceEvents\":[\n{}\n]}}\n",
                     json_string(profile.inputs), to_string(timeline.basis),
                     fmt::join(events, ",\n"));
}

}  // namespace reprise::report
