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

TEST(PlannedMatmuls, RowsThatLie2GiBApartAreCopiedUnlessTheyAreThatLong) {
  const Device device = Device::open("cpu", {.plan_only = true});
  const auto nodes = [&](DType dtype, std::int64_t leading, std::int64_t length) {
    Program step = device.record(
        [&] {
          const Tensor rows = slice(full(device, {2, leading}, 1, dtype), 1, 0, length);
          return matmul(rows, transpose(rows));
        },
        {.without = {Pass::share_values, Pass::fuse_elementwise}});
    return step.plan({}).node_count();
  };
  const auto uncopied = nodes(DType::float32, 64, 8);
  EXPECT_EQ(nodes(DType::float32, (1 << 29) - 1, 8), uncopied);
  EXPECT_GT(nodes(DType::float32, 1 << 29, 8), uncopied);
  EXPECT_EQ(nodes(DType::bfloat16, 1 << 29, 8), uncopied);
  EXPECT_GT(nodes(DType::bfloat16, 1 << 30, 8), uncopied);
  EXPECT_EQ(nodes(DType::float32, 1 << 29, 1 << 29), uncopied);
}

// Small whole numbers give exact sums in any order. A few rows at a time take another kernel.
TEST(CpuMatmuls, LargeOnesAgreeWithTheirStripsOfRows) {
  const Device device = Device::open("cpu");
  const auto whole_numbers = [&](const Shape& shape, bool by_columns) {
    const Tensor square = round(upload(device, random_array(shape, -4, 4, DType::float32, 1)));
    return slice(by_columns ? transpose(square) : square, -1, 1, 132);
  };
  const auto expect_agreement = [](const Tensor& rows, const auto& multiply) {
    const Tensor whole = multiply(rows);
    for (const std::int64_t first : {0, 553}) {
      EXPECT_TRUE(identical(download(slice(whole, -2, first, first + 8)),
                            download(multiply(slice(rows, -2, first, first + 8)))));
    }
  };
  for (const bool left_by_columns : {false, true}) {
    for (const bool right_by_columns : {false, true}) {
      const Tensor weight = whole_numbers({570, 570}, !right_by_columns);
      const Tensor bias = arange(device, 570, {.dtype = DType::float32});
      expect_agreement(whole_numbers({561, 561}, left_by_columns),
                       [&](const Tensor& x) { return linear(x, weight, bias); });
    }
  }
  const Tensor batch = transpose(whole_numbers({2, 570, 570}, false));
  expect_agreement(whole_numbers({2, 561, 561}, false),
                   [&](const Tensor& x) { return matmul(x, batch); });
}

TEST(BadMatmuls, ScalarsAndBatchesThatDoNotBroadcastAreRejected) {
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
