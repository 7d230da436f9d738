#include "report/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace reprise::report {
namespace {

constexpr auto kNowhere = std::string_view::npos;
// A scope ends at a slash, and so does each part of a module's path, as "model.layers.0".
constexpr std::string_view kScopeEnds = "/.";

std::string_view parent_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return path.substr(0, slash == kNowhere ? 0 : slash);
}

// Without the "#2" of a repeated name.
std::string_view unnumbered(std::string_view name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  return mark != kNowhere && name[mark] == '#' ? name.substr(0, mark) : name;
}

std::string_view within_depth(std::string_view scope) {
  std::size_t end = 0;
  for (std::size_t depth = 0; depth < kMaxScopeDepth && end != kNowhere; ++depth) {
    end = scope.find_first_of(kScopeEnds, end + 1);
  }
  return scope.substr(0, end);
}

// Tells the parts of a backward node's name that are ops from those that are scopes.
class OpNames {
 public:
  explicit OpNames(const Profile& profile) : nodes_(&profile.nodes) {
    for (const NodeProfile& node : profile.nodes) {
      auto& names = node.phase == Phase::backward ? in_backward_nodes_ : in_other_nodes_;
      names.insert(unnumbered(node.name));
      for (const FusedOp& op : node.fused) names.insert(op.name);
    }
  }

  // The forward op that a backward node is named under, which may be part of a node of any scope.
  [[nodiscard]] std::optional<std::string_view> above(const NodeProfile& node) const {
    const std::string_view name = node.name;
    const std::string_view parent = parent_of(name);
    // The planner names what it adds to a backward op under that op, as "norm/gradient/finish".
    if (in_backward_nodes_.contains(parent) && has(parent_of(parent))) return parent_of(parent);
    if (!node.forward) return has(parent) ? std::optional(parent) : std::nullopt;
    const std::string_view holder = (*nodes_)[*node.forward].name;
    const bool under_holder =
        name.starts_with(holder) && name.substr(holder.size()).starts_with('/');
    return under_holder && !has(parent) ? name.substr(0, holder.size()) : parent;
  }

 private:
  [[nodiscard]] bool has(std::string_view name) const {
    return in_backward_nodes_.contains(name) || in_other_nodes_.contains(name);
  }

  const std::vector<NodeProfile>* nodes_;
  std::set<std::string_view> in_backward_nodes_;
  std::set<std::string_view> in_other_nodes_;
};

// A row while its nodes are being added.
struct Tally {
  Row row;
  std::size_t order = 0;
  std::array<Microseconds, 4> time_by_bound{};
  Microseconds unknown_saving{};

  void add(const NodeProfile& node, const Timing& time, const Headroom& room) {
    const bool first = row.node_count++ == 0;
    row.time.calls = first ? time.calls : std::min(row.time.calls, time.calls);
    row.time.median += time.median;
    row.time.p95 += time.p95;
    row.time.spread += time.spread;
    row.flops += node.flops;
    row.bytes += node.bytes;
    row.saving += room.saving;
    if (room.bound == Bound::unknown) unknown_saving += room.saving;
    row.saving_is_limit = unknown_saving > row.saving / 2;

    const auto time_under = [&](Bound bound) -> Microseconds& {
      return time_by_bound.at(static_cast<std::size_t>(bound));
    };
    time_under(room.bound) += time.median;
    if (first || time_under(room.bound) > time_under(row.bound)) row.bound = room.bound;
  }
};

// The rows that a node counts in, from the outermost.
std::vector<std::string_view> groups_of(const NodeProfile& node, std::string_view scope,
                                        GroupBy by) {
  if (by == GroupBy::op) return {node.op};
  if (by == GroupBy::phase) return {to_string(node.phase)};
  std::vector<std::string_view> scopes;
  // From 1, or a name that starts with a slash would be inside the empty scope.
  for (std::size_t end = scope.find_first_of(kScopeEnds, 1); end != kNowhere;
       end = scope.find_first_of(kScopeEnds, end + 1)) {
    scopes.push_back(scope.substr(0, end));
  }
  scopes.push_back(scope);
  return scopes;
}

