#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "reprise/program.h"
#include "tests/ops/arrays.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::Each;

REPRISE_ON_EACH_DEVICE(Products);

TEST_P(Products, AutocastNarrowsTheOperandsButNotTheGradients) {
  const Device device = open();
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    const Autocast policy(dtype);
    const Tensor x = full(device, {2, 4, 8}, 1 + 0x1p-12);
    const Tensor weight = track_gradient(full(device, {3, 8}, 2));
    EXPECT_EQ(matmul(x, transpose(x)).dtype(), dtype);
    const Tensor y = linear(x, weight, full(device, {3}, 1));
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_THAT(download(y).values, Each(17));
    EXPECT_THAT(gradients(sum(y), {weight})[0].to_vector<float>(), Each(8));
  }
}

TEST_P(Products, TransposedInterleavedAndRepeatedBatchesAreNotCopied) {
  const Device device = open();
  const Tensor x = device.zeros({8, 4, 16});
  Program heads = device.record(
      [](const Tensor& in) { return matmul(transpose(in, 0, 1), transpose(transpose(in, 0, 1))); });
  EXPECT_EQ(heads.plan({x}).node_count(), 1);
  Program repeated = device.record([](const Tensor& a, const Tensor& b) { return matmul(a, b); });
  EXPECT_EQ(repeated.plan({device.zeros({5, 4}), x}).node_count(), 1);
}

TEST_P(Products, MatricesThatOverlapAreMultipliedAsIfTheyLayApart) {
  const Device device = open();
  const Tensor numbers = upload(device, random_array({12}, -1, 1, DType::float32, 1));
  const Tensor windows = numbers.view({.shape = {3, 2, 4}, .strides = {2, 4, 1}});
  const Tensor apart = cast(windows, DType::float32);
  EXPECT_EQ(first_difference(download(matmul(windows, transpose(windows))),
                             download(matmul(apart, transpose(apart))), 1e-5),
            "");
}

TEST(BadProducts, ScalarsAndBatchesThatDoNotBroadcastAreRejected) {
  const Device device = Device::open("cpu");
  const Tensor x = device.zeros({2, 3, 3});
  const auto by = [&](const Shape& shape) {
    return [&, shape] { (void)matmul(x, device.zeros(shape)); };
  };
  EXPECT_THAT(by({}), fails_with<InvalidArgument>("must have an axis, [2, 3, 3] × []"));
  EXPECT_THAT(by({4, 3, 3}), fails_with<InvalidArgument>("[2] and [4] do not broadcast"));
}

}  // namespace
}  // namespace reprise::test
