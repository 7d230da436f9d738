#pragma once

// Seeded problems whose sizes and orders of axes reach every tiling of a GPU's kernels.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "reprise/tensor.h"

namespace reprise::test {

struct Problem {
  std::string name;
  std::vector<Layout> operands;
  std::function<Tensor(std::span<const Tensor>)> run;

  /// The result, and the gradient of each operand.
  [[nodiscard]] std::vector<Tensor> with_gradients(std::span<const Tensor> given) const;
};

struct ProblemKind {
  std::string name;
  Problem (*make)(unsigned seed);
};

[[nodiscard]] std::vector<ProblemKind> problem_kinds();

}  // namespace reprise::test
