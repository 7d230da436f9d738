#pragma once

#include <algorithm>

#include "graph/ir/graph.h"

namespace reprise::graph {

/// The hardware that a step is planned for, and the one cost model of all passes. The figures are
/// round ones, good for choosing between two forms of a step and not for predicting its time.
struct Target {
  bool is_gpu = false;
  double bytes_per_us = 0;
  /// Of matmuls.
  double flops_per_us = 0;
  /// Of elementwise work, one for each element and simple function.
  double instructions_per_us = 0;
  /// What a launch adds to a chain of kernels that wait for each other.
  double launch_us = 0;
  /// What it adds to a step that has other work to do meanwhile.
  double launch_gap_us = 0;

  /// The time for which this work would keep the whole device busy.
  [[nodiscard]] double busy_us(const Cost& cost) const {
    return std::max(cost.bytes / bytes_per_us, cost.flops / flops_per_us);
  }

  /// The time of a node by itself.
  [[nodiscard]] double node_us(const Cost& cost) const { return launch_us + busy_us(cost); }
};

inline constexpr Target kH100{.is_gpu = true,
                              .bytes_per_us = 3e6,
                              .flops_per_us = 3e8,
                              .instructions_per_us = 3e7,
                              .launch_us = 2,
                              .launch_gap_us = 0.35};

inline constexpr Target kA100{.is_gpu = true,
                              .bytes_per_us = 1.7e6,
                              .flops_per_us = 1.3e8,
                              .instructions_per_us = 1.5e7,
                              .launch_us = 2.5,
                              .launch_gap_us = 0.6};

inline constexpr Target kCpu{.bytes_per_us = 5e4,
                             .flops_per_us = 5e5,
                             .instructions_per_us = 1.25e5,
                             .launch_us = 20,
                             .launch_gap_us = 20};

}  // namespace reprise::graph
