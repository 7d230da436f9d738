#include <fmt/format.h>

#include "base/text.h"
#include "reprise/profile.h"

namespace reprise {
namespace {

std::string two_places(Microseconds time) {
  return fmt::format("{:.2f}", time.count());
}

std::string share(Microseconds part, Microseconds whole) {
  return whole.count() > 0 ? fmt::format("{:.1f}%", 100 * (part / whole)) : "-";
}

std::string row_name(const NodeProfile& node) {
  std::string name = node.name;
  for (const FusedOp& op : node.fused) name += " + " + op.name;
  return name;
}

std::string footer(const Profile& profile) {
  std::string text;
  for (const View view : {View::as_run, View::alone}) {
    const Timing& step = profile.step.in(view);
    if (step.calls == 0) continue;
    text += fmt::format("A step {} takes {} us (p95 {}).\n",
                        view == View::alone ? "with every node alone" : "as run",
                        two_places(step.median), two_places(step.p95));
  }
  if (profile.launch_gap.count() > 0) {
    text += fmt::format("Each node's time includes a launch gap of about {} us.\n",
                        two_places(profile.launch_gap));
  }
  return text;
}

}  // namespace

std::string_view to_string(View view) noexcept {
  return view == View::alone ? "alone" : "as run";
}

std::string Profile::table(View view) const {
  const std::string title =
      fmt::format("Nodes timed {} on {} ({}), for {}\n", to_string(view), printable(device),
                  printable(device_name), printable(inputs));
  if (step.in(view).calls == 0) return title + "No step was timed in this view.\n";

  Microseconds total{};
  for (const NodeProfile& node : nodes) total += node.time.in(view).median;

  std::vector<std::vector<std::string>> rows{
      {"name", "phase", "calls", "median us", "p95 us", "share"}};
  for (const NodeProfile& node : nodes) {
    const Timing& time = node.time.in(view);
    rows.push_back({row_name(node), std::string(to_string(node.phase)), std::to_string(time.calls),
                    two_places(time.median), two_places(time.p95), share(time.median, total)});
  }
  rows.emplace_back();
  for (const Phase phase : {Phase::forward, Phase::backward, Phase::update}) {
    Microseconds sum{};
    for (const NodeProfile& node : nodes) {
      if (node.phase == phase) sum += node.time.in(view).median;
    }
    rows.push_back(
        {"total", std::string(to_string(phase)), "", two_places(sum), "", share(sum, total)});
  }
  rows.push_back({"total", "all", "", two_places(total), "", share(total, total)});
  return title + format_table("<<>>>>", std::move(rows)) + footer(*this);
}

}  // namespace reprise
