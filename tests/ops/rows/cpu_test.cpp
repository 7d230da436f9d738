#include <gmock/gmock.h>

#include <cmath>

#include "reprise/reprise.h"
#include "tests/ops/arrays.h"

namespace reprise::test {
namespace {

TEST(CpuSoftmax, GivesZeroInPlaceOfASubnormalNumberWhileItsLogarithmKeepsThat) {
  const Device device = Device::open("cpu");
  const Tensor x = upload(device, {{3}, {0, -80, -100}});
  EXPECT_THAT(softmax(x, 0).to_vector(),
              testing::ElementsAre(1, testing::FloatEq(std::exp(-80.0f)), 0));
  EXPECT_THAT(log_softmax(x, 0).to_vector(), testing::ElementsAre(0, -80, -100));
}

}  // namespace
}  // namespace reprise::test
