#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace reprise::runtime {

/// A part of one step, in microseconds from its start. Many are kept, so they are small.
struct Stretch {
  float start = 0;
  float length = 0;

  [[nodiscard]] double end() const { return double{start} + double{length}; }
};

/// A kernel, copy or fill of one step.
struct KernelRun {
  graph::NodeId node = 0;
  Stretch time;  ///< From the start of the step's first kernel, as CUPTI has a clock of its own.
  std::shared_ptr<const std::string> name;
};

/// One timed step, in microseconds.
struct Sample {
  std::vector<Stretch> nodes;
  float length = 0;
  /// The gap before it, and the part of that spent waiting for input. Both or neither are known.
  std::optional<float> gap;
  std::optional<float> input_wait;
  std::vector<KernelRun> kernels;  ///< By node and then by start. Empty if it was not traced.
};

}  // namespace reprise::runtime
