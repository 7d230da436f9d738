#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/roofline.h"
#include "reprise/profile.h"

namespace reprise::report {

/// The view that says what a node costs: alone, unless only the other was timed.
[[nodiscard]] View cost_view(const Profile& profile);

/// The view that says what a step takes: as run, unless only the other was timed.
[[nodiscard]] View step_view(const Profile& profile);

[[nodiscard]] std::string_view to_string(GroupBy by) noexcept;

/// Scopes nested more deeply count as their ancestor at this depth.
inline constexpr std::size_t kMaxScopeDepth = 32;

/// The innermost scope of each node, as "block3/attention", or empty. A backward node is in the
/// scope of its forward op. The results point into the nodes' names.
[[nodiscard]] std::vector<std::string_view> scopes_of(const Profile& profile);

/// The names of the ops that a node absorbed, with a repeated one once, as "relu ×3". After `most`
/// names, a last entry counts the ops that are left, as "12 more".
[[nodiscard]] std::vector<std::string> fused_list(const NodeProfile& node, std::size_t most);

/// A node, or the sum of several.
struct Row {
  std::string name;                 ///< Empty for the nodes that are in no scope.
  std::optional<std::size_t> node;  ///< Its index, by node.
  std::size_t node_count = 0;
  /// By scope, the number of parts in its name, between slashes and dots; otherwise 1. The rows of
  /// depth 1 hold every node once.
  std::size_t depth = 1;
  /// The sums of its nodes' figures, and their least `calls`. Nodes seldom have their slow runs
  /// together, so a group's p95 and spread tend to overstate.
  Timing time;
  double share = 0;  ///< Of the sum of all nodes' medians, from 0 to 1.
  double flops = 0;
  double bytes = 0;
  Bound bound = Bound::unknown;  ///< The one that its nodes spend the most time under.
  Microseconds saving{};
  bool saving_is_limit = false;  ///< Whether most of `saving` is of nodes whose bound is unknown.
};

/// Ranked by saving, then by median, then in program order. A scope includes those inside it.
[[nodiscard]] std::vector<Row> ranked_rows(const Profile& profile, GroupBy by, View view);

/// The sum of all nodes, named "all".
[[nodiscard]] Row total_row(const Profile& profile, View view);

}  // namespace reprise::report
