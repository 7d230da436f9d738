#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops/views.h"

namespace reprise::test {
namespace {

// `source` maps each position of the result to one of the input.
OpCase view(std::string name, const Shape& from, const Shape& to, Tensor (*run)(const Tensor&),
            Position (*source)(At)) {
  return {std::move(name),
          {{from}},
          [=](In x) { return run(x[0]); },
          [=](Ref x) { return tabulate(to, [&](At p) { return x[0][source(p)]; }); }};
}

std::vector<OpCase> cases() {
  // clang-format off
  return {
      view("reshape", {4, 6}, {3, 8}, [](const Tensor& x) { return reshape(x, {3, -1}); },
           [](At p) { return Position{(p[0] * 8 + p[1]) / 6, (p[0] * 8 + p[1]) % 6}; }),
      view("transpose", {3, 4, 5}, {5, 4, 3}, [](const Tensor& x) { return transpose(x, 0, -1); },
           [](At p) { return Position{p[2], p[1], p[0]}; }),
      view("slice", {5, 16}, {5, 8}, [](const Tensor& x) { return slice(x, 1, 8, 16); },
           [](At p) { return Position{p[0], p[1] + 8}; }),
      view("empty slice", {5, 3}, {0, 3}, [](const Tensor& x) { return slice(x, 0, 5, 5); },
           [](At p) { return p; }),
      view("broadcast_to", {3, 1}, {2, 3, 5},
           [](const Tensor& x) { return broadcast_to(x, {2, 3, 5}); }, [](At p) { return p; }),
  };
  // clang-format on
}

REPRISE_OP_CASES(Views, cases);

}  // namespace
}  // namespace reprise::test
