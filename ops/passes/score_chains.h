#pragma once

// The elementwise steps between a matmul and a softmax, or between their gradients.

#include <cstddef>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "ops/passes/matching.h"

namespace reprise::ops {

inline constexpr std::size_t kMostSteps = 8;

/// One of the ops that make a mask of zeros: it adds `operand`, or chooses by it.
struct MaskStep {
  View operand;
  std::optional<double> fill;
  bool fills_where_true = false;
};

/// Elements that are another value's, scaled, biased and masked.
struct Chain {
  View start;
  double scale = 1;
  std::vector<MaskStep> steps;  ///< In their order.
  std::set<OpId> ops;
};

/// Follows `trace` back to the output of an op that `is_start`.
[[nodiscard]] std::optional<Chain> find_chain(const ir::Graph& graph, const Trace& trace,
                                              const std::function<bool(OpId)>& is_start,
                                              std::size_t depth = 0);

}  // namespace reprise::ops