std::vector<Tally> tally(const Profile& profile, GroupBy by, View view) {
  const std::vector<std::string_view> scopes = scopes_of(profile);
  std::vector<Tally> tallies;
  std::map<std::string_view, std::size_t> places;
  for (std::size_t index = 0; index < profile.nodes.size(); ++index) {
    const NodeProfile& node = profile.nodes[index];
    const Headroom room = headroom(profile, node, view);
    if (by == GroupBy::node) {
      tallies.push_back({.row = {.name = node.name, .node = index}, .order = index});
      tallies.back().add(node, node.time.in(view), room);
      continue;
    }
    std::size_t depth = 0;
    for (const std::string_view name : groups_of(node, scopes[index], by)) {
      ++depth;
      const auto [place, is_new] = places.try_emplace(name, tallies.size());
      if (is_new) {
        tallies.push_back(
            {.row = {.name = std::string(name), .depth = depth}, .order = tallies.size()});
      }
      tallies[place->second].add(node, node.time.in(view), room);
    }
  }
  return tallies;
}

}  // namespace

View cost_view(const Profile& profile) {
  return profile.step.alone.calls == 0 && profile.step.as_run.calls > 0 ? View::as_run
                                                                        : View::alone;
}

View step_view(const Profile& profile) {
  return profile.step.as_run.calls > 0 ? View::as_run : View::alone;
}

std::string_view to_string(GroupBy by) noexcept {
  switch (by) {
    case GroupBy::op:
      return "op";
    case GroupBy::scope:
      return "scope";
    case GroupBy::phase:
      return "phase";
    case GroupBy::node:
      break;
  }
  return "node";
}

std::vector<std::string_view> scopes_of(const Profile& profile) {
  const OpNames ops(profile);
  std::vector<std::string_view> scopes;
  scopes.reserve(profile.nodes.size());
  for (const NodeProfile& node : profile.nodes) {
    const auto forward_op = node.phase == Phase::backward ? ops.above(node) : std::nullopt;
    scopes.push_back(within_depth(parent_of(forward_op.value_or(node.name))));
  }
  return scopes;
}

std::vector<std::string> fused_list(const NodeProfile& node, std::size_t most) {
  std::vector<std::string> list;
  std::size_t left = node.fused.size();
  std::set<std::string_view> listed;
  for (const FusedOp& op : node.fused) {
    if (list.size() == most) break;
    if (!listed.insert(op.name).second) continue;
    const auto count = std::ranges::count(node.fused, op.name, &FusedOp::name);
    list.push_back(count == 1 ? op.name : fmt::format("{} ×{}", op.name, count));
    left -= static_cast<std::size_t>(count);
  }
  if (left > 0) list.push_back(fmt::format("{} more", left));
  return list;
}

std::vector<Row> ranked_rows(const Profile& profile, GroupBy by, View view) {
  std::vector<Tally> tallies = tally(profile, by, view);
  std::ranges::sort(tallies, {}, [](const Tally& entry) {
    return std::tuple(-entry.row.saving.count(), -entry.row.time.median.count(), entry.order);
  });
  const Microseconds total = total_row(profile, view).time.median;

  std::vector<Row> rows;
  rows.reserve(tallies.size());
  for (Tally& entry : tallies) {
    entry.row.share = total.count() > 0 ? entry.row.time.median / total : 0;
    rows.push_back(std::move(entry.row));
  }
  return rows;
}

Row total_row(const Profile& profile, View view) {
  Tally all{.row = {.name = "all"}};
  for (const NodeProfile& node : profile.nodes) {
    all.add(node, node.time.in(view), headroom(profile, node, view));
  }
  all.row.share = all.row.time.median.count() > 0 ? 1 : 0;
  return all.row;
}

}  // namespace reprise::report
