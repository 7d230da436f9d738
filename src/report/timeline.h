#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "reprise/profile.h"

namespace reprise::report {

/// Where a timeline's times come from. In all but the first, each node waits for the one before.
enum class Basis : std::uint8_t {
  as_run,   ///< The typical step as run.
  alone,    ///< The typical step alone, since none was timed as run.
  medians,  ///< The nodes' medians end to end, since the profile has no typical step.
};

/// "as run", "alone" or "medians".
[[nodiscard]] std::string_view to_string(Basis basis) noexcept;

/// A stretch of the step in which no node runs.
struct Gap {
  Interval interval;
  std::size_t before = 0;  ///< The index of the node whose start ends it.
  bool between_segments = false;
};

struct LaneUse {
  int lane = 0;
  std::size_t node_count = 0;
  Microseconds busy{};
};

/// What decides the length of the typical step.
struct Timeline {
  Basis basis = Basis::as_run;
  Microseconds length{};
  /// For each node. None starts before zero, ends before it starts or overlaps another of its lane.
  std::vector<Interval> intervals;
  /// For each node, how much later it could end before the step would.
  std::vector<Microseconds> slack;
  /// In order of time: in each segment, the node that ends last, the predecessor that it waited
  /// longest for, and so on back. Each has no slack.
  std::vector<std::size_t> critical_path;
  Microseconds critical_time{};  ///< In which those nodes run. The rest of `length` they wait.

  std::vector<Gap> gaps;            ///< In order of time.
  Microseconds idle{};              ///< The gaps inside segments.
  Microseconds between_segments{};  ///< The other gaps.
  std::size_t segment_count = 0;
  Microseconds overlapped{};   ///< In which two or more nodes run.
  std::vector<LaneUse> lanes;  ///< Those in use, in order.

  Microseconds work{};           ///< In which a node other than a collective runs.
  Microseconds communication{};  ///< In which a collective runs.
  Microseconds exposed{};        ///< In which only a collective runs.
};

[[nodiscard]] Timeline timeline_of(const Profile& profile);

}  // namespace reprise::report
