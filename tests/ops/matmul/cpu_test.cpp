// The host's kernels for matrices that are too large for the table of cases.

#include <gtest/gtest.h>
#include <omp.h>

#include "reprise/reprise.h"
#include "tests/ops/arrays.h"

namespace reprise::test {
namespace {

TEST(CpuMatmul, ASkinnyOneMakesNoCopyOfItsLargeMatrix) {
  const Device device = Device::open("cpu");
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    const Tensor weight = device.zeros({1024, 1024}, {.dtype = dtype});
    const Tensor rows = device.zeros({2, 1024}, {.dtype = dtype});
    Program product = device.record([](const Tensor& a, const Tensor& b) { return matmul(a, b); });
    const std::size_t limit = weight.layout().extent_bytes() / 16;
    EXPECT_LT(product.plan({rows, transpose(weight)}).arena_bytes(), limit);
    EXPECT_LT(product.plan({rows, weight}).arena_bytes(), limit);
    EXPECT_LT(product.plan({weight, transpose(rows)}).arena_bytes(), limit);
    EXPECT_LT(product.plan({transpose(rows), rows}).arena_bytes(), limit);
  }
}

TEST(CpuMatmul, ASkinnyOneHasTheSameBitsOnAnyNumberOfThreads) {
  const Device device = Device::open("cpu");
  const Tensor rows = upload(device, random_array({5, 1100}, -1, 1, DType::float32, 1));
  const Tensor weight = upload(device, random_array({1100, 1100}, -1, 1, DType::float32, 2));
  const int threads = omp_get_max_threads();
  for (const Tensor& right : {weight, transpose(weight)}) {
    omp_set_num_threads(1);
    const Array alone = download(matmul(rows, right));
    omp_set_num_threads(3);
    EXPECT_TRUE(identical(download(matmul(rows, right)), alone));
  }
  omp_set_num_threads(threads);
}

// Whole numbers add up exactly in any order.
TEST(CpuMatmul, ALargeOneIsRightWhicheverWayItsRightOperandLies) {
  const Device device = Device::open("cpu");
  const Array a = random_array({9, 1030}, -9, 9, DType::int32, 1);
  const Array b = random_array({1030, 1025}, -9, 9, DType::int32, 2);
  const Array expected = tabulate({9, 1025}, [&](const Position& p) {
    double total = 3;
    for (std::int64_t k = 0; k < 1030; ++k) {
      total += a.values[p[0] * 1030 + k] * b.values[k * 1025 + p[1]];
    }
    return total;
  });
  const Tensor by_rows = transpose(upload(device, b));
  for (const Tensor& weight : {by_rows, contiguous(by_rows)}) {
    const Tensor y = linear(upload(device, a), weight, full(device, {1025}, 3));
    EXPECT_EQ(first_difference(download(y), expected, 0), "");
  }
}

}  // namespace
}  // namespace reprise::test
