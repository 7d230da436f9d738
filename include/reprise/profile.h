#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/scope.h"
#include "reprise/stream.h"

namespace reprise {

/// Nodes that overlap stretch each other's times, so a step is timed in two ways.
enum class View : std::uint8_t {
  alone,   ///< One node at a time, in program order: what each op costs.
  as_run,  ///< With the plan's overlap, as untimed steps run: where a step's time goes.
};

/// "alone" or "as run".
[[nodiscard]] std::string_view to_string(View view) noexcept;

/// The readings of a node or a step in one view. All zero if there were none.
struct Timing {
  std::size_t calls = 0;  ///< How often it was timed.
  Microseconds median{};
  Microseconds p95{};
};

struct Timings {
  Timing alone;
  Timing as_run;

  [[nodiscard]] const Timing& in(View view) const noexcept {
    return view == View::alone ? alone : as_run;
  }
};

struct NodeProfile {
  std::string name;  ///< Unique within its profile.
  std::string op;
  Phase phase = Phase::forward;
  std::string source;              ///< As "train.cpp:41".
  std::vector<std::string> fused;  ///< The names of the later ops that this node absorbed.
  int lane = 0;
  double flops = 0;
  double bytes = 0;
  /// On a GPU a reading runs from the end of the node's last predecessor to its own end, so it
  /// includes `Profile::launch_gap`.
  Timings time;
};

/// The times of one plan's nodes, as plain data.
struct Profile {
  std::string device;       ///< As "cuda:0".
  std::string device_name;  ///< The hardware's own name.
  std::string inputs;       ///< The dtypes and shapes that the plan is for.
  std::size_t steps = 0;    ///< How many steps were timed.
  Timings step;             ///< From the start of the first node to the end of the last.
  /// The part of each reading that is launch and not work, measured on kernels of known length.
  Microseconds launch_gap{};
  std::vector<NodeProfile> nodes;  ///< In program order.

  /// A row for each node, then the totals of each phase.
  [[nodiscard]] std::string table(View view = View::alone) const;

  /// Both views in the "reprise-profile" format, version 1.
  [[nodiscard]] std::string json() const;

  /// Writes `json` to `path`. Throws `FileError`, and then leaves an existing file as it was.
  void save(const std::filesystem::path& path) const;
};

}  // namespace reprise
