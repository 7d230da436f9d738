#include "report/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "report/noise.h"
#include "report/terminal.h"
#include "reprise/error.h"

namespace reprise::report {
namespace {

View shared_view(const Profile& before, const Profile& after, View best) {
  for (const View view : {best, View::alone, View::as_run}) {
    if (before.step.in(view).calls > 0 && after.step.in(view).calls > 0) return view;
  }
  throw InvalidArgument(
      "the profiles cannot be compared: there is no view, alone or as run, that both have timed");
}

std::vector<std::string> warnings_for(const Profile& before, const Profile& after, View view) {
  std::vector<std::string> warnings;
  const auto compare_text = [&](std::string_view what, const auto& one, const auto& other) {
    if (one == other) return;
    warnings.push_back(fmt::format("the {} differ: {} and {}", what, quote(one), quote(other)));
  };
  compare_text("devices", before.device + ' ' + before.device_name,
               after.device + ' ' + after.device_name);
  compare_text("inputs", before.inputs, after.inputs);
  const auto has_kernels = [](const Profile& profile) {
    return std::ranges::any_of(profile.nodes, [](auto& node) { return !node.kernels.empty(); });
  };
  if (has_kernels(before) != has_kernels(after)) {
    warnings.emplace_back("only one profile was taken with CUPTI, which has a cost of its own");
  }
  const std::size_t calls = std::min(before.step.in(view).calls, after.step.in(view).calls);
  if (calls < kFewCalls) {
    warnings.push_back(fmt::format("with only {} timed {}, only large changes stand out",
                                   counted(calls, "step"), to_string(view)));
  }
  return warnings;
}

void sort_by_difference(std::vector<Change>& changes) {
  std::ranges::sort(changes, {}, [](const Change& change) {
    return std::tuple(-std::abs((change.after - change.before).count()),
                      std::string_view(change.name));
  });
}

std::string signed_percent(const Change& change) {
  if (change.before.count() <= 0) return "";
  return fmt::format("{:+.1f}%", 100 * (change.after / change.before - 1));
}

std::string changes_table(std::string_view title, const std::vector<Change>& changes,
                          std::size_t width) {
  if (changes.empty()) return "";
  std::vector<Column> columns{{.title = title, .is_number = false},
                              {.title = "old us", .worth = 4},
                              {.title = "new us", .worth = 5},
                              {.title = "change us", .worth = 3},
                              {.title = "change", .worth = 6},
                              {.title = "noise us", .worth = 2},
                              {.title = "source", .is_number = false, .worth = 1}};
  for (const Change& change : changes) {
    columns[0].cells.push_back(printable(change.name));
    columns[1].cells.push_back(figure(change.before));
    columns[2].cells.push_back(figure(change.after));
    columns[3].cells.push_back(fmt::format("{:+.2f}", (change.after - change.before).count()));
    columns[4].cells.push_back(signed_percent(change));
    columns[5].cells.push_back(figure(change.noise));
    columns[6].cells.push_back(printable(change.source));
  }
  return fit(std::move(columns), width).text + '\n';
}

std::string unmatched_table(std::string_view title, const std::vector<Change>& nodes,
                            std::size_t width) {
  if (nodes.empty()) return "";
  std::vector<Column> columns{{.title = title, .is_number = false},
                              {.title = "median us", .worth = 1},
                              {.title = "source", .is_number = false}};
  for (const Change& node : nodes) {
    columns[0].cells.push_back(printable(node.name));
    columns[1].cells.push_back(figure(std::max(node.before, node.after)));
    columns[2].cells.push_back(printable(node.source));
  }
  return fit(std::move(columns), width).text + '\n';
}

std::string step_sentence(const Diff& diff) {
  const Change& step = diff.step;
  std::string_view finding = "within the noise";
  if (step.is_real()) finding = step.after > step.before ? "slower" : "faster";
  return fmt::format("The step {} went from {} to {} us: {} ({:+.2f} us, {}; noise {} us).",
                     to_string(diff.step_view), figure(step.before), figure(step.after), finding,
                     (step.after - step.before).count(), signed_percent(step), figure(step.noise));
}

std::string verdict(const Diff& diff, double percent) {
  const std::string margin = percent > 0 ? fmt::format(" above {}%", percent) : "";
  if (!diff.regressed(percent)) return fmt::format("No regression{}.", margin);
  const auto nodes = static_cast<std::size_t>(std::ranges::count_if(
      diff.changed, [&](const Change& change) { return change.regressed(percent); }));
  std::string where = diff.step.regressed(percent) ? "the step" : "";
  if (nodes > 0) where += (where.empty() ? "" : " and ") + counted(nodes, "node");
  return fmt::format("Regression{} in {}.", margin, where);
}

}  // namespace

bool Diff::regressed(double percent) const {
  return step.regressed(percent) ||
         std::ranges::any_of(changed, [&](const Change& node) { return node.regressed(percent); });
}

Diff compare(const Profile& before, const Profile& after) {
  const View view = shared_view(before, after, View::alone);
  Diff diff{.node_view = view,
            .step_view = shared_view(before, after, View::as_run),
            .arena_bytes_before = before.memory.arena_bytes,
            .arena_bytes_after = after.memory.arena_bytes,
            .warnings = warnings_for(before, after, view)};

  // Names that differed only in bytes that are not UTF-8 are equal in a file. They match in order.
  std::multimap<std::string_view, const NodeProfile*> unmatched;
  for (const NodeProfile& node : before.nodes) unmatched.emplace(node.name, &node);
  std::vector<TimingPair> pairs;
  std::vector<Change> matched;
  std::vector<std::string_view> regrouped;
  for (const NodeProfile& node : after.nodes) {
    Change change{.name = node.name, .source = node.source, .after = node.time.in(view).median};
    const auto old = unmatched.lower_bound(node.name);
    if (old == unmatched.end() || old->first != node.name) {
      diff.added.push_back(std::move(change));
      continue;
    }
    pairs.push_back({old->second->time.in(view), node.time.in(view)});
    change.before = pairs.back().before.median;
    matched.push_back(std::move(change));
    if (!std::ranges::equal(old->second->fused, node.fused, {}, &FusedOp::name, &FusedOp::name)) {
      regrouped.emplace_back(node.name);
    }
    unmatched.erase(old);
  }
  if (!regrouped.empty()) {
    diff.warnings.push_back(fmt::format("the fused ops differ in {}, first in {}",
                                        counted(regrouped.size(), "node"), quote(regrouped[0])));
  }
  for (const auto& [name, node] : unmatched) {
    diff.removed.push_back(
        {.name = node->name, .source = node->source, .before = node->time.in(view).median});
  }

  const Noise noise(pairs);
  diff.compared = pairs.size();
  for (std::size_t index = 0; index < pairs.size(); ++index) {
    matched[index].noise = noise.of_node(pairs[index]);
    if (matched[index].is_real()) diff.changed.push_back(std::move(matched[index]));
  }
  const TimingPair step{before.step.in(diff.step_view), after.step.in(diff.step_view)};
  diff.step = {
      .before = step.before.median, .after = step.after.median, .noise = noise.of_step(step)};
  for (auto* changes : {&diff.changed, &diff.added, &diff.removed}) sort_by_difference(*changes);
  return diff;
}

std::string to_table(const Diff& diff, double fail_above_percent, std::size_t width) {
  std::vector<Change> slower;
  std::vector<Change> faster;
  for (const Change& change : diff.changed) {
    (change.after > change.before ? slower : faster).push_back(change);
  }
  std::string text = changes_table("slower", slower, width);
  text += changes_table("faster", faster, width);
  text += unmatched_table("added", diff.added, width);
  text += unmatched_table("removed", diff.removed, width);

  const auto say = [&](const std::string& line) { text += wrapped("", line, prose_width(width)); };
  say(fmt::format("Of {} timed {} in both, {} changed beyond the noise.",
                  counted(diff.compared, "node"), to_string(diff.node_view),
                  diff.changed.empty() ? "none" : std::to_string(diff.changed.size())));
  say(step_sentence(diff));
  const std::string arena_before = readable_bytes(diff.arena_bytes_before);
  const std::string arena_after = readable_bytes(diff.arena_bytes_after);
  if (arena_before != arena_after && diff.arena_bytes_before > 0 && diff.arena_bytes_after > 0) {
    say(fmt::format("The arena went from {} to {}.", arena_before, arena_after));
  }
  say(verdict(diff, fail_above_percent));
  return text;
}

}  // namespace reprise::report
