#pragma once

#include <gtest/gtest.h>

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
  /// Scales the tolerances, for an op that rounds to its dtype more than once.
  double roundings = 1;
};

using In = const std::vector<Tensor>&;
using Ref = const std::vector<Array>&;
using At = const Position&;

/// The ops of one family, at sizes that reach each path of their kernels, on one backend.
struct OpTable {
  std::string backend;
  std::vector<OpCase> (*cases)();

  friend void PrintTo(const OpTable& table, std::ostream* out) { *out << table.backend; }
};

class OpCases : public testing::TestWithParam<OpTable> {
 public:
  static void TearDownTestSuite();

 protected:
  void SetUp() override;
};

}  // namespace reprise::test

/// Runs the rows that the function `cases` returns, as "Family/OpCases.Test/cpu" and ".../cuda".
#define REPRISE_OP_CASES(Family, cases)                                                    \
  INSTANTIATE_TEST_SUITE_P(Family, OpCases,                                                \
                           testing::Values(OpTable{"cpu", cases}, OpTable{"cuda", cases}), \
                           testing::PrintToStringParamName())
