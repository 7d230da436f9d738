#include "graph/ir/gradients.h"

#include <gmock/gmock.h>

namespace reprise::graph {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

// 3 = f(0, 1), 4 = g(3, 2), 5 = h(3), 6 = k(4, 3)
Tape branching_tape() {
  return {.value_count = 7, .steps = {{{0, 1}, {3}}, {{3, 2}, {4}}, {{3}, {5}}, {{4, 3}, {6}}}};
}

TEST(BackwardPlan, VisitsOnlyStepsBetweenATargetAndTheLossLastFirst) {
  EXPECT_THAT(
      plan_backward(branching_tape(), 6, std::vector<ValueId>{1}),
      ElementsAre(FieldsAre(3, ElementsAre(true, true)), FieldsAre(1, ElementsAre(true, false)),
                  FieldsAre(0, ElementsAre(false, true))));
}

TEST(BackwardPlan, StopsAtAnIntermediateTarget) {
  EXPECT_THAT(plan_backward(branching_tape(), 6, std::vector<ValueId>{4}),
              ElementsAre(FieldsAre(3, ElementsAre(true, false))));
}

TEST(BackwardPlan, IsEmptyWhenTheLossIgnoresTheTargets) {
  EXPECT_THAT(plan_backward(branching_tape(), 5, std::vector<ValueId>{2}), IsEmpty());
}

}  // namespace
}  // namespace reprise::graph
