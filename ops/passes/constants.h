#pragma once

#include <optional>
#include <vector>

#include "compile/rewriting.h"
#include "graph/ir/value_graph.h"

namespace reprise::ops {

/// The values of a graph that follow from sizes and numbers alone, as most masks do.
class Constants {
 public:
  /// The arguments outlive it, and the graph gains no values meanwhile.
  Constants(const ir::Graph& graph, const runtime::Rewriting& rewriting);

  [[nodiscard]] bool has(ir::ValueId value) const { return depths_[value] < kNoConstant; }

  /// Runs the ops behind a constant, on the step's device or, if that runs nothing, on the CPU.
  [[nodiscard]] Tensor evaluate(const ir::View& view);

 private:
  // The length of a chain of ops that is not worth evaluating, for each of its values anew.
  static constexpr int kNoConstant = 64;

  const ir::Graph* graph_;
  const Device* of_step_;
  std::optional<Device> device_;
  std::vector<int> depths_;
};

}  // namespace reprise::ops
