#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "reprise/profile.h"

namespace reprise::report {

/// The median of a node, or of the step, in two profiles.
struct Change {
  std::string name;
  std::string source;
  Microseconds before{};
  Microseconds after{};
  Microseconds noise{};  ///< The largest difference that chance explains.

  [[nodiscard]] bool is_real() const { return std::chrono::abs(after - before) > noise; }
  /// Whether it is really slower, and by more than `percent` of what it took before.
  [[nodiscard]] bool regressed(double percent) const {
    return is_real() && 100 * (after - before) > percent * before;
  }
};

struct Diff {
  View node_view = View::alone;
  View step_view = View::as_run;
  Change step;
  std::size_t compared = 0;  ///< The nodes that both profiles have.
  // Each from the largest difference.
  std::vector<Change> changed;  ///< Beyond noise.
  std::vector<Change> added;
  std::vector<Change> removed;
  std::size_t arena_bytes_before = 0;
  std::size_t arena_bytes_after = 0;
  /// Why the two may not be comparable.
  std::vector<std::string> warnings;

  /// Whether the step or any node has `regressed`.
  [[nodiscard]] bool regressed(double percent) const;
};

/// Matches nodes by name. Throws `InvalidArgument` if the profiles share no view.
[[nodiscard]] Diff compare(const Profile& before, const Profile& after);

/// All but the warnings, ending in the verdict of `regressed(fail_above_percent)`.
[[nodiscard]] std::string to_table(const Diff& diff, double fail_above_percent, std::size_t width);

}  // namespace reprise::report
