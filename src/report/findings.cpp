#include "report/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "base/text.h"
#include "report/memory_use.h"
#include "report/rows.h"
#include "report/terminal.h"

namespace reprise::report {
namespace {

constexpr std::size_t kLargestParts = 3;
constexpr std::size_t kLargestBuffers = 5;
constexpr std::size_t kLongestSlowPaths = 8;
constexpr Microseconds kVisible(0.005);  // Less would print as zero.

struct Fact {
  std::string label;
  std::string amount;
  std::string remark;
};

std::string in_us(Microseconds time) {
  return figure(time) + " us";
}

std::string share_of(Microseconds part, Microseconds whole) {
  return percent(whole.count() > 0 ? part / whole : 0);
}

template <class T>
std::span<const T> at_most(std::size_t count, const std::vector<T>& items) {
  return std::span(items).first(std::min(count, items.size()));
}

std::string section(std::string_view title, const std::vector<Fact>& facts, std::size_t width) {
  if (facts.empty()) return "";
  std::string text = '\n' + wrapped("", title, width);
  for (const Fact& fact : facts) {
    text += wrapped(fmt::format("  {:<17}{:>13}  ", fact.label, fact.amount), fact.remark,
                    prose_width(width));
  }
  return text;
}

Fact timing_fact(std::string label, const Timing& timing, std::string_view more = "") {
  const std::string spread = timing.spread.count() > 0 ? ", spread " + figure(timing.spread) : "";
  return {std::move(label), in_us(timing.median),
          fmt::format("p95 {}{}{}", figure(timing.p95), spread, more)};
}

std::vector<Fact> ceiling_facts(const Profile& profile) {
  std::vector<Fact> facts;
  std::vector<std::string> rates;
  if (profile.ceilings.bytes_per_second > 0) {
    rates.push_back(fmt::format("{:.4g} GB/s", profile.ceilings.bytes_per_second / 1e9));
  }
  for (const auto& [arithmetic, rate] : profile.ceilings.flops_per_second) {
    if (rate > 0) {
      rates.push_back(fmt::format("{} {:.4g} TFLOP/s", printable(arithmetic), rate / 1e12));
    }
  }
  if (!rates.empty()) facts.push_back({"ceilings", "", fmt::to_string(fmt::join(rates, ", "))});
  if (profile.launch_gap.count() > 0) {
    facts.push_back({"launch gap", in_us(profile.launch_gap), "included in each node's time"});
  }
  return facts;
}

void add_savings(std::string label, const Profile& profile, const std::vector<Row>& rows,
                 std::vector<Fact>& facts) {
  for (const Row& row : at_most(kLargestParts, rows)) {
    if (row.saving.count() <= 0) break;
    const std::string where =
        row.node ? profile.nodes[*row.node].source : counted(row.node_count, "node");
    facts.push_back(
        {std::exchange(label, {}),
         fmt::format("{}{}", row.saving_is_limit ? "<" : "", in_us(row.saving)),
         printable(where.empty() ? row.name : fmt::format("{} ({})", row.name, where))});
  }
}

std::vector<Fact> hardware_facts(const Profile& profile, View view) {
  std::vector<Fact> facts = ceiling_facts(profile);
  if (!has_ceilings(profile)) return facts;

  const std::vector<Row> rows = ranked_rows(profile, GroupBy::node, view);
  std::map<Bound, Row> sums;
  for (const Row& row : rows) {
    Row& sum = sums[row.bound];
    ++sum.node_count;
    sum.time.median += row.time.median;
    sum.share += row.share;
    sum.saving += row.saving;
  }
  for (const auto& [bound, sum] : sums) {
    const bool known = bound != Bound::unknown;
    facts.push_back(
        {known ? fmt::format("{}-bound", to_string(bound)) : "bound unknown",
         in_us(sum.time.median),
         fmt::format("{} in {}, saving {}{}", percent(sum.share), counted(sum.node_count, "node"),
                     known ? "" : "under ", in_us(sum.saving))});
  }
  add_savings("savings by op", profile, ranked_rows(profile, GroupBy::op, view), facts);
  add_savings("savings by node", profile, rows, facts);
  return facts;
}

/// The nodes that have one reason for being slow.
struct SlowNodes {
  std::size_t count = 0;
  Microseconds time{};
  const NodeProfile* longest = nullptr;
};

std::vector<Fact> slow_path_facts(const Profile& profile, View view) {
  std::map<std::string_view, SlowNodes> by_reason;
  Microseconds whole{};
  for (const NodeProfile& node : profile.nodes) {
    const Microseconds time = node.time.in(view).median;
    whole += time;
    if (node.slow_path.empty()) continue;
    SlowNodes& nodes = by_reason[node.slow_path];
    if (nodes.count++ == 0 || time > nodes.longest->time.in(view).median) nodes.longest = &node;
    nodes.time += time;
  }
  std::vector<SlowNodes> paths;
  paths.reserve(by_reason.size());
  for (const auto& [reason, nodes] : by_reason) paths.push_back(nodes);
  std::ranges::stable_sort(paths, std::greater(), &SlowNodes::time);

  std::vector<Fact> facts;
  const auto add = [&](const SlowNodes& nodes, std::string_view remark) {
    facts.push_back({counted(nodes.count, "node"), in_us(nodes.time),
                     fmt::format("{}: {}", share_of(nodes.time, whole), remark)});
  };
  SlowNodes rest;
  for (const SlowNodes& nodes : paths) {
    if (facts.size() == kLongestSlowPaths) {
      rest.count += nodes.count;
      rest.time += nodes.time;
      continue;
    }
    const NodeProfile& node = *nodes.longest;
    add(nodes, printable(fmt::format("{}; most in {}{}", node.slow_path, node.name,
                                     node.source.empty() ? "" : " (" + node.source + ')')));
  }
  if (rest.count > 0) add(rest, counted(paths.size() - kLongestSlowPaths, "other reason"));
  return facts;
}

Fact critical_path_fact(const Profile& profile, const Timeline& timeline) {
  std::map<std::string_view, Microseconds> by_op;
  for (const std::size_t node : timeline.critical_path) {
    by_op[profile.nodes[node].op] += timeline.intervals[node].end - timeline.intervals[node].start;
  }
  std::vector<std::pair<Microseconds, std::string_view>> largest;
  largest.reserve(by_op.size());
  for (const auto& [op, time] : by_op) largest.emplace_back(-time, op);
  std::ranges::sort(largest);

  std::vector<std::string> parts;
  for (const auto& [time, op] : at_most(kLargestParts, largest)) {
    parts.push_back(printable(op) + ' ' + share_of(-time, timeline.critical_time));
  }
  return {"critical path", in_us(timeline.critical_time),
          fmt::format("{} of {}: {}", timeline.critical_path.size(),
                      counted(profile.nodes.size(), "node"), fmt::join(parts, ", "))};
}

void add_gap_facts(const Profile& profile, const Timeline& timeline, std::vector<Fact>& facts) {
  const auto longest = [&](bool between_segments) {
    const Gap& gap = *std::ranges::max_element(timeline.gaps, {}, [&](const Gap& one) {
      return one.between_segments == between_segments
                 ? (one.interval.end - one.interval.start).count()
                 : 0;
    });
    return fmt::format("the longest gap is {}, before {}",
                       in_us(gap.interval.end - gap.interval.start),
                       printable(profile.nodes[gap.before].name));
  };
  if (timeline.idle >= kVisible) {
    facts.push_back({"idle", in_us(timeline.idle),
                     share_of(timeline.idle, timeline.length) + "; " + longest(false)});
  }
  if (timeline.segment_count > 1) {
    std::string remark =
        fmt::format("{}, with {} segments", share_of(timeline.between_segments, timeline.length),
                    timeline.segment_count);
    if (timeline.between_segments >= kVisible) remark += "; " + longest(true);
    facts.push_back({"between segments", in_us(timeline.between_segments), remark});
  }
}

std::vector<Fact> step_facts(const Profile& profile, const Timeline& timeline) {
  std::vector<Fact> facts;
  for (const View view : {View::as_run, View::alone}) {
    const Timing& step = profile.step.in(view);
    if (step.calls == 0) continue;
    facts.push_back(timing_fact(fmt::format("step {}", to_string(view)), step,
                                ", of " + counted(step.calls, "step")));
  }
  if (timeline.basis == Basis::as_run) {
    facts.push_back(critical_path_fact(profile, timeline));
    if (const Microseconds waits = timeline.length - timeline.critical_time; waits >= kVisible) {
      facts.push_back({"waits on it", in_us(waits), "for a launch, or for room on the device"});
    }
    if (timeline.lanes.size() > 1 && timeline.overlapped >= kVisible) {
      facts.push_back(
          {"overlap", in_us(timeline.overlapped),
           fmt::format("{} of the step has two or more of {} lanes busy",
                       share_of(timeline.overlapped, timeline.length), timeline.lanes.size())});
    }
  }
  if (timeline.communication >= kVisible) {
    facts.push_back(
        {"communication", in_us(timeline.communication),
         fmt::format("of which {} is exposed, with no work beside it: {} of the step",
                     in_us(timeline.exposed), share_of(timeline.exposed, timeline.length))});
  }
  if (timeline.basis != Basis::medians) add_gap_facts(profile, timeline, facts);
  if (profile.between_steps.calls > 0) {
    facts.push_back(timing_fact("between steps", profile.between_steps));
  }
  if (profile.input_wait.calls > 0) {
    facts.push_back(timing_fact("waiting for input", profile.input_wait, "; part of the above"));
  }
  return facts;
}

std::string ranks_section(const Profile& profile, std::size_t width) {
  if (profile.ranks.size() < 2) return "";
  std::vector<Column> columns{{.title = "rank", .is_number = false},
                              {.title = "host", .is_number = false, .worth = 2},
                              {.title = "device", .is_number = false, .worth = 1},
                              {.title = "step us", .worth = 5},
                              {.title = "input wait", .worth = 4},
                              {.title = "work", .worth = 7},
                              {.title = "communication", .worth = 3},
                              {.title = "exposed", .worth = 6}};
  for (std::size_t index = 0; index < profile.ranks.size(); ++index) {
    const RankProfile& rank = profile.ranks[index];
    auto column = columns.begin();
    for (const std::string& cell :
         {std::to_string(index), printable(rank.host), printable(rank.device), figure(rank.step),
          figure(rank.input_wait), figure(rank.work), figure(rank.communication),
          figure(rank.exposed)}) {
      (column++)->cells.push_back(cell);
    }
  }
  const std::string title = fmt::format(
      "The slowest of {} ranks is rank {}, by its work and its wait for input. All else here is "
      "of that rank.",
      profile.ranks.size(), profile.rank);
  return '\n' + wrapped("", title, prose_width(width)) + fit(std::move(columns), width, "  ").text;
}

std::string live_buffers(const Profile& profile, const MemoryUse& use, std::size_t width) {
  std::vector<Column> columns{{.title = "live at the peak, made by", .is_number = false},
                              {.title = "size", .worth = 3},
                              {.title = "source", .is_number = false, .worth = 2},
                              {.title = "last used by", .is_number = false, .worth = 1}};
  for (const std::size_t index : at_most(kLargestBuffers, use.live_at_peak)) {
    const BufferProfile& buffer = profile.memory.temporaries[index];
    const NodeProfile& maker = profile.nodes[buffer.first_node];
    columns[0].cells.push_back(printable(maker.name));
    columns[1].cells.push_back(readable_bytes(buffer.bytes));
    columns[2].cells.push_back(printable(maker.source));
    columns[3].cells.push_back(printable(profile.nodes[buffer.last_node].name));
  }
  return '\n' + fit(std::move(columns), width, "  ").text;
}

std::string memory_section(const Profile& profile, std::size_t width) {
  const MemoryProfile& memory = profile.memory;
  const MemoryUse use = memory_use_of(profile);
  std::vector<Fact> facts;
  if (memory.external_bytes > 0) {
    facts.push_back(
        {"external", readable_bytes(memory.external_bytes), "weights, state, inputs and outputs"});
  }
  if (use.peak_bytes == 0) return section("Memory", facts, width);

  facts.push_back({"arena", readable_bytes(memory.arena_bytes),
                   fmt::format("reuse saved {} of {}", readable_bytes(use.saved_bytes),
                               readable_bytes(use.total_bytes))});
  facts.push_back({"live peak", readable_bytes(use.peak_bytes),
                   fmt::format("{}, at {}", counted(use.live_at_peak.size(), "buffer"),
                               printable(profile.nodes[use.peak_node].name))});
  return section("Memory", facts, width) + live_buffers(profile, use, width);
}

}  // namespace

std::string findings(const Profile& profile, const Timeline& timeline, View view,
                     std::size_t width) {
  std::string text = section("Distance from the hardware", hardware_facts(profile, view), width);
  text += section("Slow paths", slow_path_facts(profile, view), width);
  text += section("What decides the step", step_facts(profile, timeline), width);
  text += ranks_section(profile, width);
  text += memory_section(profile, width);
  if (!profile.notes.empty()) text += '\n' + wrapped("", "Notes", width);
  for (const std::string& note : profile.notes) {
    text += wrapped("  - ", printable(note), prose_width(width));
  }
  return text;
}

}  // namespace reprise::report
