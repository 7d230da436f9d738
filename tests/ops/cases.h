#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/ops/arrays.h"

namespace reprise::test {

/// Random numbers from `low` to `high`.
struct Input {
  Shape shape;
  double low = -2;
  double high = 2;
  /// For labels. Any other input takes each floating dtype in turn.
  std::optional<DType> dtype;
};

struct OpCase {
  std::string name;
  std::vector<Input> inputs;
  std::function<Tensor(const std::vector<Tensor>&)> run;
  /// The same in float64. Its finite differences are the expected gradients.
  std::function<Array(const std::vector<Array>&)> reference;
  bool differentiable = true;
};

/// Every op, at sizes that reach each path of its kernels.
[[nodiscard]] std::vector<OpCase> op_cases();

}  // namespace reprise::test
